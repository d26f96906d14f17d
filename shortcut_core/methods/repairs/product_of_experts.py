"""`product_of_experts`: divides a head's probabilities by those of one that takes the shortcut.

A strongly regularised head goes by the classes' mean features, and so by the shortcut. A share of
its logits is taken from those of a weakly regularised one.
"""

import itertools
from functools import partial

import numpy as np

from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.head import Head
from shortcut_core.methods.repair import Candidate
from shortcut_core.methods.repairs.consistency import PENALTIES, ConsistentHeads
from shortcut_core.methods.repairs.reweighting import EXPONENTS, RIDGES

SHARES = (0.0, 0.2, 0.4, 0.6)
WEAKEST_RIDGE = 0.0001


def obstacle(case: Case) -> str | None:
    """Swapped images would not tell its candidates apart."""
    if case.trains_whole or not case.real_images_judge:
        return "It needs fixed features, and real conflicting images to judge it."
    return None


def propose(case: Case) -> list[Candidate]:
    """A head for each share, on each head of `consistency` and on less regularised ones."""
    heads = ConsistentHeads(case)

    def fit(exponent: float, penalty: float, ridge: float, share: float, known: np.ndarray) -> Head:
        head, biased = (
            heads.fit(exponent, penalty, ridge, known),
            heads.fit(0.0, 0.0, max(RIDGES), known),
        )
        features = case.features[known]
        scale = share * head.spread(features) / biased.spread(features)
        return Head(head.weights - scale * biased.weights, head.bias - scale * biased.bias)

    names = ("exponent", "penalty", "ridge", "share")
    penalties = (0.0, *PENALTIES) if case.can_swap else (0.0,)
    grid = itertools.product(EXPONENTS, penalties, (WEAKEST_RIDGE, *RIDGES), SHARES)
    return [
        Candidate(dict(zip(names, entry, strict=True)), partial(fit, *entry))
        for entry in grid
        if entry[3] or entry[2] == WEAKEST_RIDGE  # Other Repairs propose the rest.
    ]
