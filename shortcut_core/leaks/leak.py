"""Defines Leak. Unlike a cue, a leak is counted directly, and is not tested against the label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.report.finding import Finding


@dataclass(frozen=True)
class AllImages:
    """All of a dataset's images, including those that were left out of its held-out splits.

    Attributes:
      dataset: The dataset that they come from.
      split: The images, each with a name to show.
      origins: The name of the user's split that each image is in. Images in splits that were taken
        from the training images count as "train".
    """

    dataset: Dataset
    split: Split
    origins: np.ndarray


@dataclass(frozen=True)
class Overlap:
    """A leak's finding, with the images that it is about."""

    finding: Finding
    # The position of each image's duplicate, or -1.
    twins: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    # Pairs of positions, for the report.
    shown: np.ndarray = field(default_factory=lambda: np.zeros(0, int))


@dataclass(frozen=True)
class Leak:
    """A kind of leak.

    Attributes:
      name: The `cue` of its findings, and its name in --cues and --allow.
      summary: One line on what it detects, for help and docs.
      clause: What the verdict says when it is found.
      advice: What to do when it is found.
      find: Returns its findings.
    """

    name: str
    summary: str
    clause: str
    advice: str
    find: Callable[[AllImages], Sequence[Overlap]]
