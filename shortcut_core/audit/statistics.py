"""Intervals and tests for counts."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from shortcut_core.evaluation.intervals import wilson_interval


def wilson(count: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion. With nothing counted, it could be anything."""
    low, high = wilson_interval(count, total) if total else (0.0, 1.0)
    return low, high


@dataclass(frozen=True)
class Contrast:
    """How often something is true of one set of images, against another."""

    hits: int
    total: int
    other_hits: int
    other_total: int

    @classmethod
    def of(cls, flags: np.ndarray, own: np.ndarray, units: np.ndarray | None = None) -> "Contrast":
        """Counts `flags` where `own` is set, against where it is not.

        Images with one number in `units`, such as a patient's, count as one together.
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


def as_strength(value: float) -> float:
    """A difference of rates as it is reported: in [0, 1], to three places."""
    return round(float(np.clip(value, 0, 1)), 3)
