"""What a Leak is. Unlike a cue it tells no class, and needs no test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.report.finding import Finding


@dataclass(frozen=True)
class AllImages:
    """A dataset's images, with those that were left out of its held-out splits.

    Attributes:
      dataset: Where they come from.
      split: The images, each with a name to show.
      origins: The user's own split of each. Carved splits count as "train".
    """

    dataset: Dataset
    split: Split
    origins: np.ndarray


@dataclass(frozen=True)
class Spill:
    """A leak's finding, with the images that it is about."""

    finding: Finding
    twins: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # Each one's other, or -1.
    shown: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # Pairs of positions.


@dataclass(frozen=True)
class Leak:
    """A kind of leak.

    Attributes:
      name: The `cue` of its findings, and what --cues and --allow call it.
      summary: What people meet, in a line.
      clause: What the verdict says when it is found.
      advice: What to do then.
      find: Gives its findings.
    """

    name: str
    summary: str
    clause: str
    advice: str
    find: Callable[[AllImages], Sequence[Spill]]
