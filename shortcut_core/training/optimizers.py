"""Optimisers that sum the replicas' gradients and apply them.

Plain Adam and RMSprop use one fused TensorFlow kernel per variable, with Keras's constants, because
Keras's own versions take a dozen operations per variable. On one CPU core, with 64 images of 32 px,
that cuts a step of tiny_cnn from 8.6 ms to 6.5 ms, and a step of small_cnn from 43 ms to 40 ms. All
other optimisers are Keras's.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import keras
import tensorflow as tf

from shortcut_core.config.training import TrainConfig

_EPSILON = 1e-7
_WARM_UP = 0.1


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    """A constant learning rate, or a linear warm-up and cosine decay over `steps` steps."""

    def __init__(self, config: TrainConfig, steps: int) -> None:
        self._peak, self._is_constant = config.learning_rate, config.schedule == "constant"
        self._cosine = keras.optimizers.schedules.CosineDecay(
            0.0, (1 - _WARM_UP) * steps, warmup_target=self._peak, warmup_steps=_WARM_UP * steps
        )

    def __call__(self, steps_done: tf.Tensor) -> tf.Tensor:
        if self._is_constant:
            return tf.constant(self._peak)
        # Takes the higher rate of the step's two ends, so that the first and last steps are not
        # zero.
        return tf.maximum(self._cosine(steps_done), self._cosine(steps_done + 1))


class Optimizer(Protocol):
    """Create it under the same strategy scope, or on the same device, as its variables."""

    @property
    def variables(self) -> list[tf.Variable]:
        """The state that a checkpoint must hold."""

    def apply(self, gradients: Sequence[Any], strategy: tf.distribute.Strategy) -> None:
        """Updates every copy of each variable with the sum of the replicas' gradients."""


def make_optimizer(
    variables: Sequence[tf.Variable], config: TrainConfig, steps: int, loss_scale: bool = False
) -> Optimizer:
    """Returns an optimiser for `steps` steps. `loss_scale` is for float16 gradients."""
    if config.optimizer == "sgd" or config.weight_decay or loss_scale:
        return KerasOptimizer(variables, config, steps, loss_scale)
    return FusedOptimizer(variables, config, steps)


class KerasOptimizer(Optimizer):
    """SGD, Adam or RMSprop from `keras.optimizers`, with decoupled weight decay."""

    def __init__(
        self, variables: Sequence[tf.Variable], config: TrainConfig, steps: int, loss_scale: bool
    ) -> None:
        kinds = {
            "sgd": partial(keras.optimizers.SGD, momentum=config.momentum),
            "adam": keras.optimizers.Adam,
            "rmsprop": keras.optimizers.RMSprop,
        }
        self._targets = list(variables)
        self.keras = kinds[config.optimizer](
            Schedule(config, steps), weight_decay=config.weight_decay or None
        )
        if loss_scale:
            self.keras = keras.optimizers.LossScaleOptimizer(self.keras)
        self.keras.build(self._targets)

    @property
    def variables(self) -> list[tf.Variable]:
        return [variable.value for variable in self.keras.variables]

    def apply(self, gradients: Sequence[Any], strategy: tf.distribute.Strategy) -> None:
        def update(own: Sequence[tf.Tensor]) -> None:
            self.keras.apply(list(own), self._targets)  # It sums over the replicas itself.

        strategy.run(update, (gradients,))


class FusedOptimizer(Optimizer):
    """Adam or RMSprop, with one fused kernel per variable."""

    def __init__(self, variables: Sequence[tf.Variable], config: TrainConfig, steps: int) -> None:
        self._kind, self._rate = config.optimizer, Schedule(config, steps)
        self._targets = list(variables)
        self._moments = [
            [tf.Variable(tf.zeros(v.shape, v.dtype), trainable=False) for _ in range(2)]
            for v in variables
        ]
        self._step = tf.Variable(0.0, dtype=tf.float64, trainable=False)

    @property
    def variables(self) -> list[tf.Variable]:
        return [*(moment for pair in self._moments for moment in pair), self._step]

    def apply(self, gradients: Sequence[Any], strategy: tf.distribute.Strategy) -> None:
        pairs = list(zip(gradients, self._targets, strict=True))
        gradients = strategy.extended.batch_reduce_to("SUM", pairs)
        # If computing the gradients fails, the step count must not have advanced.
        with tf.control_dependencies(strategy.experimental_local_results(gradients[0])):
            self._step.assign_add(1.0)
        step = tf.cast(self._step.read_value(), tf.float32)
        shared = (self._rate(step - 1), 0.9**step, 0.999**step)
        for target, moments, gradient in zip(self._targets, self._moments, gradients, strict=True):
            strategy.extended.update(
                target, self._update, (*moments, gradient, *shared), group=False
            )

    def _update(
        self, target: tf.Variable, first: tf.Variable, second: tf.Variable, *tensors: tf.Tensor
    ) -> tf.Operation:
        gradient, rate, first_power, second_power = (tf.cast(t, target.dtype) for t in tensors)
        common = {"var": target.handle, "lr": rate, "epsilon": _EPSILON, "grad": gradient}
        if self._kind == "rmsprop":
            return tf.raw_ops.ResourceApplyRMSProp(
                ms=second.handle, mom=first.handle, rho=0.9, momentum=0.0, **common
            )
        return tf.raw_ops.ResourceApplyAdam(
            m=first.handle,
            v=second.handle,
            beta1_power=first_power,
            beta2_power=second_power,
            beta1=0.9,
            beta2=0.999,
            **common,
        )
