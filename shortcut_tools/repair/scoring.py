"""Scores a candidate by its worst groups, with less noise than counting its mistakes has."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

FEWEST_IN_GROUP = 4
_WORST_SHARE = 0.25


def margins(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How far each image's own class leads the best other one."""
    is_own = labels[:, None] == np.arange(logits.shape[1])
    return logits[is_own] - np.where(is_own, -np.inf, logits).max(1)


def expected_accuracies(leads: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group's accuracy, were its margins normal with the spread that all groups have.

    A group of eight images has only nine accuracies, but its mean margin moves smoothly. Groups
    under FEWEST_IN_GROUP images are left out, unless all are.
    """
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.bincount(codes, leads) / counts
    spread = np.sqrt(np.mean(np.square(leads - means[codes]))) + 1e-9
    return ndtr(means / spread)[counts >= min(FEWEST_IN_GROUP, counts.max())]


def small_groups_pooled(groups: np.ndarray) -> np.ndarray:
    """The groups' numbers, with one for all that are too small to be scored on their own."""
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    return np.where(counts[codes] < FEWEST_IN_GROUP, -1, codes)


def worst_groups_score(accuracies: np.ndarray) -> float:
    """The mean of the worst quarter of the groups. With four groups, that is the worst."""
    count = max(1, round(_WORST_SHARE * len(accuracies)))
    return float(np.sort(accuracies)[:count].mean())


def robustness(real: np.ndarray, swapped: Sequence[np.ndarray]) -> float:
    """One score from the expected accuracies of real groups, and of each swap's classes.

    Swapped images are many but artificial, and real exceptions are true but few. So this is the
    mean of two views: the worst groups of all, and the worst real ones, up to the swaps' mean.
    """
    cap = float(np.mean(np.concatenate(swapped))) if swapped else 1.0
    overall = worst_groups_score(np.concatenate([real, *swapped]))
    return (overall + min(worst_groups_score(real), cap)) / 2
