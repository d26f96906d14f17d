"""Trains an ensemble as a resumable stage, under any condition."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from scipy.special import log_softmax, logsumexp

from diffdiv_tf.blind_spots import scrambled, scrambled_features
from diffdiv_tf.ensemble import UNLABELLED, Ensemble, EnsembleLearner
from diffdiv_tf.settings import DiffDivConfig
from shortcut_core.base.randomness import derive_seed, generator
from shortcut_core.base.rows import Rows
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.splits.carving import sample
from shortcut_core.encoders.features import Encoder
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.trial import Trial
from shortcut_core.models.inference import map_rows, unit_range
from shortcut_core.models.predictor import Predictor
from shortcut_core.runtime.devices import Batch
from shortcut_core.training.augmentation import augmented
from shortcut_core.training.loop import History, Learner, Training, load_trained
from shortcut_core.training.network import stacked
from shortcut_core.training.samplers import Order
from shortcut_core.training.validation import validation_measures

_CURVE_IMAGES = 256
_CURVE_POINTS = 8


@dataclass(frozen=True)
class Unlabelled:
    """Images to disagree on, and a cache key for them."""

    images: Rows
    key: str


def mean_logits(logits: np.ndarray) -> np.ndarray:
    """The logits [N, L] of the mean probability of members' logits [N, members, L]."""
    return logsumexp(log_softmax(logits, 2), 1)


class TrainedEnsemble(Predictor):
    """Some or all of an ensemble's members. It predicts their mean probability."""

    def __init__(
        self, trial: Trial, ensemble: Ensemble, key: str, history: History, members: Sequence[int]
    ) -> None:
        super().__init__(trial.dataset.classes, trial.dataset.image_shape)
        self._trial, self._ensemble, self._members = trial, ensemble, list(members)
        self.key, self.history = key, history

    def member_logits(self, images: Rows) -> np.ndarray:
        """Each member's logits, [N, members, L]."""
        inputs = self._trial.network.inputs(images)
        return map_rows(self._trial.devices, self._ensemble.logits, inputs)[:, self._members]

    def logits(self, images: Rows) -> np.ndarray:
        return mean_logits(self.member_logits(images))

    def only(self, members: Sequence[int]) -> "TrainedEnsemble":
        """The sub-ensemble of the given members."""
        return TrainedEnsemble(self._trial, self._ensemble, f"{self.key}{members}", [], members)

    def fitted(self) -> Fitted:
        """Wraps the ensemble as the result of a Method."""

        def build() -> keras.Model:
            members = self._ensemble.member_models(self._members)
            return self._trial.network.classifier(stacked(members))

        return Fitted(self, self.key, build, self.history)


