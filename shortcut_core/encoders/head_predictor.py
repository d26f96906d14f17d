"""A classifier that is a trained head over a frozen backbone."""

from collections.abc import Sequence

import keras
import numpy as np

from shortcut_core.base.rows import Rows, subsets
from shortcut_core.encoders.features import Encoder
from shortcut_core.models.keras_predictor import KerasPredictor, on_backbone

_IMAGES_AT_ONCE = 10_000  # Their features are in memory together.


class HeadPredictor(KerasPredictor):
    """A head on a frozen backbone. It predicts from cached features where there are any."""

    def __init__(self, head: keras.Model, encoder: Encoder, classes: Sequence[str]) -> None:
        devices = encoder.devices
        with devices.strategy.scope():
            super().__init__(on_backbone(encoder.models().pooled, head), classes, devices)
        self.head, self.encoder = head, encoder

    def logits(self, images: Rows) -> np.ndarray:
        parts = subsets(images, _IMAGES_AT_ONCE)
        return np.concatenate([self.logits_of(self.features(part)) for part in parts])

    def features(self, images: Rows) -> np.ndarray:
        return self.encoder.pooled(images)
