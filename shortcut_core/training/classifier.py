"""Trains one classifier as a resumable stage. Every single-model method uses this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.base.randomness import derive_seed, generator
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Split
from shortcut_core.data.splits.carving import sample
from shortcut_core.models.inference import map_rows, unit_range
from shortcut_core.models.logits import at_least_float32, class_logits
from shortcut_core.runtime.devices import Batch, Devices
from shortcut_core.runtime.stages import Stage
from shortcut_core.training.augmentation import augmented
from shortcut_core.training.loop import History, Training, load_trained
from shortcut_core.training.network import Network
from shortcut_core.training.samplers import Order, WeightedOrder
from shortcut_core.training.step import Loss, ModelLearner, StatefulLoss
from shortcut_core.training.validation import validation_measures

_CURVE_IMAGES = 2000
_CURVE_POINTS = 40

Seeds = Callable[[str], np.random.Generator]
"""Returns the current step's random generator for a named purpose."""
Amendment = Callable[[dict[str, np.ndarray], np.ndarray, Seeds], Batch]
"""Changes a batch, given the positions of its examples and the step's random generators."""


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns each example's negative log-likelihood, [B]."""
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, at_least_float32(logits))


def classification_loss(model: keras.Model, batch: Batch) -> Mapping[str, tf.Tensor]:
    """Returns the plain cross-entropy loss."""
    return {"loss": cross_entropy(model(batch["images"], training=True), batch["labels"])}


@dataclass(frozen=True, kw_only=True)
class Procedure:
    """How a method differs from plain training.

    Attributes:
      loss: What is minimised.
      amend: Changes each batch, or adds columns to it for the loss.
      sample_weights: Sampling weights of the training images, [N]. By default each image is used
        once per epoch.
      validation_groups: For --keep_best: whether each validation image is in each group, [G, N].
      needs_pixels: Whether `loss` and `amend` need images. If they do not and the backbone is
        frozen, only the head is trained, and a batch's `images` are cached features.
      needs_progress: Whether each batch gets a column `progress`, the share of the steps taken.
      second_order: Whether `loss` differentiates a gradient.
    """

    loss: Loss | StatefulLoss = classification_loss
    amend: Amendment | None = None
    sample_weights: np.ndarray | None = None
    validation_groups: np.ndarray | None = None
    needs_pixels: bool = False
    needs_progress: bool = False
    second_order: bool = False


PLAIN = Procedure()


def train_classifier(
    stage: Stage,
    network: Network,
    config: TrainConfig,
    seed: int,
    train: Split,
    validation: Split | None,
    procedure: Procedure = PLAIN,
) -> tuple[keras.Model, History]:
    """Trains a model from `network.build`, or loads it from the stage. Also returns its history."""
    devices = stage.workspace.devices
    order = Order(len(train), config.batch_size, seed)
    if procedure.sample_weights is not None:
        order = WeightedOrder(procedure.sample_weights, config.batch_size, seed)
    steps = order.steps(config.epochs, config.min_steps)
    on_features = network.encoder and not (procedure.needs_pixels or config.augment)

    def prepare() -> Training:
        features = network.inputs(train.images) if on_features else None

        def batch_at(step: int) -> Batch:
            positions, seeds = order.positions(step), partial(generator, seed, step)
            if features is None:
                inputs = unit_range(augmented(train.images[positions], config.augment, seeds))
            else:
                inputs = features[positions]
            batch = {"images": inputs, "labels": train.labels[positions]}
            if procedure.needs_progress:
                batch["progress"] = np.full(len(positions), step / steps, np.float32)
            return procedure.amend(batch, positions, seeds) if procedure.amend else batch

        own = devices.for_second_order() if procedure.second_order else devices
        with own.strategy.scope(), own.training_precision():
            model = network.build(derive_seed(seed, "weights"))
            stepped = model if on_features else network.classifier(model)
        measure: Callable[[], Mapping[str, float]] = dict
        if validation is not None:
            measure = _validator(model, network, devices, config, validation, procedure)
        return Training(
            learner=ModelLearner(stepped, procedure.loss, own, config, steps),
            batch_at=batch_at,
            steps=steps,
            period=order.steps(1, steps // _CURVE_POINTS),
            result=model.weights,
            measure=measure,
            keep_best=config.keep_best and f"validation_{config.keep_best}",
        )

    network.prepare()
    with devices.strategy.scope():
        trained = network.build(0)
    return trained, load_trained(stage, trained.weights, prepare)


def _validator(
    model: keras.Model,
    network: Network,
    devices: Devices,
    config: TrainConfig,
    validation: Split,
    procedure: Procedure,
) -> Callable[[], Mapping[str, float]]:
    """Returns the function that validates: on a sample, or on all images under --keep_best."""
    split = validation if config.keep_best else sample(validation, _CURVE_IMAGES, "curve")
    groups = procedure.validation_groups if config.keep_best else None
    inputs = network.inputs(split.images)
    logits = devices.rowwise(lambda batch: class_logits(model, batch["images"]))

    def measure() -> dict[str, float]:
        values = validation_measures(map_rows(devices, logits, inputs), split.labels, groups)
        names = ("accuracy", config.keep_best, "loss") if config.keep_best else ("accuracy",)
        return {f"validation_{name}": values[name] for name in names}

    return measure
