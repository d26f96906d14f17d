"""A finding about the data, with what is needed to show it, test a model on it, or repair it."""

from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.rules import Rule
from shortcut_core.base.rows import subset
from shortcut_core.cues.cue import Precedence, Reading, Swap, plant
from shortcut_core.cues.finding import Finding
from shortcut_core.data.dataset import Split


@dataclass(frozen=True)
class Detection:
    """One reading of a cue, judged.

    Attributes:
      finding: The verdict.
      reading: The cue's measures of `split`.
      split: The images that were measured, each with a name.
      positions: Where those lie in the audit's `pool`. Images of the user's own validation and
        test splits, which only `duplicates` judges, come after the pool's end.
      rules: One for each class that carries the cue, the strongest first. If the cue was not
        found, the one that came closest. None for `duplicates`.
      shown: The positions in `split` of the finding's examples.
      precedence: Its place among possible causes.
      mirror: With two classes, the same finding told of the other class.
    """

    finding: Finding
    reading: Reading
    split: Split
    positions: np.ndarray
    rules: tuple[Rule, ...]
    shown: np.ndarray
    precedence: Precedence
    mirror: "Detection | None" = None

    @property
    def carriers(self) -> np.ndarray:
        """Whether each image has the cue of any class that carries it, whatever its own class."""
        if self.reading.twins is not None:
            return self.reading.twins >= 0
        return np.any([rule.flags for rule in self.rules], axis=0)

    @property
    def swap(self) -> Swap | None:
        """The cue's Swap. None if the cue is not in the pixels."""
        return self.reading.swap

    def plant(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Gives uint8 images the cue, as a random image of a class that carries it has it."""
        if self.swap is None:
            raise ValueError(f"The cue {self.finding.cue} is not in the pixels.")
        own = np.any([rule.flags & (self.split.labels == rule.label) for rule in self.rules], 0)
        return plant(self.swap, images, subset(self.split.images, np.flatnonzero(own)), rng)
