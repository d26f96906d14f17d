"""Automatic feature reweighting.

Qiu, Potapczynski, Izmailov and Wilson, 2023: Simple and Fast Group Robustness by Automatic
Feature Reweighting.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.data.splits.carving import held_out
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.group_configs import AfrConfig
from shortcut_core.methods.grouping import group_numbers, worst_accuracy
from shortcut_core.methods.head import Head
from shortcut_core.methods.head_search import searches_heads
from shortcut_core.methods.last_layer import LastLayer, stored_head
from shortcut_core.methods.logistic import fit_logistic
from shortcut_core.methods.trial import Trial

REWEIGHTING_SHARE = 0.2
STEPS = 500
LEARNING_RATE = 0.01
_STEPS_BETWEEN_CHECKS = 10


def afr_weights(logits: np.ndarray, labels: np.ndarray, gamma: float) -> np.ndarray:
    """Each image's weight: exp(-gamma p) over the size of its class, summing to 1.

    p is the first model's probability of the image's own class.
    """
    own = softmax(logits, 1)[np.arange(len(labels)), labels]
    weights = np.exp(-gamma * (own - own.min())) / np.bincount(labels)[labels]
    return weights / weights.sum()


def descent(
    first: Head, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, penalty: float
) -> Iterator[Head]:
    """The head after each step of full-batch gradient descent from `first`.

    The loss is the weighted cross-entropy, plus `penalty` times the squared distance from `first`.
    Gradients are clipped to a norm of 1.
    """
    inputs = np.column_stack([features, np.ones(len(features), features.dtype)])
    start = np.vstack([first.weights, first.bias]).astype(features.dtype)
    targets, current = np.eye(len(first.bias), dtype=features.dtype)[labels], start
    weights = weights.astype(features.dtype)[:, None]
    for _ in range(STEPS):
        errors = weights * (softmax(inputs @ current, 1) - targets)
        gradient = inputs.T @ errors + 2 * penalty * (current - start)
        current = current - LEARNING_RATE * gradient / max(1, np.linalg.norm(gradient))
        yield Head(current[:-1], current[-1])


def fit_afr(trial: Trial) -> Fitted:
    """Trains on 80% of the images, and refits the last layer on the rest, weighted by its errors.

    Gamma, the penalty and the number of steps are chosen by the worst validation group, or with no
    groups by the worst class.
    """
    config, splits = trial.config(AfrConfig), trial.dataset.splits
    train, validation = splits["train"], splits["validation"]
    groups = group_numbers(validation, trial.groups)
    held = held_out(train.labels, train.sources, REWEIGHTING_SHARE, generator(trial.seed, "afr"))
    if not held.any():
        raise UserError("afr sets training images aside, so it needs at least two of a class.")
    reweighting = train.take(np.flatnonzero(held))
    larger = trial.on(train.take(np.flatnonzero(~held)))
    first = fit_logistic(larger) if searches_heads(trial) else larger.train("afr first")
    layer = LastLayer(trial, first)

    def compute() -> Head:
        start, labels = layer.head(), reweighting.labels
        features, checked = layer.features(reweighting.images), layer.features(validation.images)
        heads = (
            head
            for gamma, penalty in itertools.product(config.afr_gammas, config.afr_penalties)
            for weights in [afr_weights(start.logits(features), labels, gamma)]
            for step, head in enumerate(descent(start, features, labels, weights, penalty), 1)
            if step % _STEPS_BETWEEN_CHECKS == 0
        )
        return max(
            heads, key=lambda h: worst_accuracy(h.logits(checked), validation.labels, groups)
        )

    inputs = (first.key, train.fingerprint(), list(trial.groups), config.identity())
    stage = trial.stage("afr", *inputs)
    return layer.replaced(stored_head(stage, compute), stage.key)
