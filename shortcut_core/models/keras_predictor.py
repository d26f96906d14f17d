"""The Predictor for Keras models, which also exposes their features."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import keras
import numpy as np

from shortcut_core.base.rows import Rows
from shortcut_core.models.heads import pooled, without_head
from shortcut_core.models.inference import map_images, map_rows
from shortcut_core.models.logits import class_logits
from shortcut_core.models.predictor import Predictor
from shortcut_core.runtime.devices import Batch, Devices


class KerasPredictor(Predictor):
    """A Keras model from images in [0, 1] to logits, built under the strategy of `devices`."""

    def __init__(self, model: keras.Model, classes: Sequence[str], devices: Devices) -> None:
        super().__init__(classes, model.input_shape[1:])
        self.model, self.devices = model, devices
        self._logits = devices.rowwise(lambda batch: class_logits(model, batch["images"]))

    def logits(self, images: Rows) -> np.ndarray:
        return map_images(self.devices, self._logits, images)

    def features(self, images: Rows) -> np.ndarray:
        return map_images(self.devices, self._features, images)

    def features_and_logits(self, images: Rows) -> tuple[np.ndarray | None, np.ndarray]:
        _, *parts = self.model.layers
        is_head_on_backbone = [part.name for part in parts] == ["backbone", "head"]
        if not is_head_on_backbone or parts[0].trainable or len(parts[0].output_shape) != 2:
            return super().features_and_logits(images)
        features = self.features(images)
        return features, self.logits_of(features)

    def logits_of(self, features: np.ndarray) -> np.ndarray:
        """For a model from `on_backbone`: the head's logits for the backbone's features [N, D]."""
        return map_rows(self.devices, self._head_logits, features)

    @cached_property
    def _head_logits(self) -> Callable[[Batch], Any]:
        head = self.model.get_layer("head")
        return self.devices.rowwise(lambda batch: class_logits(head, batch["images"]))

    @cached_property
    def _features(self) -> Callable[[Batch], Any]:
        parts = {layer.name: layer for layer in self.model.layers}
        is_frozen = {"backbone", "head"} <= parts.keys() and not parts["backbone"].trainable
        body = parts["backbone"] if is_frozen else without_head(self.model)
        seen = body.outputs[0]
        mean = keras.layers.GlobalAveragePooling1D()(seen) if seen.ndim == 3 else pooled(seen)
        model = keras.Model(body.inputs[0], mean)
        return self.devices.rowwise(lambda batch: model(batch["images"], training=False))


def on_backbone(backbone: keras.Model, head: keras.Model) -> keras.Model:
    """The whole classifier: images in [0, 1] to logits."""
    images = keras.Input(backbone.input_shape[1:])
    head.name = "head"
    return keras.Model(images, head(backbone(images)))
