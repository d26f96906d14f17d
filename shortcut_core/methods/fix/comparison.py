"""Compares the baseline and the repair in every group, on images that neither learned from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortcut_core.conditions.conditions import Conditions
from shortcut_core.config.thresholds import ENOUGH_HELD_OUT, FEWEST_JUDGED, PARTLY_REPAIRED
from shortcut_core.evaluation.gain import Gain, mean_group_gain
from shortcut_core.evaluation.intervals import clustered_interval


@dataclass(frozen=True)
class Answered:
    """Images with the predictions of the baseline and of the repair.

    Attributes:
      conditions: The images' conditions and true labels.
      sources: [N], equal for images that are not independent.
      answers: [2, N], the baseline's and then the repair's.
    """

    conditions: Conditions
    sources: np.ndarray
    answers: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Answered"]) -> "Answered":
        """Concatenates the parts."""
        return cls(
            Conditions.joined([part.conditions for part in parts]),
            np.concatenate([part.sources for part in parts]),
            np.hstack([part.answers for part in parts]),
        )


def has_enough(held_out: Conditions) -> bool:
    """Whether there are enough held-out images of every rare group that occurs in training."""
    groups = held_out.summarized()
    return bool(np.all(groups.counts[groups.is_rare & (groups.sizes > 0)] >= ENOUGH_HELD_OUT))


def accuracy_record(right: np.ndarray, sources: np.ndarray) -> dict[str, Any]:
    """The count, the accuracy and its 95% interval, as results.json holds them."""
    if not len(right):
        return {"images": 0, "accuracy": None, "interval": None}
    interval = clustered_interval(right, sources)
    return {"images": len(right), "accuracy": float(right.mean()), "interval": interval}


@dataclass(frozen=True)
class Side:
    """Both models' `accuracy_record` on the same images."""

    before: dict[str, Any]
    after: dict[str, Any]

    @property
    def images(self) -> int:
        """The number of images."""
        return self.before["images"]


class Comparison:
    """Both models' accuracy in each group, and the repair's gain.

    Args:
      answered: The images. They may be edited ones.

    Attributes:
      groups: The images' conditions. Many conditions are merged into two, by `summarized`.
      gain: The change in the mean accuracy of the groups that have images.
      against: The accuracies on the images that go against the shortcut.
      sharing: The accuracies on the other images.
    """

    def __init__(self, answered: Answered) -> None:
        self.groups, self._sources = answered.conditions.summarized(), answered.sources
        self._right = answered.answers == self.groups.labels
        before, after = self._right
        self.gain: Gain = mean_group_gain(before, after, self.groups.groups, self._sources)
        self.against = self.among(self.groups.is_conflicting)
        self.sharing = self.among(~self.groups.is_conflicting)

    def among(self, rows: np.ndarray) -> Side:
        """The accuracies on the images in the mask `rows`."""
        return Side(*(accuracy_record(right[rows], self._sources[rows]) for right in self._right))

    def in_group(self, label: int, code: int) -> Side:
        """The accuracies on one class under one condition."""
        return self.among((self.groups.labels == label) & (self.groups.codes == code))

    @property
    def too_small(self) -> np.ndarray:
        """A mask of the groups that are too small to judge, [classes, conditions]."""
        return (self.groups.counts < FEWEST_JUDGED) & self.groups.sizes.any(1, keepdims=True)

    def gap(self, model: str) -> float:
        """How much less accurate "before" or "after" is on images that go against the shortcut."""
        sharing, against = (getattr(side, model) for side in (self.sharing, self.against))
        return (
            sharing["accuracy"] - against["accuracy"]
            if sharing["images"] and against["images"]
            else 0.0
        )

    @property
    def still_follows(self) -> bool:
        """Whether the intervals show that the repair is still much worse against the shortcut."""
        sharing, against = self.sharing.after["interval"], self.against.after["interval"]
        return bool(sharing and against and sharing[0] - against[1] >= PARTLY_REPAIRED)
