"""Validation metrics during training, for choosing the best checkpoint."""

import numpy as np
from scipy.special import log_softmax


def validation_measures(
    logits: np.ndarray, labels: np.ndarray, groups: np.ndarray | None
) -> dict[str, float]:
    """Returns every metric that --keep_best can name.

    Args:
      logits: [N, classes].
      labels: [N].
      groups: Whether each image is in each group, [groups, N]. If None, the classes are used.
    """
    right = logits.argmax(1) == labels
    recalls = [right[labels == label].mean() for label in np.unique(labels)]
    in_groups = [] if groups is None else [right[members].mean() for members in groups]
    return {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(np.mean(recalls)),
        "worst_class_accuracy": float(min(recalls)),
        "worst_group_accuracy": float(min(in_groups or recalls)),
        "loss": float(-log_softmax(logits, 1)[np.arange(len(labels)), labels].mean()),
    }
