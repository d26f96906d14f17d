"""Chooses the L2 penalty of a plain logistic head by cross-validation."""

import numpy as np
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from shortcut_core.audit.sampling import deal_folds
from shortcut_core.base.rows import Rows
from shortcut_core.data.splits.carving import sample_positions
from shortcut_core.methods.estimator.out_of_fold import OutOfFold, sample_size
from shortcut_core.methods.head import Head, fit_head

RIDGES = (0.0001, 0.0005, 0.002, 0.008, 0.03, 0.12, 0.5)


def best_ridge(
    features: Rows, labels: np.ndarray, sources: np.ndarray, classes: int, seed: int
) -> float:
    """The penalty in RIDGES with the lowest cross-validated log loss.

    A large training set is sampled, and the penalty is then reduced in proportion to its size.
    """
    sample = sample_positions(labels, sample_size(classes), seed)
    inputs, targets = features[sample], labels[sample]
    folds = deal_folds(targets, sources[sample], seed)
    # No penalty can predict a class that lies in one fold only, so its images are not scored.
    folds_of_class = np.bincount(np.unique(np.column_stack([targets, folds]), axis=0)[:, 0])
    is_scored = folds_of_class[targets] > 1

    def loss(ridge: float) -> float:
        def fit(known: np.ndarray) -> Head:
            return fit_head(inputs[known], targets[known], np.ones(known.sum()), ridge, classes)

        out_of_fold = OutOfFold(folds, fit, lambda head, held: [head.logits(inputs[held])])
        [(logits, rows)] = out_of_fold.of_all_folds()
        return -log_softmax(logits, 1)[np.arange(len(rows)), targets[rows]][is_scored[rows]].sum()

    with threadpool_limits(1, "blas"):  # Threads only slow down fits this small.
        return min(RIDGES, key=loss) * len(sample) / len(labels)
