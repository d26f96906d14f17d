"""`self_training`: `adjustment`, with pseudo-labels for unlabelled images.

Where the model is used, each condition holds several classes. So a condition's unlabelled images
differ from its training images in the direction of the missing class, even without any label.
Expectation-maximisation then estimates each image's class, and how common each class is under each
condition (Saerens et al., 2002). It does not assume that the classes are equally common.
"""

from functools import partial

import numpy as np
from scipy.special import softmax

from shortcut_core.conditions.conditions import one_hot
from shortcut_core.config.thresholds import RIDGE_PENALTY
from shortcut_core.methods.estimator.case import FeatureCase
from shortcut_core.methods.head import Head
from shortcut_core.methods.repair import Candidate
from shortcut_core.methods.repairs import adjustment

_PENALTY = RIDGE_PENALTY / 10
_ROUNDS = 2
_PRIOR_ROUNDS = 10


def posteriors(logits: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each image's class probabilities, under the class shares that fit its condition best.

    `logits` must be calibrated for equally common classes.
    """
    members, likelihoods = one_hot(codes, codes.max() + 1), softmax(logits, 1)
    probabilities = likelihoods
    for _ in range(_PRIOR_ROUNDS):
        probabilities = likelihoods * (members.T @ probabilities + 1)[codes]
        probabilities /= probabilities.sum(1, keepdims=True)
    return probabilities


def self_trained(
    case: FeatureCase, known: np.ndarray, rounds: int = _ROUNDS
) -> tuple[Head, np.ndarray]:
    """Fits a head to the `known` and the unlabelled images.

    It also returns the leave-one-out logits of the unlabelled images.
    """
    unlabeled, taken = case.unlabeled, case.conditions.take(known)
    assert unlabeled is not None
    labelled, count = len(taken.labels), len(unlabeled.codes)
    source_of = np.unique(case.sources[known], return_inverse=True)[1]
    fitter = adjustment.Adjustment(
        np.vstack([case.features[known], unlabeled.features]),
        np.concatenate([taken.codes, unlabeled.codes]),
        np.concatenate([source_of, labelled + np.arange(count)]),
        taken,
        _PENALTY,
    )
    given, inferred = (
        one_hot(taken.labels, case.classes),
        np.full((count, case.classes), 1 / case.classes),
    )
    for _ in range(rounds + 1):
        head, logits = fitter.fit(np.vstack([given, inferred]))
        inferred = posteriors(logits[labelled:], unlabeled.codes)
    return head, logits[labelled:]


def _head(case: FeatureCase, known: np.ndarray) -> Head:
    return self_trained(case, known)[0]


def obstacle(case: FeatureCase) -> str | None:
    """It needs unlabelled images, and labelled conflicting images on which to be scored."""
    if reason := adjustment.obstacle(case):
        return reason
    return None if case.unlabeled else "It needs --unlabeled."


def propose(case: FeatureCase) -> list[Candidate]:
    """One head."""
    return [Candidate({}, partial(_head, case))]
