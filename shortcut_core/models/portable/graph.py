"""The TensorFlow graph that both converters start from: uint8 images in, answers out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from shortcut_core.models.portable.metadata import INPUT, Metadata


def frozen_graph(model: keras.Model, metadata: Metadata) -> Any:
    """A concrete function, with constant weights, that gives probabilities and class indices.

    `model` takes images in [0, 1] and gives logits. An ensemble's members are averaged.
    """

    def serve(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        logits = model(tf.cast(images, tf.float32) / 255, training=False)
        probabilities = tf.nn.softmax(tf.cast(logits, tf.float32))
        if logits.shape.rank == 3:
            probabilities = tf.reduce_mean(probabilities, 1)
        return probabilities, _class_index(probabilities, metadata)

    images = tf.TensorSpec((None, *model.input_shape[1:]), tf.uint8, name=INPUT)
    with _inner_functions_inlined():
        traced = tf.function(serve, autograph=False).get_concrete_function(images)
    return convert_variables_to_constants_v2(traced)


def _class_index(probabilities: tf.Tensor, metadata: Metadata) -> tf.Tensor:
    """`threshold.decide`, in operations that both formats have."""
    if metadata.threshold is None:
        return tf.argmax(probabilities, 1, tf.int32)
    label = metadata.classes.index(metadata.threshold.label)
    reaches = probabilities[:, label : label + 1] >= metadata.threshold.value
    # Adding 2 puts the class above every other probability, and subtracting 2 puts it below.
    shift = (4 * tf.cast(reaches, tf.float32) - 2) * tf.one_hot(label, len(metadata.classes))
    return tf.argmax(probabilities + shift, 1, tf.int32)


@contextmanager
def _inner_functions_inlined() -> Iterator[None]:
    """Keras wraps each grouped convolution in an XLA function, which tf2onnx cannot convert."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
