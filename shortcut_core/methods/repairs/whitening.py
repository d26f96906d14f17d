"""`whitening`: a weighted head on whitened features.

A shortcut is usually among the features' leading principal components, which a plain L2 penalty
favours. After whitening they are penalised as much as the minor components.
"""

from functools import cache

import numpy as np

from shortcut_core.methods.estimator.case import FeatureCase
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.repair import Candidate

_FLOOR = 3.0  # Added to each axis's variance, whose mean is 1.
_RIDGE = 0.003


def obstacle(case: FeatureCase) -> str | None:
    """It needs fixed features, and conflicting images to upweight."""
    if case.trains_whole or not case.conditions.is_conflicting.any():
        return "It needs fixed features, and images that go against the shortcut."
    return None


def propose(case: FeatureCase) -> list[Candidate]:
    """One head."""

    @cache
    def main_axes() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The principal components. They use no label, so all folds share them."""
        _, sizes, rows = np.linalg.svd(case.features, full_matrices=False)
        return sizes**2 / len(case.features), rows.T, case.features @ rows.T

    def fit(known: np.ndarray) -> Head:
        variances, axes, turned = main_axes()
        weights, penalties = case.conditions.take(known).weights, _RIDGE * (variances + _FLOOR)
        head = fit_head(turned[known], case.labels[known], weights, penalties, case.classes)
        return Head(axes @ head.weights, head.bias)

    return [Candidate({}, fit)]
