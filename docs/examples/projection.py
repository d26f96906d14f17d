"""A new Repair: a last layer that ignores the directions in which swaps move the features.

usage: python projection.py VERB ...     (as `shortcut VERB ...`)
"""

from functools import partial

import numpy as np

import shortcut_tools.cli
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.repair import Candidate, Repair

RIDGE = 0.03


def fit(case: Case, directions: int, known: np.ndarray) -> Head:
    """Learns from the images that `known` marks. The Judge scores it on the others."""
    moves = [(swap.features - case.features[swap.hosts])[known[swap.hosts]] for swap in case.swaps]
    axes = np.linalg.svd(np.vstack(moves), full_matrices=False)[2][:directions]
    projection = np.eye(axes.shape[1]) - axes.T @ axes
    features, labels = case.features[known] @ projection, case.labels[known]
    head = fit_head(features, labels, case.weights[known], RIDGE, case.classes)
    return Head(projection @ head.weights, head.bias)


def propose(case: Case) -> list[Candidate]:
    return [Candidate({"directions": count}, partial(fit, case, count)) for count in (1, 4, 16)]


def obstacle(case: Case) -> str | None:
    if case.trains_whole or not case.can_swap:
        return "It needs fixed features and a swap."
    return None


shortcut_tools.register_method(
    Repair("projection", "Projects the cue out.", propose=propose, obstacle=obstacle)
)

if __name__ == "__main__":
    shortcut_tools.cli.main()
