"""Fits a student's last layer to the labels and to its teacher's answers."""

from collections.abc import Sequence

import numpy as np

from shortcut_core.audit.sampling import deal_folds
from shortcut_core.methods.distillation.transfer_set import TransferSet
from shortcut_core.methods.estimator.out_of_fold import OutOfFold
from shortcut_core.methods.estimator.plain import best_ridge
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.repairs.adjustment import Adjustment

_PENALTY = 3.0  # Weaker than for labels alone, since every image's logits carry information.
_HEAVIEST = 10.0  # The most training images that one unlabelled image counts as.
_VARIANCE_FLOOR = 0.1  # Of its layer's mean variance. It keeps a nearly constant feature small.


def standardizing_scales(features: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """A factor for each feature, so that layers of these `widths` count alike at any scale."""
    variances = np.split(features.var(0), np.cumsum(widths)[:-1])
    floored = np.concatenate([own + _VARIANCE_FLOOR * own.mean() for own in variances])
    return 1 / np.sqrt(floored + 1e-12)


def distil_head(features: np.ndarray, transfer: TransferSet) -> tuple[Head, np.ndarray]:
    """The head, and its leave-one-out logits for the images of the transfer set.

    It is the Repair `adjustment`, with the teacher's logits added to the labels. A regression that
    ignored the conditions would learn them in place of the teacher's rule, since on biased images
    they explain most of the teacher's logits.

    Args:
      features: [N, D], centred, with a mean variance of 1.
      transfer: The same images.
    """
    targets, logits = transfer.targets, transfer.logits
    taught = targets + logits * (targets.std() / (logits.std() + 1e-9))
    adjustment = Adjustment(features, transfer.codes, transfer.sources, transfer.training, _PENALTY)
    return adjustment.fit(targets, taught)


def pseudo_labelled_head(
    features: np.ndarray, transfer: TransferSet, width: int, seed: int
) -> tuple[Head, np.ndarray]:
    """Logistic regression on the first `width` features, and its cross-validated logits.

    It is for training images of which none truly goes against the shortcut. The teacher's logits
    for those show only how typical each is, and teach the shortcut. The unlabelled images, with the
    teacher's labels, together count as much as the training images.
    """
    inputs, labels, classes = features[:, :width], transfer.split.labels, transfer.targets.shape[1]
    is_unlabeled = np.arange(len(labels)) >= len(transfer.training.labels)
    share = np.sum(~is_unlabeled) / max(1, is_unlabeled.sum())
    weights = np.where(is_unlabeled, np.clip(share, 1, _HEAVIEST), 1)
    ridge = best_ridge(inputs, labels, transfer.sources, classes, seed)

    def fit(known: np.ndarray) -> Head:
        return fit_head(inputs[known], labels[known], weights[known], ridge, classes)

    folds = deal_folds(labels, transfer.sources, seed)
    out_of_fold = OutOfFold(folds, fit, lambda head, rows: [head.logits(inputs[rows])])
    [(logits, rows)], head = out_of_fold.of_all_folds(), fit(np.ones(len(labels), bool))
    unused = [(0, features.shape[1] - width), (0, 0)]
    return Head(np.pad(head.weights, unused), head.bias), logits[np.argsort(rows)]
