"""Reads any of the project's models as one classifier."""

import keras
import tensorflow as tf


def at_least_float32(values: tf.Tensor) -> tf.Tensor:
    """Widens half precision, and leaves float64 as it is."""
    return values if values.dtype == tf.float64 else tf.cast(values, tf.float32)


def class_logits(model: keras.Model, images: tf.Tensor) -> tf.Tensor:
    """Inference-mode logits [B, L]. An ensemble's are those of its mean probability."""
    logits = at_least_float32(model(images, training=False))
    return logits if logits.shape.rank == 2 else tf.reduce_logsumexp(tf.nn.log_softmax(logits), 1)
