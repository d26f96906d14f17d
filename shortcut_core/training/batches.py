"""Data order as a pure function of the step, so that a resumed run sees the same batches."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from shortcut_core.randomness import generator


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
        return -(-self.count // self.batch_size)

    def steps(self, epochs: int, at_least: int = 0) -> int:
        return self.steps_per_epoch * max(epochs, -(-at_least // self.steps_per_epoch))

    def positions(self, step: int) -> np.ndarray:
        epoch, batch = divmod(step, self.steps_per_epoch)
        start = batch * self.batch_size
        return _permutation(self.seed, epoch, self.count)[start : start + self.batch_size]

    def full_batch(self, step: int) -> np.ndarray:
        """Like `positions`, but running on into the next epoch, so that no batch is short."""
        epochs, places = np.divmod(step * self.batch_size + np.arange(self.batch_size), self.count)
        return np.concatenate(
            [
                _permutation(self.seed, int(e), self.count)[places[epochs == e]]
                for e in np.unique(epochs)
            ]
        )