class _OnBackbone:
    """Passes each batch through the frozen backbone, once for all the members that share it."""

    def __init__(self, learner: Learner, encoder: Encoder) -> None:
        self._learner, self._encoder, self.variables = learner, encoder, learner.variables

    def step(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        images = batch["images"]
        pixels = np.rint(255 * images).astype(np.uint8).reshape(-1, *images.shape[-3:])
        features = self._encoder.pooled(pixels, cache=False).reshape(*images.shape[:-3], -1)
        return self._learner.step({**batch, "images": features})


def _batches(
    trial: Trial, order: Order, unlabelled: Unlabelled | None, blind_spots: Sequence[str]
) -> Callable[[int], Batch]:
    """A function from a step's number to its batch.

    With a frozen backbone and no augmentation, the batch's `images` are cached features.
    """
    train, encoder = trial.dataset.splits["train"], trial.network.encoder
    augment = trial.config(TrainConfig).augment
    real, synthetic = train.images, unlabelled.images if unlabelled else None
    if encoder and not augment:
        synthetic = None if synthetic is None else encoder.pooled(synthetic)
        if blind_spots:
            real = scrambled_features(encoder, real, blind_spots, order.seed)
        else:
            real = encoder.pooled(real)

    def batch_at(step: int) -> Batch:
        positions = order.positions(step)
        images, labels = real[positions], train.labels[positions]
        if synthetic is not None:
            extra = Order(synthetic.shape[0], order.batch_size, order.seed + 1).full_batch(step)
            images = np.concatenate([images, synthetic[extra]])
            labels = np.pad(labels, (0, len(extra)), constant_values=UNLABELLED)
        if encoder and not augment:
            return {"images": images, "labels": labels}
        seeds = partial(generator, order.seed, step)
        images = unit_range(augmented(images, augment, seeds))
        if blind_spots:
            images = scrambled(images, blind_spots, seeds)
        return {"images": images, "labels": labels}

    return batch_at


def _validator(trial: Trial, ensemble: Ensemble) -> Callable[[], dict[str, float]]:
    """Measures the members' mean accuracy, and for --keep_best the whole ensemble's score."""
    split, keep_best = trial.dataset.splits["validation"], trial.config(TrainConfig).keep_best
    if not keep_best:
        split = sample(split, _CURVE_IMAGES, "curve")
    inputs = trial.network.inputs(split.images)
    groups = trial.validation_groups() if keep_best == "worst_group_accuracy" else None

    def measure() -> dict[str, float]:
        logits = map_rows(trial.devices, ensemble.logits, inputs)
        values = {"validation_accuracy": float(np.mean(logits.argmax(2) == split.labels[:, None]))}
        if keep_best:
            joint = validation_measures(mean_logits(logits), split.labels, groups)
            values[f"joint_{keep_best}"] = joint[keep_best]
            values["validation_loss"] = joint["loss"]
        return values

    return measure


def train_ensemble(
    trial: Trial,
    title: str,
    unlabelled: Unlabelled | None = None,
    small: bool = False,
    blind_spots: Sequence[str] = (),
) -> TrainedEnsemble:
    """Trains an ensemble. All conditions start from the same weights and take equally many steps.

    Args:
      trial: The run's data, network and seed.
      title: Names the stage.
      unlabelled: Images for the members to disagree on.
      small: Uses --trial_members and --trial_steps, for comparing fidelities.
      blind_spots: An entry of --blind_spots for each member, or empty.
    """
    config, common = trial.config(DiffDivConfig), trial.config(TrainConfig)
    train, network = trial.dataset.splits["train"], trial.network
    order = Order(len(train), common.batch_size, derive_seed(trial.seed, "ensemble"))
    members = config.trial_members if small else config.members
    steps = config.trial_steps if small else order.steps(common.epochs, common.min_steps)
    objective = config.objective if unlabelled else None
    inputs = [train.fingerprint(), network.key, order.seed, members, steps, common.stage_key()]
    inputs += [*blind_spots, unlabelled and (unlabelled.key, objective, config.weight)]
    validation = trial.dataset.splits["validation"]
    if common.keep_best:
        inputs += [validation.fingerprint(), list(trial.groups), trial.settings.min_group_size]
    else:
        inputs.append({"curve_images": validation.fingerprint()})
    stage = trial.stage_of(title, *inputs)
    network.prepare()
    ensemble = Ensemble(
        network,
        members,
        order.seed,
        trial.devices,
        batch_size=2 * common.batch_size,
        block_size=config.group_size,
        placed=config.place_members,
    )

    def prepare() -> Training:
        learner: Learner = EnsembleLearner(ensemble, objective, config.weight, common, steps)
        if network.encoder and common.augment:
            learner = _OnBackbone(learner, network.encoder)
        return Training(
            learner=learner,
            batch_at=_batches(trial, order, unlabelled, blind_spots),
            steps=steps,
            period=steps if small else math.ceil(steps / _CURVE_POINTS),
            result=ensemble.variables,
            measure=_validator(trial, ensemble),
            keep_best=common.keep_best and f"joint_{common.keep_best}",
        )

    history = load_trained(stage, ensemble.variables, prepare)
    return TrainedEnsemble(trial, ensemble, stage.key, history, range(members))
