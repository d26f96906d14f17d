"""DIVINE's unified model and the methods that it is compared with. All train in `Trial.train`."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np

from divine_tf.losses import unified_loss
from divine_tf.plus import Plus
from divine_tf.rounds import Search, Trial
from divine_tf.suppression import suppress_at_random
from shortcut_core.config import TrainConfig
from shortcut_core.devices import Batch
from shortcut_core.runs.export import stacked
from shortcut_core.stages import Stage
from shortcut_core.training.augmentation import GEOMETRIC, augmented
from shortcut_core.training.classifier import Classifier, Seeds

Members = Sequence[tuple[Classifier, Stage]]


def _baseline(trial: Trial, search: Search) -> Members:
    return [(search.models[0], search.stages[0])]


def _divine(trial: Trial, search: Search) -> Members:
    settings, maps = trial.settings, search.maps["train"].first(search.accepted)
    config = dataclasses.replace(
        TrainConfig.of(settings),
        epochs=settings.unified_epochs or settings.epochs,
        batch_size=settings.unified_batch_size or settings.batch_size,
        optimizer=settings.unified_optimizer or settings.optimizer,
    )
    moves = [name for name in settings.augment if name in GEOMETRIC]

    def add_maps(batch: dict[str, np.ndarray], positions: np.ndarray, seeds: Seeds) -> Batch:
        unified = maps.unified(positions, trial.dataset.image_shape)
        return batch | {"maps": augmented(unified, moves, seeds)}

    loss = partial(unified_loss, weight=settings.dominance_weight)
    inputs = (search.key, search.accepted, settings.dominance_weight)
    return [trial.train("divine", *inputs, config=config, loss=loss, amend=add_maps)]


def _jacobian(trial: Trial, search: Search) -> Members:
    weight = trial.settings.dominance_weight
    return [trial.train("jacobian", weight, loss=partial(unified_loss, weight=weight))]


def _random(trial: Trial, search: Search) -> Members:
    count = trial.pixels_a_round

    def drop_pixels(batch: dict[str, np.ndarray], _: np.ndarray, seeds: Seeds) -> Batch:
        return batch | {"images": suppress_at_random(batch["images"], count, seeds("random"))}

    return [trial.train("random", count, amend=drop_pixels)]


def _ensemble(trial: Trial, search: Search) -> Members:
    titles = [f"ensemble member {n + 1}" for n in range(1, trial.settings.ensemble_size)]
    return [*_baseline(trial, search), *(trial.train(title, stream=title) for title in titles)]


def _augmix(trial: Trial, search: Search) -> Members:
    augment = tuple(dict.fromkeys((*trial.settings.augment, "augmix")))
    config = dataclasses.replace(TrainConfig.of(trial.settings), augment=augment)
    return [trial.train("augmix", config=config)]


def _divine_plus(trial: Trial, search: Search) -> Members:
    plus = Plus.of(trial.settings, trial.dataset.image_shape)
    return [trial.train("divine_plus", dataclasses.asdict(plus), loss=plus.loss, amend=plus.amend)]


_METHODS: dict[str, Callable[[Trial, Search], Members]] = {
    "baseline": _baseline,
    "divine": _divine,
    "jacobian": _jacobian,
    "random": _random,
    "ensemble": _ensemble,
    "augmix": _augmix,
    "divine_plus": _divine_plus,
}


@dataclass(frozen=True)
class Trained:
    classifier: Classifier
    key: str  # Changes when the model does.
    copy: Callable[[], keras.Model]  # Rebuilds the model outside any strategy, for export.


def train_method(name: str, trial: Trial, search: Search) -> Trained:
    members, stages = zip(*_METHODS[name](trial, search), strict=True)

    def copy() -> keras.Model:
        copies = [trial.network.build(0) for _ in members]
        for model, member in zip(copies, members, strict=True):
            model.set_weights(member.model.get_weights())
        return copies[0] if len(copies) == 1 else stacked(copies)

    classifier = members[0]
    if len(members) > 1:
        with trial.workspace.devices.strategy.scope():
            classifier = Classifier(copy(), trial.workspace)
    return Trained(classifier, "+".join(stage.key for stage in stages), copy)
