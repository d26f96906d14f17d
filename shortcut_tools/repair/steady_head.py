"""A linear head that holds steady when a cue is swapped, by penalised logistic regression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import log_softmax

from shortcut_core.methods.last_layer import Head

SYSTEMATIC = 30.0
"""How much more a movement counts if a whole class's swaps share it."""
_TYPICAL_CURVATURE = 0.02
_STEPS = 100
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Swapped:
    """The features of images that were given another image's cue. One row a swap."""

    hosts: np.ndarray  # The positions of the images that were changed.
    donor_labels: np.ndarray
    features: np.ndarray

    def take(self, chosen: np.ndarray) -> "Swapped":
        """Some of the swaps."""
        return Swapped(self.hosts[chosen], self.donor_labels[chosen], self.features[chosen])


def movement(features: np.ndarray, labels: np.ndarray, swaps: Sequence[Swapped]) -> np.ndarray:
    """The matrix M, [D, D], for which w'Mw says how far the swaps move the score w'x.

    For each cue it is the mean squared movement, plus SYSTEMATIC times the square of the mean
    movement within each class of donors and of hosts. That mean is what makes a shortcut, and
    a swap that carries only a part of the cue still shows its direction.
    """
    total = np.zeros((features.shape[1],) * 2, features.dtype)
    for swapped in swaps:
        moves = swapped.features - features[swapped.hosts]
        if not len(moves):
            continue
        total += moves.T @ moves / len(moves)
        for classes in (swapped.donor_labels, labels[swapped.hosts]):
            members = (np.unique(classes)[:, None] == classes).astype(features.dtype)
            shared = members @ moves / np.sqrt(members.sum(1, keepdims=True))
            total += SYSTEMATIC / 2 * shared.T @ shared / len(moves)
    return total


def fit_head(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    penalties: np.ndarray,
    classes: int,
) -> Head:
    """Minimises the weighted mean cross-entropy + the sum of `penalties` times squared weights.

    `penalties`, [D], are positive. On the eigenvectors of `movement`, its penalty has this form.
    """
    shares = (weights / weights.sum()).astype(features.dtype)
    mean, targets = shares @ features, labels[:, None] == np.arange(classes)
    centred = features - mean
    # In these units the loss curves about equally in every direction, and L-BFGS ends soon.
    units = 1 / np.sqrt(penalties + _TYPICAL_CURVATURE * (shares @ np.square(centred)))
    inputs = np.column_stack([centred * units, np.ones(len(features))]).astype(features.dtype)
    costs = np.append(penalties * units**2, 0)[:, None]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        matrix = flat.reshape(-1, classes)
        logs = log_softmax(inputs @ matrix.astype(inputs.dtype), 1)
        loss = np.sum(costs * matrix**2) - shares.astype(float) @ logs[targets]
        gradient = inputs.T @ (shares[:, None] * (np.exp(logs) - targets)) + 2 * costs * matrix
        return loss, gradient.ravel()

    start, options = np.zeros(inputs.shape[1] * classes), {"maxiter": _STEPS, "ftol": _TOLERANCE}
    found = optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    )
    matrix = found.x.reshape(-1, classes)
    head_weights = units[:, None] * matrix[:-1]
    return Head(head_weights, matrix[-1] - mean @ head_weights)
