"""A model's logits for labelled images that it did not learn from, for setting a threshold.

The test split is left out, so that it can check the threshold. The validation split alone seldom
has enough images of a rare group, so a last layer is also cross-validated over the training images.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from shortcut_core.audit.sampling import deal_folds
from shortcut_core.base.randomness import generator
from shortcut_core.conditions.conditions import Conditions
from shortcut_core.data.dataset import Split
from shortcut_core.methods.estimator.case import FeatureCase
from shortcut_core.methods.estimator.out_of_fold import OutOfFold
from shortcut_core.methods.fitted import Fitted, HeldOut
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.fix.choice import Choice
from shortcut_core.methods.head import Head
from shortcut_core.methods.head_search import searches_heads
from shortcut_core.methods.last_layer import LastLayer
from shortcut_core.methods.registry import repairs_named
from shortcut_core.methods.trial import Trial

_MOST_IMAGES = 10_000


def with_validation(trial: Trial, model: Fitted, training: HeldOut | None) -> HeldOut:
    """The validation images, and then the cross-validated `training` images if there are any."""
    validation = trial.dataset.splits["validation"]
    logits = model.predictor.logits(validation.images)
    if training is None:
        return HeldOut(validation, logits)
    return HeldOut(Split.joined([validation, training.split]), np.vstack([logits, training.logits]))


def out_of_fold_logits(
    case: FeatureCase, fit: Callable[[np.ndarray], Any], final_logits: np.ndarray
) -> np.ndarray | None:
    """Each image's logits from a head that the other folds gave.

    Returns None if there is only one fold, or if `fit` gives whole models and not heads.

    Args:
      case: The training images.
      fit: Gives a head from a mask over them.
      final_logits: The exported model's, for the same images. It is the head of all the images
        times a calibration factor, which the folds' heads then get too.
    """
    folds = deal_folds(case.conditions.groups, case.sources, case.seed)
    if len(np.unique(folds)) < 2 or not isinstance(of_all := fit(np.ones(len(folds), bool)), Head):
        return None
    whole = of_all.logits(case.features)
    by_folds = OutOfFold(folds, fit, lambda head, rows: [head.logits(case.features[rows])])
    [(logits, positions)] = by_folds.of_all_folds()
    return logits[np.argsort(positions)] * (_spread(final_logits) / _spread(whole))


def _spread(logits: np.ndarray) -> float:
    return float(np.std(logits - logits.mean(1, keepdims=True))) + 1e-12


def cross_validated(trial: Trial, choice: Choice, case: Case | None) -> HeldOut | None:
    """The training images, if the chosen model is a last layer over a frozen backbone."""
    if not searches_heads(trial):
        return None
    if not (choice.method and case):
        return _cross_validated_baseline(trial, choice.model)
    assert choice.selection is not None
    if choice.approach != "head":
        return None
    chosen = choice.selection.records[choice.selection.winner]["settings"]
    [repair] = repairs_named([choice.method])
    candidate = next(one for one in repair.propose(case) if dict(one.settings) == chosen)
    final_logits = choice.model.predictor.logits(case.train.images)
    logits = out_of_fold_logits(case, candidate.fit, final_logits)
    return None if logits is None else HeldOut(case.train, logits)


def _cross_validated_baseline(trial: Trial, baseline: Fitted) -> HeldOut | None:
    train, classes = trial.dataset.splits["train"], len(trial.dataset.classes)
    conditions = Conditions.known(np.zeros(len(train)), train.labels, classes)
    rows = conditions.sample(_MOST_IMAGES, generator("held out", trial.seed))
    split = train.take(rows)
    features = LastLayer(trial, baseline).features(split.images)
    case = FeatureCase(features, conditions.take(rows), split.sources, seed=trial.seed)
    logits = out_of_fold_logits(case, case.plain_head, baseline.predictor.logits(split.images))
    return None if logits is None else HeldOut(split, logits)
