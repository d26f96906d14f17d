"""Just Train Twice.

Liu et al., 2021: Just Train Twice: Improving Group Robustness without Training Group Information.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from shortcut_core.config.fields import Config
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Dataset
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.group_configs import JttConfig
from shortcut_core.methods.group_dro import train_for_worst_group
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.head_search import HeadData, best_head, searches_heads
from shortcut_core.methods.trial import Trial
from shortcut_core.training.budget import Workload, classifier_workload
from shortcut_core.training.loop import merit
from shortcut_core.training.network import Network


def first_training(config: TrainConfig, share: float) -> TrainConfig:
    """The short training of the model whose errors are upweighted."""
    return dataclasses.replace(
        config,
        epochs=max(1, math.ceil(share * config.epochs)),
        min_steps=math.ceil(share * config.min_steps),
        keep_best=None,
    )


def error_weights(logits: np.ndarray, labels: np.ndarray, upweight: float) -> np.ndarray:
    """Equations 4 and 5: an image that the first model gets wrong counts `upweight` times."""
    return np.where(logits.argmax(1) == labels, 1.0, upweight)


def jtt_heads(config: JttConfig, data: HeadData) -> Iterator[Head]:
    """The second head for each setting. A strong penalty stands in for short training."""
    features, labels, classes = data.features, data.labels, data.classes
    for first_ridge in config.jtt_ridges:
        first = fit_head(features, labels, np.ones(len(labels)), first_ridge, classes)
        for upweight, ridge in itertools.product(config.jtt_upweights, config.jtt_ridges):
            weights = error_weights(first.logits(features), labels, upweight)
            yield fit_head(features, labels, weights, ridge, classes)


def fit_jtt(trial: Trial) -> Fitted:
    """Trains briefly, then anew with that model's errors drawn more often.

    The weight and the checkpoint are chosen by the worst validation group, or with no groups by
    the worst class.
    """
    config, train = trial.config(JttConfig), trial.dataset.splits["train"]
    if searches_heads(trial):
        return best_head(trial, "jtt", config.identity(), partial(jtt_heads, config))
    short = first_training(trial.config(TrainConfig), config.jtt_share)
    first = trial.train("jtt first", config=short)
    logits = first.predictor.logits(train.images)
    seconds = [
        train_for_worst_group(
            trial,
            "jtt",
            first.key,
            upweight,
            sample_weights=error_weights(logits, train.labels, upweight),
        )
        for upweight in config.jtt_upweights
    ]
    return max(
        seconds,
        key=lambda fitted: max(
            merit(row, "validation_worst_group_accuracy") for row in fitted.history
        ),
    )


def jtt_workloads(settings: Config, dataset: Dataset, network: Network) -> list[Workload]:
    """The short training, and a whole one for each weight."""
    config = JttConfig.of(settings)
    trainings = config.jtt_share + len(config.jtt_upweights)
    plain = classifier_workload("jtt", TrainConfig.of(settings), dataset, network)
    return [dataclasses.replace(one, steps=trainings * one.steps) for one in plain]
