"""Training on known groups: drawn equally often, and weighted by their losses.

Sagawa, Koh, Hashimoto and Liang, 2020: Distributionally Robust Neural Networks for Group Shifts.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.config.training import TrainConfig
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.group_configs import GroupDroConfig
from shortcut_core.methods.grouping import balancing_weights, group_numbers
from shortcut_core.methods.trial import Trial
from shortcut_core.runtime.devices import Batch
from shortcut_core.training.classifier import Seeds, cross_entropy
from shortcut_core.training.step import StatefulLoss, Values, batch_sum


class GroupDroLoss(StatefulLoss):
    """Algorithm 1 on batches, with the group adjustment of equation 5.

    A group that is absent from a batch has a loss of 0 in it, as in the authors' code.
    """

    def __init__(self, group_sizes: np.ndarray, config: GroupDroConfig) -> None:
        self._adjustments = (config.dro_adjustment / np.sqrt(group_sizes)).astype(np.float32)
        self._step_size = config.dro_step_size

    def initial_state(self) -> Mapping[str, np.ndarray]:
        return {"log_weights": np.zeros_like(self._adjustments)}

    def __call__(self, model: keras.Model, batch: Batch, state: Values) -> tuple[Values, Values]:
        losses = cross_entropy(model(batch["images"], training=True), batch["labels"])
        members = tf.one_hot(batch["groups"], len(self._adjustments))
        counts = batch_sum(tf.reduce_sum(members, 0))
        totals = batch_sum(tf.linalg.matvec(members, tf.stop_gradient(losses), transpose_a=True))
        group_losses = tf.math.divide_no_nan(totals, counts) + self._adjustments
        log_weights = tf.nn.log_softmax(state["log_weights"] + self._step_size * group_losses)
        # The trainer takes the mean over the batch, so each image is scaled to its group's share.
        scales = tf.math.divide_no_nan(tf.exp(log_weights), counts) * tf.reduce_sum(counts)
        return {"loss": tf.gather(scales, batch["groups"]) * losses}, {"log_weights": log_weights}


def train_for_worst_group(trial: Trial, title: str, *inputs: object, **procedure: Any) -> Fitted:
    """Trains, and keeps the checkpoint whose worst validation group is best, as the papers do.

    Without groups, the classes serve.
    """
    groups = group_numbers(trial.dataset.splits["validation"], trial.groups)
    return trial.train(
        title,
        list(trial.groups),
        *inputs,
        config=dataclasses.replace(trial.config(TrainConfig), keep_best="worst_group_accuracy"),
        validation_groups=np.unique(groups)[:, None] == groups,
        **procedure,
    )


def fit_group_balanced(trial: Trial) -> Fitted:
    """Draws every group equally often."""
    groups = group_numbers(trial.dataset.splits["train"], trial.groups)
    return train_for_worst_group(trial, "group_balanced", sample_weights=balancing_weights(groups))


def fit_group_dro(trial: Trial) -> Fitted:
    """Draws every group equally often, and weights most the groups whose loss is highest."""
    config = trial.config(GroupDroConfig)
    groups = group_numbers(trial.dataset.splits["train"], trial.groups)

    def with_groups(batch: dict[str, np.ndarray], positions: np.ndarray, seeds: Seeds) -> Batch:
        return {**batch, "groups": groups[positions].astype(np.int32)}

    return train_for_worst_group(
        trial,
        "group_dro",
        config.identity(),
        loss=GroupDroLoss(np.bincount(groups), config),
        amend=with_groups,
        sample_weights=balancing_weights(groups),
    )
