"""Trains linear heads by minibatch Adam in NumPy, for the methods whose papers train that way."""

from collections.abc import Iterator

import numpy as np
from scipy.special import log_softmax

from shortcut_core.methods.head import Head
from shortcut_core.methods.head_search import HeadData

_BATCH = 128
_CHECKPOINTS = 10
_FEWEST_STEPS = 100
_EPOCHS = 5


class AdamHead:
    """A head that starts at zero, and takes Adam's steps (Kingma and Ba, 2015) in NumPy.

    A step takes a fifth of a millisecond, where tracing one in TensorFlow takes half a second.
    Given arrays of rates and decays, it trains a head for each pair on the same batches, which is
    quicker still. Losses and weights then have a row for each head.
    """

    def __init__(self, data: HeadData, rate: float | np.ndarray, decay: float | np.ndarray) -> None:
        self._data, self._steps = data, 0
        self._rate, self._decay = (
            np.asarray(x, np.float32)[..., None, None] for x in (rate, decay)
        )
        shape = (3, *np.shape(rate), data.classes, data.features.shape[1] + 1)
        self._matrix, self._mean, self._square = np.zeros(shape, np.float32)

    @property
    def heads(self) -> list[Head]:
        """The current head for each pair of a rate and a decay."""
        matrices = self._matrix.reshape(-1, *self._matrix.shape[-2:])
        return [Head(matrix[:, :-1].T, matrix[:, -1]) for matrix in matrices]

    @property
    def head(self) -> Head:
        """The first of `heads`."""
        return self.heads[0]

    def _logs(self, features: np.ndarray) -> np.ndarray:
        """Log-probabilities, [..., classes, N]."""
        flat = self._matrix.reshape(-1, self._matrix.shape[-1])
        logits = flat[:, :-1] @ features.T + flat[:, -1:]
        return log_softmax(logits.reshape(*self._matrix.shape[:-1], -1), -2)

    def losses(self, rows: np.ndarray) -> np.ndarray:
        """The cross-entropy of each of these training images."""
        logs = self._logs(self._data.features[rows])
        return -logs[..., self._data.labels[rows], np.arange(len(rows))]

    def step(self, rows: np.ndarray, weights: np.ndarray) -> None:
        """One step on the weighted sum of `losses(rows)`, plus decay / 2 times the squared norm."""
        features = self._data.features[rows]
        errors = np.exp(self._logs(features))
        errors[..., self._data.labels[rows], np.arange(len(rows))] -= 1
        errors *= weights[..., None, :]
        gradient = self._decay * self._matrix
        gradient[..., :-1] += (errors.reshape(-1, len(rows)) @ features).reshape(
            *errors.shape[:-1], -1
        )
        gradient[..., -1] = errors.sum(-1)
        self._steps += 1
        self._mean = 0.9 * self._mean + 0.1 * gradient
        self._square = 0.999 * self._square + 0.001 * gradient**2
        mean, square = self._mean / (1 - 0.9**self._steps), self._square / (1 - 0.999**self._steps)
        self._matrix = self._matrix - self._rate * mean / (np.sqrt(square) + 1e-8)


def batches_by_checkpoint(weights: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """For each checkpoint, the batches since the last one, as positions [steps, batch].

    Images are drawn with replacement, in proportion to `weights`.
    """
    steps = max(_FEWEST_STEPS, _EPOCHS * len(weights) // _BATCH) // _CHECKPOINTS
    for _ in range(_CHECKPOINTS):
        yield rng.choice(len(weights), (steps, _BATCH), p=weights / weights.sum())
