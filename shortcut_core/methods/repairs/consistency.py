"""`consistency`: a head with a penalty on answers that change when a cue is swapped."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from shortcut_core.methods.estimator.case import FeatureCase, SwappedFeatures
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.repair import Candidate

_EXPONENT = 0.5  # Softens the groups' weights, since the swaps do most of the work.
_PENALTY = 1.0  # Strong, since a swap moves only part of the cue, and scores miss the rest.
_RIDGE = 0.15
SYSTEMATIC = 30.0
"""How much more a movement counts if a whole class's swaps share it."""


def movement(
    features: np.ndarray, labels: np.ndarray, swaps: Sequence[SwappedFeatures]
) -> np.ndarray:
    """The matrix M, [D, D], for which w'Mw says how far the swaps move the score w'x.

    For each cue it is the mean squared movement, plus SYSTEMATIC times the square of the mean
    movement within each class of donors and of hosts. A shortcut moves a whole class one way,
    so that mean shows the cue's direction even if a swap carries only a part of the cue.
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


def consistent_head(case: FeatureCase, known: np.ndarray) -> Head:
    """Weighted logistic regression with the penalty w'Mw, on the `known` images and their swaps.

    On the eigenvectors of M the penalty is diagonal, as `fit_head` needs.
    """
    swaps = [swap.take(known[swap.hosts]) for swap in case.swaps]
    moved, axes = np.linalg.eigh(movement(case.features, case.labels, swaps))
    weights, penalties = case.weights[known] ** _EXPONENT, _PENALTY * np.maximum(moved, 0) + _RIDGE
    head = fit_head(
        case.features[known] @ axes, case.labels[known], weights, penalties, case.classes
    )
    return Head(axes @ head.weights, head.bias)


def obstacle(case: FeatureCase) -> str | None:
    """It needs fixed features and a swap."""
    if case.trains_whole:
        return "The whole network can be trained, which does more than a new last layer."
    return None if case.can_swap else "No edit is known to move the cue and leave the class alone."


def propose(case: FeatureCase) -> list[Candidate]:
    """One head."""
    return [Candidate({}, partial(consistent_head, case))]
