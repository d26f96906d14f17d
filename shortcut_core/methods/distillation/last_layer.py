"""Fits a last layer to a teacher's logits and the labels, within each condition."""

from collections.abc import Sequence

import numpy as np

from shortcut_core.methods.distillation.transfer_set import TransferSet
from shortcut_core.methods.head import Head
from shortcut_core.methods.repairs.adjustment import Adjustment

_PENALTY = 3.0  # Weaker than for labels alone, since every image's logits carry information.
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
