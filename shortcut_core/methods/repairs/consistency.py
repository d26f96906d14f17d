"""`consistency`: a head with a penalty on answers that change when a cue is swapped."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.fix.swapped import SwappedFeatures
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.repair import Candidate
from shortcut_core.methods.repairs.reweighting import EXPONENTS, RIDGES

PENALTIES = (0.0003, 0.003, 0.03, 0.3)
SYSTEMATIC = 30.0
"""How much more a movement counts if a whole class's swaps share it."""


def movement(
    features: np.ndarray, labels: np.ndarray, swaps: Sequence[SwappedFeatures]
) -> np.ndarray:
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


class ConsistentHeads:
    """Fits weighted logistic regressions with the consistency penalty w'Mw.

    On the eigenvectors of M the penalty is one number a feature. Those are kept for as long as
    the same images are asked for.
    """

    def __init__(self, case: Case) -> None:
        self._case, self._known = case, np.zeros(0, bool)

    def fit(self, exponent: float, penalty: float, ridge: float, known: np.ndarray) -> Head:
        """A head from the `known` images and their swaps alone."""
        case = self._case
        if not np.array_equal(known, self._known):
            swaps = [swap.take(known[swap.hosts]) for swap in case.swaps]
            moved, self._axes = np.linalg.eigh(movement(case.features, case.labels, swaps))
            self._moved, self._turned = np.maximum(moved, 0), case.features[known] @ self._axes
            self._known = known
        weights, penalties = case.weights[known] ** exponent, penalty * self._moved + ridge
        head = fit_head(self._turned, case.labels[known], weights, penalties, case.classes)
        return Head(self._axes @ head.weights, head.bias)


def obstacle(case: Case) -> str | None:
    """It needs fixed features and a swap."""
    if case.trains_whole:
        return "The whole network can be trained, which does more than a new last layer."
    return None if case.can_swap else "No cue that is to go can be swapped."


def propose(case: Case) -> list[Candidate]:
    """A head for each strength of the weights, the penalty and the ridge."""
    heads = ConsistentHeads(case)
    return [
        Candidate(
            dict(zip(("exponent", "penalty", "ridge"), entry, strict=True)),
            partial(heads.fit, *entry),
        )
        for entry in itertools.product(EXPONENTS, PENALTIES, RIDGES)
    ]
