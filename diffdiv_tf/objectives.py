"""The five disagreement objectives (section 3.3). Lower means more diverse.

Each takes probabilities [batch, members, classes] and gives a scalar. None loops over pairs.
"""

from collections.abc import Callable

import tensorflow as tf

SMOOTHING = 0.01
"""The weight of a uniform distribution that `cross` and `kl` mix in before taking logarithms.

As the paper prints them, both are unbounded below. This keeps them above -log(classes / SMOOTHING).
"""
_TINY = 1e-12


def _bounded_log(probabilities: tf.Tensor) -> tf.Tensor:
    return tf.math.log((1 - SMOOTHING) * probabilities + SMOOTHING / probabilities.shape[2])


def _mean_of_others(values: tf.Tensor) -> tf.Tensor:
    others = tf.cast(tf.shape(values)[1] - 1, values.dtype)
    return (tf.reduce_sum(values, 1, keepdims=True) - values) / others


def l1(probabilities: tf.Tensor) -> tf.Tensor:
    """Minus the mean L1 distance of a member from the ensemble's mean."""
    offsets = probabilities - tf.reduce_mean(probabilities, 1, keepdims=True)
    return -tf.reduce_mean(tf.reduce_sum(tf.abs(offsets), 2))


def l2(probabilities: tf.Tensor) -> tf.Tensor:
    """Minus the mean squared L2 distance of a member from the ensemble's mean."""
    offsets = probabilities - tf.reduce_mean(probabilities, 1, keepdims=True)
    return -tf.reduce_mean(tf.reduce_sum(tf.square(offsets), 2))


def cross(probabilities: tf.Tensor) -> tf.Tensor:
    """Minus the mean over i != j of CE(p_i, argmax p_j)."""
    votes = tf.one_hot(
        tf.argmax(probabilities, 2), probabilities.shape[2], dtype=probabilities.dtype
    )
    return tf.reduce_mean(tf.reduce_sum(_mean_of_others(votes) * _bounded_log(probabilities), 2))


def kl(probabilities: tf.Tensor) -> tf.Tensor:
    """Minus the mean over i != j of KL(p_i, p_j)."""
    logs = _bounded_log(probabilities)
    return -tf.reduce_mean(tf.reduce_sum(probabilities * (logs - _mean_of_others(logs)), 2))


def div(probabilities: tf.Tensor) -> tf.Tensor:
    """The mean over i != j of the mutual information of members i and j (Lee et al., 2022).

    It is a statistic of the whole batch, not a mean over images.
    """
    count, (members, classes) = tf.shape(probabilities)[0], probabilities.shape[1:]
    flat = tf.reshape(probabilities, (count, members * classes))
    joint = tf.matmul(flat, flat, transpose_a=True) / tf.cast(count, flat.dtype)
    marginal = tf.reduce_mean(flat, 0)
    logs = tf.math.log(joint + _TINY) - tf.math.log(marginal[:, None] * marginal + _TINY)
    pairs = tf.reduce_sum(tf.reshape(joint * logs, (members, classes, members, classes)), (1, 3))
    return (tf.reduce_sum(pairs) - tf.linalg.trace(pairs)) / (members * (members - 1))


OBJECTIVES: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    function.__name__: function for function in (div, cross, kl, l1, l2)
}
