"""A classifier that is a trained head over a frozen backbone."""

from collections.abc import Sequence

import keras
import numpy as np

from shortcut_core.base.rows import Rows
from shortcut_core.encoders.features import Encoder
from shortcut_core.models.inference import map_rows
from shortcut_core.models.keras_predictor import KerasPredictor, on_backbone
from shortcut_core.models.logits import class_logits


class HeadPredictor(KerasPredictor):
    """A head on a frozen backbone. It predicts from cached features where there are any."""

    def __init__(self, head: keras.Model, encoder: Encoder, classes: Sequence[str]) -> None:
        devices = encoder.devices
        with devices.strategy.scope():
            super().__init__(on_backbone(encoder.models().pooled, head), classes, devices)
        self.head, self.encoder = head, encoder
        self._head_logits = devices.rowwise(lambda batch: class_logits(head, batch["images"]))

    def logits(self, images: Rows) -> np.ndarray:
        return self.logits_of(self.features(images))

    def logits_of(self, features: np.ndarray) -> np.ndarray:
        """The head's logits for the backbone's features [N, D]."""
        return map_rows(self.devices, self._head_logits, features)

    def features(self, images: Rows) -> np.ndarray:
        return self.encoder.pooled(images)
