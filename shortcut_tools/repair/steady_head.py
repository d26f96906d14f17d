"""A linear head that holds steady when a cue is swapped, by penalised least squares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from shortcut_core.methods.last_layer import Head
from shortcut_core.rows import slices

SYSTEMATIC = 30.0
"""How much more a movement counts if a whole class's swaps share it."""
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Swapped:
    """The features of images that were given another image's cue. One row a swap."""

    hosts: np.ndarray  # The positions of the images that were changed.
    donor_labels: np.ndarray
    features: np.ndarray

    def take(self, chosen: np.ndarray) -> "Swapped":
        """Some of the swaps."""
        return Swapped(self.hosts[chosen], self.donor_labels[chosen], self.features[chosen])


@dataclass(frozen=True)
class Moments:
    """The weighted means and covariances of features, and of features with one-hot labels."""

    mean: np.ndarray
    shares: np.ndarray
    covariance: np.ndarray
    with_labels: np.ndarray

    @classmethod
    def of(
        cls, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int
    ) -> "Moments":
        """Of features [N, D], whose weights need not sum to 1."""
        weights = (weights / weights.sum()).astype(features.dtype)
        mean, width = weights @ features, features.shape[1]
        covariance = np.zeros((width, width), features.dtype)
        with_labels = np.zeros((width, classes), features.dtype)
        for part in slices(len(features), _ROWS_AT_ONCE):
            roots = np.sqrt(weights[part])[:, None]
            centred = (features[part] - mean) * roots
            covariance += centred.T @ centred
            with_labels += centred.T @ (roots * (labels[part, None] == np.arange(classes)))
        return cls(mean, np.bincount(labels, weights, classes), covariance, with_labels)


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


def solve(moments: Moments, penalty: np.ndarray, ridge: float) -> Head:
    """Minimises the weighted squared error to one-hot labels + w'(penalty + ridge I)w."""
    system = moments.covariance + penalty
    system[np.diag_indices_from(system)] += ridge
    factor = linalg.cho_factor(system, overwrite_a=True, check_finite=False)
    weights = linalg.cho_solve(factor, moments.with_labels, check_finite=False)
    return Head(weights, moments.shares - moments.mean @ weights)
