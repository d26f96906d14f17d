"""`reweighting`: weighs each image by how badly the cue alone does on it."""

import dataclasses
import itertools
from functools import partial

import numpy as np

from shortcut_core.config.training import TrainConfig
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.repair import Candidate

EXPONENTS = (0.0, 0.5, 1.0, 1.5)
"""The weights are raised to one of these. 1 balances the groups, and 0 does nothing."""
RIDGES = (0.002, 0.03, 0.5)


def _head(case: Case, weights: np.ndarray, ridge: float, known: np.ndarray) -> Head:
    return fit_head(case.features[known], case.labels[known], weights[known], ridge, case.classes)


def _network(case: Case, known: np.ndarray) -> Fitted:
    groups = case.data.validation_groups
    return case.trial.on(case.train).train(
        "reweighting",
        case.identity,
        config=dataclasses.replace(
            case.trial.config(TrainConfig), keep_best="worst_group_accuracy"
        ),
        sample_weights=case.weights,
        validation_groups=np.unique(groups)[:, None] == groups,
    )


def plain_heads(case: Case) -> list[Candidate]:
    """Heads that resist nothing."""
    equal = np.ones(len(case.train))
    return [Candidate({"ridge": ridge}, partial(_head, case, equal, ridge)) for ridge in RIDGES]


def obstacle(case: Case) -> str | None:
    """A whole network is trained once, and other Repairs do that with these weights and more."""
    if case.trains_whole and case.can_swap:
        return "swap_training uses the same weights, and swaps as well."
    if case.trains_whole and case.trial.guidance.groups and not case.trial.guidance.examples:
        return "With known groups it is group_balanced."
    return None


def propose(case: Case) -> list[Candidate]:
    """Heads for each strength of the weights and of the ridge, or one whole network."""
    if case.trains_whole:
        return [Candidate({"exponent": 1.0}, partial(_network, case))]
    kinds = [case.weights, case.data.cue_weights][: 1 + case.real_images_judge]
    return [
        Candidate(
            {"exponent": exponent, "ridge": ridge, "cue_alone": cue_alone},
            partial(_head, case, weights**exponent, ridge),
        )
        for cue_alone, weights in enumerate(kinds)
        for exponent, ridge in itertools.product(EXPONENTS[1:], RIDGES)
    ]
