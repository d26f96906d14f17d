"""Over a frozen backbone a head takes milliseconds, so a published method can search a grid."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax
from threadpoolctl import threadpool_limits

from shortcut_core.config.model import ModelConfig
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.grouping import group_numbers
from shortcut_core.methods.head import Head
from shortcut_core.methods.last_layer import LastLayer, stored_head
from shortcut_core.methods.registry import BASELINE
from shortcut_core.methods.trial import Trial

BATCH = 128
CHECKPOINTS = 10
_FEWEST_STEPS = 100
_EPOCHS = 5


@dataclass(frozen=True)
class HeadData:
    """The training split as a last layer sees it. `groups` are the classes if none are known."""

    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    classes: int


class AdamHead:
    """A head that starts at zero, and takes Adam's steps (Kingma and Ba, 2015) in NumPy.

    A step takes a fifth of a millisecond, where tracing one in TensorFlow takes half a second.
    """

    def __init__(self, data: HeadData, rate: float, decay: float) -> None:
        self._data, self._rate, self._decay, self._steps = data, rate, decay, 0
        shape = (3, data.features.shape[1] + 1, data.classes)
        self._matrix, self._mean, self._square = np.zeros(shape, np.float32)

    @property
    def head(self) -> Head:
        """As it is now."""
        return Head(self._matrix[:-1], self._matrix[-1])

    def losses(self, rows: np.ndarray) -> np.ndarray:
        """The cross-entropy of each of these training images."""
        logs = log_softmax(self.head.logits(self._data.features[rows]), 1)
        return -logs[np.arange(len(rows)), self._data.labels[rows]]

    def step(self, rows: np.ndarray, weights: np.ndarray) -> None:
        """Lowers the sum of `weights` times those losses, plus decay / 2 times the squared norm."""
        features = self._data.features[rows]
        errors = softmax(self.head.logits(features), 1)
        errors[np.arange(len(rows)), self._data.labels[rows]] -= 1
        errors *= weights[:, None]
        gradient = np.vstack([features.T @ errors + self._decay * self.head.weights, errors.sum(0)])
        self._steps += 1
        self._mean = 0.9 * self._mean + 0.1 * gradient
        self._square = 0.999 * self._square + 0.001 * gradient**2
        mean, square = self._mean / (1 - 0.9**self._steps), self._square / (1 - 0.999**self._steps)
        self._matrix = self._matrix - self._rate * mean / (np.sqrt(square) + 1e-8)


def stretches(weights: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """For each checkpoint, the batches that lead to it, [steps, BATCH], drawn by `weights`."""
    steps = max(_FEWEST_STEPS, _EPOCHS * len(weights) // BATCH) // CHECKPOINTS
    for _ in range(CHECKPOINTS):
        yield rng.choice(len(weights), (steps, BATCH), p=weights / weights.sum())


def searches_heads(trial: Trial) -> bool:
    """Whether the backbone is frozen, and the user has left the heads' training to us."""
    return bool(trial.network.encoder) and trial.config(ModelConfig).baseline_head == "logistic"


def best_head(
    trial: Trial, title: str, settings: object, heads: Callable[[HeadData], Iterable[Head]]
) -> Fitted:
    """The baseline under the one of `heads` whose worst validation group, or class, is best.

    A tie goes to the lower loss in that worst group. `settings` is a JSON value for the grid.
    """
    baseline = trial.fit(BASELINE)
    layer, splits = LastLayer(trial, baseline), trial.dataset.splits
    train, validation = splits["train"], splits["validation"]

    def compute() -> Head:
        checked, groups = layer.features(validation.images), group_numbers(validation, trial.groups)
        sizes, rows = np.bincount(groups), np.arange(len(validation))

        def merit(head: Head) -> tuple[float, float]:
            logs = log_softmax(head.logits(checked), 1)
            right, own = logs.argmax(1) == validation.labels, logs[rows, validation.labels]
            return min(np.bincount(groups, right) / sizes), min(np.bincount(groups, own) / sizes)

        features, known = layer.features(train.images), group_numbers(train, trial.groups)
        with threadpool_limits(1, "blas"):
            return max(
                heads(HeadData(features, train.labels, known, len(trial.dataset.classes))),
                key=merit,
            )

    inputs = (baseline.key, train.fingerprint(), validation.fingerprint(), list(trial.groups))
    stage = trial.stage(f"{title} head", *inputs, settings, trial.seed)
    return layer.replaced(stored_head(stage, compute), stage.key)
