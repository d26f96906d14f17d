"""Trains an ensemble as a resumable stage, under any condition."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from diffdiv_tf.blind_spots import scrambled
from diffdiv_tf.ensemble import UNLABELLED, Ensemble, EnsembleLearner
from diffdiv_tf.settings import DiffDivSettings
from diffdiv_tf.wcst import Task
from shortcut_core.config import TrainConfig
from shortcut_core.data.splits import sample
from shortcut_core.devices import Batch
from shortcut_core.models.inference import map_images, unit_range
from shortcut_core.models.source import Network
from shortcut_core.randomness import derive_seed, generator
from shortcut_core.rows import Rows
from shortcut_core.stages import Stage, Workspace
from shortcut_core.training.augmentation import augmented
from shortcut_core.training.batches import Order
from shortcut_core.training.checkpoints import load_variables, save_variables
from shortcut_core.training.classifier import WEIGHTS
from shortcut_core.training.loop import CHECKPOINT, History, run_steps

_CURVE_IMAGES = 256
_CURVE_POINTS = 8


@dataclass(frozen=True)
class Trial:
    """One seed of an experiment."""

    settings: DiffDivSettings
    task: Task
    network: Network
    workspace: Workspace
    seed: int


@dataclass(frozen=True)
class Unlabelled:
    """Images to disagree on, and a key that changes when they do."""

    images: Rows
    key: str


@dataclass(frozen=True)
class Trained:
    ensemble: Ensemble
    stage: Stage
    history: History

    def logits(self, images: Rows) -> np.ndarray:
        """[N, members, L]"""
        return map_images(self.stage.workspace.devices, self.ensemble.logits, images)


def train_ensemble(
    trial: Trial,
    title: str,
    unlabelled: Unlabelled | None,
    brief: bool = False,
    blind_spots: Sequence[str] = (),
) -> Trained:
    """All conditions start from the same weights and see the real images in the same order.

    A `brief` ensemble is the small, short one that compares fidelities. `blind_spots` has an entry
    for each member, or none.
    """
    settings, workspace, seed = trial.settings, trial.workspace, derive_seed(trial.seed, "ensemble")
    train, config = trial.task.dataset.splits["train"], TrainConfig.of(settings)
    order = Order(len(train), config.batch_size, seed)
    members = settings.trial_members if brief else settings.members
    steps = settings.trial_steps if brief else order.steps(config.epochs, config.min_steps)
    objective = settings.objective if unlabelled else None
    inputs = (
        train.fingerprint(),
        trial.network.identity,
        seed,
        members,
        steps,
        config.stage_key(),
        *blind_spots,
    )
    stage = workspace.stage(
        title, *inputs, unlabelled and (unlabelled.key, objective, settings.weight)
    )

    def batch_at(step: int) -> Batch:
        positions = order.positions(step)
        images, labels = train.images[positions], train.labels[positions]
        if unlabelled:
            extra = Order(unlabelled.images.shape[0], config.batch_size, seed + 1).full_batch(step)
            images = np.concatenate([images, unlabelled.images[extra]])
            labels = np.pad(labels, (0, len(extra)), constant_values=UNLABELLED)
        seeds = partial(generator, seed, step)
        images = unit_range(augmented(images, config.augment, seeds))
        if blind_spots:
            images = scrambled(images, blind_spots, seeds)
        return {"images": images, "labels": labels}

    ensemble = Ensemble(
        trial.network,
        members,
        seed,
        workspace.devices,
        batch_size=2 * config.batch_size,
        block_size=settings.group_size,
        placed=settings.place_members,
    )
    if not stage.has(WEIGHTS):
        plan = {"kind": config.optimizer, "schedule": config.schedule, "steps": steps}
        learner = EnsembleLearner(
            ensemble, objective, settings.weight, learning_rate=config.learning_rate, **plan
        )
        some = sample(trial.task.dataset.splits["validation"], _CURVE_IMAGES, "curve")

        def measure() -> dict[str, float]:
            predictions = map_images(workspace.devices, ensemble.logits, some.images).argmax(2)
            return {"validation_accuracy": float(np.mean(predictions == some.labels[:, None]))}

        period = steps if brief else -(-steps // _CURVE_POINTS)
        history = run_steps(learner, batch_at, steps, stage, period, measure)
        with stage.writing(WEIGHTS) as scratch:
            save_variables(scratch, ensemble.variables, history)
    stage.discard(CHECKPOINT)
    return Trained(ensemble, stage, load_variables(stage.path(WEIGHTS), ensemble.variables))
