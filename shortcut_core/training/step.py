"""The data-parallel training step of a single model."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.config.training import TrainConfig
from shortcut_core.models.architectures import all_layers, batch_norms
from shortcut_core.models.heads import without_head
from shortcut_core.runtime.devices import Batch, Compiler, Devices, row_count
from shortcut_core.training.optimizers import KerasOptimizer, make_optimizer

Values = Mapping[str, tf.Tensor]
Loss = Callable[[keras.Model, Batch], Values]
"""Returns named values with one entry per example. The mean of `loss` is minimised."""


class StatefulLoss(ABC):
    """A loss that carries state from step to step, such as GroupDRO's weights.

    The trainer holds the state, and stores it in checkpoints. Every replica must compute the same
    next state, so compute it from `batch_sum`s.
    """

    @abstractmethod
    def initial_state(self) -> Mapping[str, np.ndarray]:
        """Returns the state before the first step."""

    @abstractmethod
    def __call__(self, model: keras.Model, batch: Batch, state: Values) -> tuple[Values, Values]:
        """Returns the values that a `Loss` returns, and the next state."""


def batch_sum(own: tf.Tensor) -> tf.Tensor:
    """Adds up a value over the replicas, each of which has a share of the batch."""
    return tf.distribute.get_replica_context().all_reduce("SUM", own)


def synchronize_batch_norm(model: keras.Model, devices: Devices) -> bool:
    """Makes BatchNorm use the whole batch's statistics. Returns whether any layer now syncs."""
    if devices.replicas == 1:
        return False
    norms = [layer for layer in batch_norms(model) if layer.trainable]
    for layer in norms:
        layer.synchronized = True
    return bool(norms)


class ModelLearner:
    """Trains `model`, which was built under the devices' strategy, for `steps` steps."""

    def __init__(
        self,
        model: keras.Model,
        loss: Loss | StatefulLoss,
        devices: Devices,
        config: TrainConfig,
        steps: int = 1,
    ) -> None:
        layers, stateful = all_layers(model), isinstance(loss, StatefulLoss)
        # XLA-compiled code cannot pause to communicate with the other replicas.
        communicates = synchronize_batch_norm(model, devices) or (stateful and devices.replicas > 1)
        if communicates or not all(layer.supports_jit for layer in layers):
            devices = dataclasses.replace(devices, xla=False)
        self._model, self._loss, self._devices = model, loss, devices
        self._scales_loss = any(layer.compute_dtype == "float16" for layer in layers)
        parts = _parts_by_rate(model, config)
        self._weights = [weights for weights, _ in parts]
        initial = loss.initial_state() if isinstance(loss, StatefulLoss) else {}
        with devices.strategy.scope():
            self._optimizers = [
                make_optimizer(weights, own, steps, self._scales_loss) for weights, own in parts
            ]
            self._state = {k: tf.Variable(value, trainable=False) for k, value in initial.items()}
        self.variables = [
            *(variable.value for variable in model.variables),
            *(variable for optimizer in self._optimizers for variable in optimizer.variables),
            *self._state.values(),
        ]
        self._step = devices.graph(self._distributed_step)

    def step(self, batch: Batch) -> Values:
        """Takes one step, and returns the means of the loss's values over the whole batch."""
        return self._step(self._devices.filled(batch))

    def _gradients(self, share: Batch, count: tf.Tensor) -> tuple[Any, Values, Values]:
        with tf.GradientTape(persistent=self._scales_loss) as tape:
            if isinstance(self._loss, StatefulLoss):
                state = {name: variable.read_value() for name, variable in self._state.items()}
                values, next_state = self._loss(self._model, share, state)
            else:
                values, next_state = self._loss(self._model, share), {}
            # Replicas' gradients are summed, so each divides by the size of the whole batch.
            means = {k: tf.reduce_sum(v) / tf.cast(count, v.dtype) for k, v in values.items()}
            for penalty in self._model.losses:
                means["loss"] += tf.cast(penalty, means["loss"].dtype) / self._devices.replicas
        if not self._scales_loss:
            gradients = tape.gradient(means["loss"], self._weights, unconnected_gradients="zero")
            return gradients, means, next_state
        gradients = []
        for optimizer, weights in zip(self._optimizers, self._weights, strict=True):
            assert isinstance(optimizer, KerasOptimizer)
            scale = optimizer.keras.scale_loss(tf.ones_like(means["loss"]))
            gradients.append(tape.gradient(means["loss"], weights, scale, "zero"))
        return gradients, means, next_state

    def _distributed_step(self, batch: Batch, compiler: Compiler) -> Values:
        devices, count, differentiate = self._devices, row_count(batch), compiler(self._gradients)
        gradients, means, state = devices.run(lambda share: differentiate(share, count), batch)
        for optimizer, own in zip(self._optimizers, gradients, strict=True):
            optimizer.apply(own, devices.strategy)
        for name, variable in self._state.items():
            variable.assign(devices.first(state[name]))
        for variable in self._model.trainable_variables:
            if variable.constraint is not None:
                variable.value.assign(variable.constraint(variable.value))
        return devices.total(means)


def _parts_by_rate(
    model: keras.Model, config: TrainConfig
) -> list[tuple[list[tf.Variable], TrainConfig]]:
    """Groups the trainable variables by learning rate: all together, or head and backbone."""
    slower = set()
    if config.backbone_rate != 1:
        slower = {id(variable) for variable in without_head(model).trainable_variables}
    head = [v.value for v in model.trainable_variables if id(v) not in slower]
    backbone = [v.value for v in model.trainable_variables if id(v) in slower]
    parts = [(head, config)] if head else []
    if backbone and config.backbone_rate:
        rate = max(config.learning_rate * config.backbone_rate, 1e-12)
        parts.append((backbone, dataclasses.replace(config, learning_rate=rate)))
    return parts
