"""DIVINE's unified model, and the methods that it is compared with."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np

from divine_tf.losses import require_second_derivatives, unified_loss
from divine_tf.plus import Plus
from divine_tf.rounds import pixels_per_round, search_features
from divine_tf.settings import DivineConfig, PlusConfig
from divine_tf.suppression import suppress_at_random
from shortcut_core.config.fields import Config
from shortcut_core.config.model import NETWORKS
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Dataset
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.registry import BASELINE
from shortcut_core.methods.trial import Trial
from shortcut_core.runtime.devices import Batch
from shortcut_core.training.augmentation import GEOMETRIC, augmented
from shortcut_core.training.classifier import Seeds
from shortcut_core.training.network import Network


def check_second_derivatives(settings: Config, dataset: Dataset, network: Network) -> None:
    """Refuses a user's network that lacks second derivatives. The built-in networks have them."""
    if network.identity not in NETWORKS:
        require_second_derivatives(network.example())


def unified_config(settings: Config) -> TrainConfig:
    """The unified model's training settings."""
    own, common = DivineConfig.of(settings), TrainConfig.of(settings)
    return dataclasses.replace(
        common,
        epochs=own.unified_epochs or common.epochs,
        batch_size=own.unified_batch_size or common.batch_size,
        optimizer=own.unified_optimizer or common.optimizer,
    )


def _train_second_order(trial: Trial, title: str, *inputs: object, **more: Any) -> Fitted:
    own = trial.config(DivineConfig)
    weight, ramp = own.dominance_weight, own.dominance_ramp
    return trial.train(
        title,
        *inputs,
        [weight, ramp] if ramp else weight,
        loss=partial(unified_loss, weight=weight, ramp=ramp),
        needs_pixels=True,
        needs_progress=bool(ramp),
        second_order=True,
        **more,
    )


def fit_divine(trial: Trial) -> Fitted:
    """Section 3.2: one model whose dominance matrix matches the maps of all accepted rounds."""
    search, config = trial.shared(search_features), unified_config(trial.settings)
    maps = search.maps.first(search.accepted)
    moves = [name for name in config.augment if name in GEOMETRIC]

    def add_maps(batch: dict[str, np.ndarray], positions: np.ndarray, seeds: Seeds) -> Batch:
        unified = maps.unified(positions, trial.dataset.image_shape)
        return batch | {"maps": augmented(unified, moves, seeds)}

    return _train_second_order(
        trial, "divine", search.key, search.accepted, config=config, amend=add_maps
    )


def fit_jacobian(trial: Trial) -> Fitted:
    """Jacobian regularisation: the unified loss with all-zero maps."""
    return _train_second_order(trial, "jacobian")


def fit_random(trial: Trial) -> Fitted:
    """Section 3.4: trains with random pixels zeroed, as many as one round suppresses."""
    count = pixels_per_round(trial)

    def drop_pixels(batch: dict[str, np.ndarray], _: np.ndarray, seeds: Seeds) -> Batch:
        return batch | {"images": suppress_at_random(batch["images"], count, seeds("random"))}

    return trial.train("random", count, amend=drop_pixels, needs_pixels=True)


def fit_ensemble(trial: Trial) -> Fitted:
    """An ensemble of the baseline and of more baselines with other seeds."""
    size = trial.config(DivineConfig).ensemble_size
    titles = [f"ensemble member {number}" for number in range(2, size + 1)]
    return trial.ensemble([trial.fit(BASELINE), *(trial.train(t, stream=t) for t in titles)])


def fit_divine_plus(trial: Trial) -> Fitted:
    """Our recipe. It finds the dominant pixels at each step, so it needs no rounds."""
    plus = Plus.of(trial.config(PlusConfig), trial.dataset.image_shape)
    return trial.train(
        "divine_plus", dataclasses.asdict(plus), loss=plus.loss, amend=plus.amend, needs_pixels=True
    )
