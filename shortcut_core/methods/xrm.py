"""Cross-risk minimisation, which finds groups from class labels alone. It loads no TensorFlow.

Pezeshki, Bouchacourt, Ibrahim, Ballas, Vincent and Lopez-Paz, 2024: Discovering Environments with
XRM. The twins are linear heads that start at zero, so their temperature is not calibrated first.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from shortcut_core.base.randomness import generator
from shortcut_core.methods.group_configs import XrmConfig
from shortcut_core.methods.head import Head
from shortcut_core.methods.head_search import HeadData

_MOMENTUM = 0.9


@dataclass(frozen=True)
class Twins:
    """Two trained heads, and the training labels after the flips."""

    heads: tuple[Head, Head]
    labels: np.ndarray

    def groups(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The cross-mistake formula: twice the class, plus 1 if either twin is wrong."""
        first, second = (head.logits(features).argmax(1) != labels for head in self.heads)
        return 2 * labels + (first | second)


def flip_chances(probabilities: np.ndarray) -> np.ndarray:
    """The chance that a held-out answer becomes the label: 0 for a guess, and 1 for certainty."""
    classes = probabilities.shape[1]
    return (probabilities.max(1) - 1 / classes) * classes / (classes - 1)


def train_twins(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    *,
    rate: float,
    decay: float,
    steps: int,
    seed: int,
) -> Twins:
    """Algorithm 1, by full-batch gradient descent with momentum.

    Each twin lowers the class-balanced cross-entropy of its own half. After every step, an image
    may take as its label the answer of the twin that does not train on it.
    """
    rng, rows = generator(seed, "xrm"), np.arange(len(labels))
    owner = rng.permutation(len(labels)) % 2
    inputs = np.pad(features, [(0, 0), (0, 1)], constant_values=1)
    matrix, velocity = np.zeros((2, 2 * classes, inputs.shape[1]), inputs.dtype)
    for _ in range(steps):
        logits = (matrix @ inputs.T).reshape(2, classes, -1)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        probabilities = odds / odds.sum(1, keepdims=True)
        cells = owner * classes + labels
        errors = np.zeros_like(probabilities)
        errors[owner, :, rows] = probabilities[owner, :, rows]
        errors[owner, labels, rows] -= 1
        errors /= classes * np.bincount(cells)[cells]
        gradient = errors.reshape(2 * classes, -1) @ inputs
        gradient[:, :-1] += decay * matrix[:, :-1]
        velocity = _MOMENTUM * velocity + gradient
        matrix = matrix - rate * velocity
        held_out = probabilities[1 - owner, :, rows]
        flipped = rng.random(len(labels)) < flip_chances(held_out)
        labels = np.where(flipped, held_out.argmax(1), labels)
    first, second = (Head(half[:, :-1].T, half[:, -1]) for half in np.split(matrix, 2))
    return Twins((first, second), labels)


def best_twins(
    config: XrmConfig, seed: int, features: np.ndarray, labels: np.ndarray, classes: int
) -> Twins:
    """The paper's choice of settings: those that leave the most labels flipped.

    Twins that have flipped every label of a class have found nothing, and come last.
    """

    def merit(twins: Twins) -> tuple[int, int]:
        return len(np.unique(twins.labels)), int(np.sum(twins.labels != labels))

    grid = itertools.product(config.xrm_rates, config.xrm_decays)
    candidates = (
        train_twins(
            features, labels, classes, rate=rate, decay=decay, steps=config.xrm_steps, seed=seed
        )
        for rate, decay in grid
    )
    return max(candidates, key=merit)


def xrm_groups(
    config: XrmConfig, seed: int, train: HeadData, validation: HeadData
) -> tuple[np.ndarray, np.ndarray]:
    """The discovered group of each training image, and of each validation image."""
    twins = best_twins(config, seed, train.features, train.labels, train.classes)
    return (
        twins.groups(train.features, train.labels),
        twins.groups(validation.features, validation.labels),
    )
