"""Intervals and tests for counts."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from shortcut_core.evaluation.intervals import wilson_interval

_Z = 1.959964


def wilson(count: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion, or (0, 1) if the total is 0."""
    low, high = wilson_interval(count, total) if total else (0.0, 1.0)
    return low, high


@dataclass(frozen=True)
class Contrast:
    """Two proportions: how often something is true in one set of images, and in another."""

    hits: int
    total: int
    other_hits: int
    other_total: int

    @classmethod
    def of(cls, flags: np.ndarray, own: np.ndarray, units: np.ndarray | None = None) -> "Contrast":
        """Counts `flags` among the images where `own` is true, and among the others.

        Images with the same value in `units`, such as one patient's, together count as one image.
        """
        units = np.arange(len(flags)) if units is None else units
        counts = []
        for side in (own, ~own):
            _, unit, sizes = np.unique(units[side], return_inverse=True, return_counts=True)
            counts += [round(float(np.sum(flags[side] / sizes[unit]))), len(sizes)]
        return cls(*counts)

    @property
    def rate(self) -> float:
        """The share of the first set."""
        return self.hits / max(1, self.total)

    @property
    def other_rate(self) -> float:
        """The share of the second set."""
        return self.other_hits / max(1, self.other_total)

    @property
    def difference(self) -> float:
        """Youden's J. It does not depend on the sizes of the two sets."""
        return self.rate - self.other_rate

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the difference, by Newcombe's (1998) method 10."""
        low, high = wilson(self.hits, self.total)
        other_low, other_high = wilson(self.other_hits, self.other_total)
        return (
            self.difference - math.hypot(self.rate - low, other_high - self.other_rate),
            self.difference + math.hypot(high - self.rate, self.other_rate - other_low),
        )

    @property
    def p_value(self) -> float:
        """Fisher's exact test that the first rate is the higher."""
        everyone, flagged = self.total + self.other_total, self.hits + self.other_hits
        return float(stats.hypergeom.sf(self.hits - 1, everyone, flagged, self.total))


@dataclass(frozen=True)
class PairedLoss:
    """How many of the same images a model gets right before an edit and wrong after, or back."""

    lost: int
    won: int
    total: int

    @classmethod
    def of(cls, right_before: np.ndarray, right_after: np.ndarray) -> "PairedLoss":
        """From whether the model was right on each image before and after the edit."""
        lost, won = right_before & ~right_after, right_after & ~right_before
        return cls(int(lost.sum()), int(won.sum()), len(lost))

    @property
    def difference(self) -> float:
        """The fall in accuracy."""
        return (self.lost - self.won) / max(1, self.total)

    @property
    def interval(self) -> tuple[float, float]:
        """Its 95% interval, by Bonett and Price's (2012) adjustment of Wald's."""
        lost, won = ((count + 1) / (self.total + 2) for count in (self.lost, self.won))
        error = math.sqrt((lost + won - (lost - won) ** 2) / (self.total + 2))
        low, high = lost - won - _Z * error, lost - won + _Z * error
        return max(-1.0, low), min(1.0, max(high, self.difference))

    @property
    def p_value(self) -> float:
        """The exact sign test that more are lost than won."""
        return float(stats.binom.sf(self.lost - 1, self.lost + self.won, 0.5))
