"""Data order as a pure function of the step, so that a resumed run sees the same batches."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from shortcut_core.base.randomness import generator


@lru_cache(maxsize=8)
def _permutation(seed: int, epoch: int, count: int) -> np.ndarray:
    return generator(seed, "order", epoch).permutation(count)


@dataclass(frozen=True)
class Order:
    """Each epoch visits every one of `count` examples once. Its last batch may be short."""

    count: int
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in one pass over the examples."""
        return math.ceil(self.count / self.batch_size)

    def steps(self, epochs: int, at_least: int = 0) -> int:
        """Returns the steps in `epochs` epochs, adding whole epochs to reach `at_least` steps."""
        return self.steps_per_epoch * max(epochs, math.ceil(at_least / self.steps_per_epoch))

    def positions(self, step: int) -> np.ndarray:
        """Returns the positions of the examples in one step's batch."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        start = batch * self.batch_size
        return _permutation(self.seed, epoch, self.count)[start : start + self.batch_size]

    def full_batch(self, step: int) -> np.ndarray:
        """Like `positions`, but continues into the next epoch, so that no batch is short."""
        epochs, places = np.divmod(step * self.batch_size + np.arange(self.batch_size), self.count)
        return np.concatenate(
            [
                _permutation(self.seed, int(e), self.count)[places[epochs == e]]
                for e in np.unique(epochs)
            ]
        )


class WeightedOrder(Order):
    """Samples each batch with replacement, in proportion to the examples' weights."""

    _cumulative: np.ndarray

    def __init__(self, weights: np.ndarray, batch_size: int, seed: int) -> None:
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise ValueError("Sample weights must be finite, not negative, and not all zero.")
        super().__init__(len(weights), batch_size, seed)
        self._cumulative = np.cumsum(weights, dtype=np.float64)

    def positions(self, step: int) -> np.ndarray:
        draws = generator(self.seed, "weighted order", step).random(self.batch_size)
        return np.searchsorted(self._cumulative, draws * self._cumulative[-1], side="right")
