"""Trains one classifier as a resumable stage. Every DIVINE method and DiffDiv's oracle use it."""

from collections.abc import Callable, Mapping
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.config import TrainConfig
from shortcut_core.data.dataset import Split
from shortcut_core.data.splits import sample
from shortcut_core.devices import Batch
from shortcut_core.models.inference import map_images, unit_range
from shortcut_core.models.logits import at_least_float32, class_logits
from shortcut_core.models.source import Network
from shortcut_core.randomness import derive_seed, generator
from shortcut_core.rows import Rows
from shortcut_core.stages import Stage, Workspace
from shortcut_core.training.augmentation import augmented
from shortcut_core.training.batches import Order
from shortcut_core.training.checkpoints import load_variables, save_variables
from shortcut_core.training.loop import CHECKPOINT, History, run_steps
from shortcut_core.training.step import Loss, ModelLearner

WEIGHTS = "weights.npz"
_CURVE_IMAGES = 2000
_CURVE_POINTS = 40

Seeds = Callable[[str], np.random.Generator]
Amendment = Callable[[dict[str, np.ndarray], np.ndarray, Seeds], Batch]
"""Changes a batch, given the positions of its examples and the step's random generators."""


class Classifier:
    """A model on the run's devices, with the history of its training."""

    def __init__(
        self, model: keras.Model, workspace: Workspace, history: History | None = None
    ) -> None:
        self.model, self.workspace, self.history = model, workspace, history or []
        self._logits = workspace.devices.rowwise(lambda batch: class_logits(model, batch["images"]))

    def logits(self, images: Rows) -> np.ndarray:
        return map_images(self.workspace.devices, self._logits, images)

    def accuracy(self, images: Rows, labels: np.ndarray) -> float:
        return float(np.mean(self.logits(images).argmax(-1) == labels))


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, at_least_float32(logits))


def classification_loss(model: keras.Model, batch: Batch) -> Mapping[str, tf.Tensor]:
    return {"loss": cross_entropy(model(batch["images"], training=True), batch["labels"])}


def _validate(classifier: Classifier, split: Split) -> dict[str, float]:
    return {"validation_accuracy": classifier.accuracy(split.images, split.labels)}


def train_classifier(
    stage: Stage,
    network: Network,
    config: TrainConfig,
    seed: int,
    train: Split,
    validation: Split | None,
    loss: Loss = classification_loss,
    amend: Amendment | None = None,
) -> Classifier:
    """Returns the stage's classifier, after whatever is left of its training."""
    workspace, devices = stage.workspace, stage.workspace.devices
    order = Order(len(train), config.batch_size, seed)
    steps = order.steps(config.epochs, config.min_steps)

    def batch_at(step: int) -> Batch:
        positions, seeds = order.positions(step), partial(generator, seed, step)
        images = unit_range(augmented(train.images[positions], config.augment, seeds))
        batch = {"images": images, "labels": train.labels[positions]}
        return amend(batch, positions, seeds) if amend else batch

    if not stage.has(WEIGHTS):
        with devices.strategy.scope(), devices.training_precision():
            model = network.build(derive_seed(seed, "weights"))
        plan = {"kind": config.optimizer, "schedule": config.schedule, "steps": steps}
        learner = ModelLearner(model, loss, devices, learning_rate=config.learning_rate, **plan)
        measure: Callable[[], Mapping[str, float]] = dict
        if validation is not None:
            measure = partial(
                _validate, Classifier(model, workspace), sample(validation, _CURVE_IMAGES, "curve")
            )
        period = order.steps(1, steps // _CURVE_POINTS)
        history = run_steps(learner, batch_at, steps, stage, period, measure)
        with stage.writing(WEIGHTS) as scratch:
            save_variables(scratch, model.weights, history)
    stage.discard(CHECKPOINT)
    with devices.strategy.scope():
        model = network.build(0)
    return Classifier(model, workspace, load_variables(stage.path(WEIGHTS), model.weights))
