"""Adam and RMSprop with Keras's constants, each as one fused TensorFlow kernel a variable.

Keras's own optimisers take a dozen operations a variable, which is much of a small network's step.
"""

import math
from collections.abc import Sequence

import tensorflow as tf

_EPSILON = 1e-7
_WARM_UP = 0.1


def scheduled_rate(peak: float, schedule: str, step: tf.Tensor, steps: int) -> tf.Tensor:
    """The learning rate of `step`, which counts from 1."""
    if schedule == "constant":
        return tf.constant(peak, step.dtype)
    decay = tf.maximum((step - 1) / steps - _WARM_UP, 0) / (1 - _WARM_UP)
    return peak * tf.minimum(step / (_WARM_UP * steps), 1) * (1 + tf.cos(math.pi * decay)) / 2


class Optimizer:
    """Make it where the variables were made: under their strategy's scope, or on their device."""

    def __init__(
        self,
        variables: Sequence[tf.Variable],
        learning_rate: float,
        kind: str = "adam",
        schedule: str = "constant",
        steps: int = 1,
    ) -> None:
        self._kind, self._plan = kind, (learning_rate, schedule, steps)
        self._targets = list(variables)
        self._moments = [
            [tf.Variable(tf.zeros(v.shape, v.dtype), trainable=False) for _ in range(2)]
            for v in variables
        ]
        self._step = tf.Variable(0.0, dtype=tf.float64, trainable=False)

    @property
    def variables(self) -> list[tf.Variable]:
        return [*(moment for pair in self._moments for moment in pair), self._step]

    def apply(self, gradients: Sequence[tf.Tensor], strategy: tf.distribute.Strategy) -> None:
        """Updates every copy of each variable with its gradient, already summed over replicas."""
        self._step.assign_add(1.0)
        step = tf.cast(self._step.read_value(), tf.float32)
        peak, schedule, steps = self._plan
        shared = (scheduled_rate(peak, schedule, step, steps), 0.9**step, 0.999**step)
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
