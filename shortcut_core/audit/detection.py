"""A finding about the data, with what is needed to show it, test a model on it, or repair it."""

import hashlib
from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.rules import Rule
from shortcut_core.base import files
from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.config.thresholds import HAS_PHRASE
from shortcut_core.cues.cue import Cue, Precedence, Reading, Swap
from shortcut_core.data.dataset import Split
from shortcut_core.report.finding import Finding


@dataclass(frozen=True)
class Detection:
    """One reading of a cue, with the result of its test.

    Attributes:
      cue: The cue that made the reading.
      finding: The conclusion, as it is reported.
      reading: The cue's measures of `split`.
      split: The images that were measured, each with a name.
      positions: Their positions in the audit's `pool`.
      rules: One for each class that has the cue, the strongest first. If the cue was not found, the
        rule that came closest.
      shown: The positions in `split` of the finding's examples.
      precedence: How likely the cue is to be the cause of other findings.
      mirror: With two classes, the same finding worded for the other class.
    """

    cue: Cue
    finding: Finding
    reading: Reading
    split: Split
    positions: np.ndarray
    rules: tuple[Rule, ...]
    shown: np.ndarray
    precedence: Precedence
    mirror: "Detection | None" = None

    @property
    def identity(self) -> str:
        """A digest that differs between detections on the same images, for naming stages."""
        reading, labels = self.reading, [int(rule.label) for rule in self.rules]
        values = hashlib.sha256(reading.values.tobytes()).hexdigest()
        return files.digest(self.cue.name, reading.phrase, labels, values)

    @property
    def is_found(self) -> bool:
        """Whether the cue predicts a class."""
        return self.finding.status == "found"

    @property
    def carriers(self) -> np.ndarray:
        """Whether any of the rules flags each image as having the cue, whatever its label."""
        return np.any([rule.flags for rule in self.rules], axis=0)

    def conditions(self, classes: int) -> Conditions:
        """Condition 1 for the images that match the finding's description, and 0 for the others."""
        flags = self.rules[0].described[0]
        return Conditions.from_scores(one_hot(flags, 2), self.split.labels, classes)

    @property
    def phrase_threshold(self) -> float:
        """The least probability at which an image counts as having the reading's phrase."""
        trait = self.rules[0].plainest
        return trait.cut if trait and self.is_found else HAS_PHRASE

    @property
    def swap(self) -> Swap | None:
        """The cue's Swap, if it has one."""
        return self.reading.swap
