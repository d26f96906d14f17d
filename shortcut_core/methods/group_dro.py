"""Training on groups, known or inferred: drawn equally often, and weighted by their losses.

Sagawa, Koh, Hashimoto and Liang, 2020: Distributionally Robust Neural Networks for Group Shifts.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import softmax

from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import slices
from shortcut_core.config.training import TrainConfig
from shortcut_core.methods.adam_head import AdamHead, batches_by_checkpoint
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.george import george_groups
from shortcut_core.methods.group_configs import GeorgeConfig, GroupDroConfig, XrmConfig
from shortcut_core.methods.grouping import balancing_weights, group_numbers
from shortcut_core.methods.head import Head
from shortcut_core.methods.head_search import HeadData, best_head, searches_heads
from shortcut_core.methods.trial import Trial
from shortcut_core.methods.xrm import xrm_groups
from shortcut_core.runtime.devices import Batch
from shortcut_core.training.classifier import Seeds, cross_entropy
from shortcut_core.training.step import StatefulLoss, Values, batch_sum

_OUTPUTS_AT_ONCE = 64  # Over all the heads that train side by side. It bounds their memory.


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

    If no groups are known, the classes are used.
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


def group_dro_heads(config: GroupDroConfig, seed: int, data: HeadData) -> Iterator[Head]:
    """Trains a last layer by GroupDRO with each setting, and yields every checkpoint."""
    sizes, weights = np.bincount(data.groups), balancing_weights(data.groups)
    grid = np.array(
        list(itertools.product(config.dro_decays, config.dro_rates, config.dro_adjustments))
    )
    for part in slices(len(grid), max(1, _OUTPUTS_AT_ONCE // data.classes)):
        decays, rates, extra_adjustments = grid[part].T
        learner, log_weights = AdamHead(data, rates, decays), np.zeros((len(rates), len(sizes)))
        adjustments = (config.dro_adjustment + extra_adjustments[:, None]) / np.sqrt(sizes)
        for batches in batches_by_checkpoint(weights, generator(seed, "group_dro")):
            for rows in batches:
                members = data.groups[rows] == np.arange(len(sizes))[:, None]
                shares = members / np.maximum(members.sum(1, keepdims=True), 1)
                losses = learner.losses(rows) @ shares.T
                log_weights += config.dro_step_size * (losses + adjustments)
                learner.step(rows, softmax(log_weights, 1) @ shares)
            yield from learner.heads


def fit_group_dro(trial: Trial) -> Fitted:
    """Draws every group equally often, and upweights the groups whose loss is highest."""
    config = trial.config(GroupDroConfig)
    if searches_heads(trial):
        heads = partial(group_dro_heads, config, trial.seed)
        return best_head(trial, "group_dro", config.identity(), heads)
    groups = group_numbers(trial.dataset.splits["train"], trial.groups)

    def with_groups(batch: dict[str, np.ndarray], positions: np.ndarray, seeds: Seeds) -> Batch:
        return {**batch, "groups": groups[positions].astype(np.int32)}

    return train_for_worst_group(
        trial,
        "group_dro",
        {"dro_step_size": config.dro_step_size, "dro_adjustment": config.dro_adjustment},
        loss=GroupDroLoss(np.bincount(groups), config),
        amend=with_groups,
        sample_weights=balancing_weights(groups),
    )


def fit_xrm(trial: Trial) -> Fitted:
    """GroupDRO on the groups that XRM's twins discover. It reads no known groups."""
    config = trial.config(XrmConfig)
    heads = partial(group_dro_heads, config.group_dro(), trial.seed)
    groups = partial(xrm_groups, config, trial.seed)
    return best_head(trial, "xrm", config.identity(), heads, groups)


def fit_george(trial: Trial) -> Fitted:
    """GroupDRO on the clusters that GEORGE finds in each class. It reads no known groups."""
    config = trial.config(GeorgeConfig)
    heads = partial(group_dro_heads, config.group_dro(), trial.seed)
    groups = partial(george_groups, config, trial.seed)
    return best_head(trial, "george", config.identity(), heads, groups)
