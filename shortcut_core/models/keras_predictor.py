"""Predictors made of Keras models, which have features and input gradients too."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.base.rows import Rows
from shortcut_core.encoders.features import Encoder
from shortcut_core.models.heads import pooled, without_head
from shortcut_core.models.inference import map_images, map_rows
from shortcut_core.models.logits import class_logits
from shortcut_core.models.predictor import Predictor
from shortcut_core.runtime.devices import Batch, Devices


class KerasPredictor(Predictor):
    """A Keras model of images in [0, 1] to logits, built under the strategy of `devices`."""

    def __init__(self, model: keras.Model, classes: Sequence[str], devices: Devices) -> None:
        super().__init__(classes, model.input_shape[1:])
        self.model, self.devices = model, devices
        self._logits = devices.rowwise(lambda batch: class_logits(model, batch["images"]))

    def logits(self, images: Rows) -> np.ndarray:
        return map_images(self.devices, self._logits, images)

    def features(self, images: Rows) -> np.ndarray:
        return map_images(self.devices, self._features, images)

    def input_gradients(self, images: Rows, labels: np.ndarray) -> np.ndarray:
        return map_images(self.devices, self._gradients, images, labels=labels)

    @cached_property
    def _features(self) -> Callable[[Batch], Any]:
        body = without_head(self.model)
        model = keras.Model(body.inputs[0], pooled(body.outputs[0]))
        return self.devices.rowwise(lambda batch: model(batch["images"], training=False))

    @cached_property
    def _gradients(self) -> Callable[[Batch], Any]:
        def gradients(batch: Batch) -> tf.Tensor:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(batch["images"])
                logs = tf.nn.log_softmax(class_logits(self.model, batch["images"]))
                chosen = tf.gather(logs, batch["labels"], batch_dims=1)
            return tape.gradient(chosen, batch["images"], unconnected_gradients="zero")

        return self.devices.rowwise(gradients)


class HeadPredictor(KerasPredictor):
    """A head over a frozen backbone. Its answers come from the feature cache where they can."""

    def __init__(self, head: keras.Model, extractor: Encoder, classes: Sequence[str]) -> None:
        devices = extractor.devices
        with devices.strategy.scope():
            super().__init__(on_backbone(extractor.encoder().pooled, head), classes, devices)
        self.head, self._extractor = head, extractor
        self._head_logits = devices.rowwise(lambda batch: class_logits(head, batch["images"]))

    def logits(self, images: Rows) -> np.ndarray:
        return map_rows(self.devices, self._head_logits, self.features(images))

    def features(self, images: Rows) -> np.ndarray:
        return self._extractor.pooled(images)


def on_backbone(backbone: keras.Model, head: keras.Model) -> keras.Model:
    """The whole classifier: images in [0, 1] to logits."""
    images = keras.Input(backbone.input_shape[1:])
    head.name = "head"
    return keras.Model(images, head(backbone(images)))
