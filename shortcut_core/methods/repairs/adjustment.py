"""`adjustment`: a head that compares the classes within each condition.

Ridge regression with the conditions as covariates learns only from differences within a condition.
With few conflicting images it still relies on the condition, by an amount that its training error
does not show. So a second regression predicts the condition. Leave-one-out scores then set how much
of the second regression to subtract, and the classes' thresholds.
"""

from functools import partial

import numpy as np
from scipy import optimize
from scipy.special import log_softmax

from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.conditions.ridge import Ridge
from shortcut_core.config.thresholds import RIDGE_PENALTY
from shortcut_core.methods.estimator.case import FeatureCase
from shortcut_core.methods.head import Head
from shortcut_core.methods.repair import Candidate

_FEW_CONFLICTING = 10  # With more, the ridge weakens in proportion.
_MIXING_PENALTY = 0.002
_MANY_CONFLICTING = 100


def best_mixture(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stacking: the factor of each part of `scores`, and the bias, with the best likelihood.

    `scores` are [parts, N, classes]. `weights`, [N, classes], say how much each image counts as
    each class.
    """
    parts, _, classes = scores.shape
    shares = weights / weights.sum()
    # A class with no image would otherwise drive its bias to minus infinity.
    penalties = np.repeat([_MIXING_PENALTY, 1e-6], [parts, classes])

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.tensordot(values[:parts], scores, 1) + values[parts:], 1)
        errors = shares.sum(1, keepdims=True) * np.exp(logs) - shares
        gradient = np.concatenate([np.tensordot(scores, errors, 2), errors.sum(0)])
        return penalties @ values**2 - np.sum(shares * logs), gradient + 2 * penalties * values

    start = np.zeros(parts + classes)
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    return found[:parts], found[parts:]


class Adjustment:
    """Fits adjusted heads to fixed images, for any labels.

    Args:
      features: [N, D].
      codes: [N], each image's condition.
      sources: [N], equal for images that are left out together.
      training: The conditions of the training images, which say how groups are pooled.
      penalty: The L2 penalty of both regressions.
    """

    def __init__(
        self,
        features: np.ndarray,
        codes: np.ndarray,
        sources: np.ndarray,
        training: Conditions,
        penalty: float,
    ) -> None:
        self._codes, self._training = codes, training
        self._members = one_hot(codes, training.sizes.shape[1])
        self._within = Ridge(features, penalty, sources, self._members)
        self._across = Ridge(features, penalty, sources)

    def fit(
        self, targets: np.ndarray, regressed: np.ndarray | None = None
    ) -> tuple[Head, np.ndarray]:
        """The head and the leave-one-out logits.

        Args:
          targets: The labels, [N, classes], which may be soft.
          regressed: What is regressed on the features within each condition. Default: `targets`.
        """
        regressed = targets if regressed is None else regressed
        counts = targets.T @ self._members
        class_given_condition = (counts / np.maximum(counts.sum(0), 1)).T[self._codes]
        regressions = [(self._within, regressed), (self._across, class_given_condition)]
        scores = np.array([ridge.held_out_scores(own) for ridge, own in regressions])
        weights = np.array([ridge.weights(own) for ridge, own in regressions])
        spreads = scores.std(1).mean(1)[:, None, None] + 1e-4
        balancing = self._training.balanced(targets, self._codes)
        factors, bias = best_mixture(scores / spreads, balancing)
        head = Head(np.tensordot(factors, weights / spreads, 1), bias)
        return head, np.tensordot(factors, scores / spreads, 1) + bias


def adjusted_head(case: FeatureCase, known: np.ndarray) -> Head:
    """Fits the adjusted head to the images in the mask `known`."""
    features, taken = case.features[known], case.conditions.take(known)
    penalty = RIDGE_PENALTY / max(1, taken.is_conflicting.sum() / _FEW_CONFLICTING)
    adjustment = Adjustment(features, taken.codes, case.sources[known], taken, penalty)
    return adjustment.fit(one_hot(taken.labels, case.classes))[0]


def obstacle(case: FeatureCase) -> str | None:
    """It needs fixed features, and conditions under which several classes occur."""
    if case.trains_whole:
        return "The whole network can be trained, which does more than a new last layer."
    if np.count_nonzero(case.conditions.counts, axis=0).max() < 2:
        return "No training image goes against the shortcut."
    if np.mean(case.conditions.counts > 0) < 0.5:
        return "Most conditions lack most of the classes, so there is little to compare."
    return None


def suffices(case: FeatureCase) -> bool:
    """Whether it applies, and conflicting images are too few to choose among more candidates."""
    return not obstacle(case) and case.conditions.is_conflicting.sum() < _MANY_CONFLICTING


def propose(case: FeatureCase) -> list[Candidate]:
    """One head."""
    return [Candidate({}, partial(adjusted_head, case))]
