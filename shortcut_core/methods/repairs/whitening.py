"""`whitening`: a weighted head on whitened features.

A shortcut is usually among the features' main axes, which a plain ridge favours. Here they cost
as much as the minor ones.
"""

import itertools
from functools import cache, partial

import numpy as np

from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.grouping import balancing_weights
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.repair import Candidate

FLOORS = (0.3, 3.0)
"""Added to each axis's variance, whose mean is 1."""
RIDGES = (0.003, 0.03)
EXPONENTS = (1.0, 2.0)
"""Of the weights within a class. The cues' measures miss some of the shortcut, so 1 is too mild."""


def obstacle(case: Case) -> str | None:
    """Swapped images would not tell its candidates apart."""
    if case.trains_whole or not case.real_images_judge:
        return "It needs fixed features, and real conflicting images to judge it."
    return None


def propose(case: Case) -> list[Candidate]:
    """A head for each floor, ridge and exponent."""
    balance = balancing_weights(case.labels)

    @cache
    def main_axes() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """They use no label, so all folds share them."""
        variances, axes = np.linalg.eigh(case.features.T @ case.features / len(case.features))
        return np.maximum(variances, 0), axes, case.features @ axes

    def fit(floor: float, ridge: float, exponent: float, known: np.ndarray) -> Head:
        variances, axes, turned = main_axes()
        weights = balance * (case.weights / balance) ** exponent
        penalties = ridge * (variances + floor)
        head = fit_head(turned[known], case.labels[known], weights[known], penalties, case.classes)
        return Head(axes @ head.weights, head.bias)

    return [
        Candidate(
            dict(zip(("floor", "ridge", "exponent"), entry, strict=True)), partial(fit, *entry)
        )
        for entry in itertools.product(FLOORS, RIDGES, EXPONENTS)
    ]
