"""The data-parallel training step of a single model."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from shortcut_core.devices import Batch, Devices, row_count, traced_once
from shortcut_core.models.architectures import batch_norms
from shortcut_core.training.optimizers import Optimizer

Loss = Callable[[keras.Model, Batch], Mapping[str, tf.Tensor]]
"""Gives named values with one entry an example. The mean of `loss` is minimised."""


def tf_variables(variables: list[keras.Variable]) -> list[tf.Variable]:
    return [variable.value for variable in variables]


def synchronize_batch_norm(model: keras.Model, devices: Devices) -> bool:
    """Makes BatchNorm use the whole batch's statistics. Says whether it must communicate."""
    norms = batch_norms(model) if devices.replicas > 1 else []
    for layer in norms:
        layer.synchronized = True
    return bool(norms)


class ModelLearner:
    """Trains `model`, which was built under the devices' strategy."""

    def __init__(self, model: keras.Model, loss: Loss, devices: Devices, **optimizer: Any) -> None:
        self._model, self._loss, self._devices = model, loss, devices
        self._weights = tf_variables(model.trainable_variables)
        self._communicates = synchronize_batch_norm(model, devices)
        with devices.strategy.scope():
            self._optimizer = Optimizer(self._weights, **optimizer)
        self.variables = [*tf_variables(model.variables), *self._optimizer.variables]
        self._step = traced_once(self._distributed_step)

    def step(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        return self._step(self._devices.filled(batch))

    def _gradients(self, share: Batch, count: tf.Tensor) -> tuple[Any, dict[str, tf.Tensor]]:
        with tf.GradientTape() as tape:
            values = self._loss(self._model, share)
            # Replicas' gradients are summed, so each divides by the size of the whole batch.
            means = {k: tf.reduce_sum(v) / tf.cast(count, v.dtype) for k, v in values.items()}
            for penalty in self._model.losses:
                means["loss"] += tf.cast(penalty, means["loss"].dtype) / self._devices.replicas
        return tape.gradient(means["loss"], self._weights, unconnected_gradients="zero"), means

    def _distributed_step(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        devices, count = self._devices, row_count(batch)
        # Synchronised BatchNorm pauses a replica to meet the others, which compiled code cannot.
        differentiate = self._gradients if self._communicates else devices.compiled(self._gradients)
        gradients, means = devices.run(lambda share: differentiate(share, count), batch)
        pairs = list(zip(gradients, self._weights, strict=True))
        self._optimizer.apply(
            devices.strategy.extended.batch_reduce_to("SUM", pairs), devices.strategy
        )
        for variable in self._model.trainable_variables:
            if variable.constraint is not None:
                variable.value.assign(variable.constraint(variable.value))
        return devices.total(means)
