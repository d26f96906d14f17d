"""Joins the best heads into one, since the very best is partly the luckiest."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize
from scipy.special import log_softmax

from shortcut_core.methods.head import Head

AVERAGED = 6


def mean_head(heads: Sequence[Head], features: np.ndarray) -> Head:
    """The heads' mean, with each scaled to the same spread of logits."""
    spreads = np.array([head.spread(features) for head in heads])
    shares = spreads.min() / spreads / len(heads)
    return Head(
        np.tensordot(shares, [head.weights for head in heads], 1),
        shares @ np.array([head.bias for head in heads]),
    )


def best_scale(logits: np.ndarray, labels: np.ndarray) -> float:
    """The factor that gives logits their best likelihood. Strong penalties leave them timid."""

    def loss(log_factor: float) -> float:
        logs = log_softmax(np.exp(log_factor) * logits, 1)
        return -logs[np.arange(len(labels)), labels].mean()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-2, 5), method="bounded").x))
