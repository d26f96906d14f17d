"""Gets class logits from a single model or from an ensemble."""

import keras
import tensorflow as tf


def at_least_float32(values: tf.Tensor) -> tf.Tensor:
    """Casts half precision to float32, and leaves float64 as it is."""
    return values if values.dtype == tf.float64 else tf.cast(values, tf.float32)


def class_logits(model: keras.Model, images: tf.Tensor) -> tf.Tensor:
    """Returns inference-mode logits [B, L]. An ensemble's come from its mean probability."""
    logits = at_least_float32(model(images, training=False))
    return logits if logits.shape.rank == 2 else tf.reduce_logsumexp(tf.nn.log_softmax(logits), 1)
