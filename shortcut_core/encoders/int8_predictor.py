"""Runs an exported model's frozen backbone in int8, and in float32 where that could matter.

A run that used int8 puts the quantised backbone beside model.keras, with a measure of how far its
logits differ from float32's. An image whose label an error of that size could change is run again
in float32. So the labels are those of the run's report and of the SavedModel, at the speed of int8.
"""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.rows import Rows, slices, subset
from shortcut_core.config.runtime import RuntimeConfig
from shortcut_core.encoders.forward import int8_forward
from shortcut_core.models.identity import content_digest
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.models.loaders.model_paths import beside_export
from shortcut_core.models.predictor import Predictor
from shortcut_core.models.threshold import Threshold, decide

BACKBONE_FILE, RECORD_FILE = "backbone.int8.npz", "int8.json"
_BATCH = 64
_DEVIATIONS = 4.0  # Of the error in a difference of two logits.


def write_int8_form(
    folder: Path, backbone: Path, int8_logits: np.ndarray, float_logits: np.ndarray
) -> None:
    """Adds the file `backbone` to a model's folder. The logits are of the same images."""
    deviation = np.sqrt(2 * np.mean(np.var(int8_logits - float_logits, axis=1, ddof=1)))
    shutil.copyfile(backbone, folder / BACKBONE_FILE)
    digests = {name: content_digest(folder / name) for name in ("model.keras", BACKBONE_FILE)}
    record = {"margin": _DEVIATIONS * float(deviation), "sha256": digests}
    files.write_json(folder / RECORD_FILE, record)


class Int8Predictor(Predictor):
    """An exported head on its int8 backbone. `exact` is the same model in float32."""

    def __init__(
        self, exact: KerasPredictor, backbone: Path, margin: float, threshold: Threshold | None
    ) -> None:
        super().__init__(exact.classes, exact.image_shape)
        self._exact, self._margin, self._threshold = exact, margin, threshold
        self._backbone = int8_forward(backbone, exact.devices)

    def features(self, images: Rows) -> np.ndarray:
        parts = (images[part] for part in slices(images.shape[0], _BATCH))
        return np.concatenate([self._backbone({"images": part})["pooled"] for part in parts])

    def logits(self, images: Rows) -> np.ndarray:
        return self.features_and_logits(images)[1]

    def features_and_logits(self, images: Rows) -> tuple[np.ndarray, np.ndarray]:
        features = self.features(images)
        logits = self._exact.logits_of(features)
        if len(close := np.flatnonzero(self._are_close_calls(logits))):
            logits[close] = self._exact.logits(subset(images, close))
        return features, logits

    def _are_close_calls(self, logits: np.ndarray) -> np.ndarray:
        """Whether moving a logit by the margin would change each image's label."""

        def labels(changes: np.ndarray | float) -> np.ndarray:
            return decide(softmax(logits + changes, 1), self.classes, self._threshold)

        given, outputs = labels(0), np.arange(len(self.classes))
        is_close = labels(-self._margin * (outputs == given[:, None])) != given
        if self._threshold:
            is_recalled = outputs == self.classes.index(self._threshold.label)
            is_close |= labels(self._margin * is_recalled) != given
        return is_close


def in_int8_if_exported_so(
    predictor: Predictor, source: Any, threshold: Threshold | None, config: RuntimeConfig
) -> Predictor:
    """The Int8Predictor of the model at `source` if one applies, or else `predictor`."""
    path = beside_export(source, RECORD_FILE)
    if not (path and path.is_file() and isinstance(predictor, KerasPredictor)):
        return predictor
    if config.encoder_precision == "float32" or "CPU" not in predictor.devices.names[0]:
        return predictor
    try:
        record = files.read_json(path)
        margin, digests = float(record["margin"]), dict(record["sha256"])
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{path} is damaged. Copy it again from the run, or delete it.") from None
    # If the user has replaced model.keras, or left the backbone behind, the record does not hold.
    for part in map(path.with_name, ("model.keras", BACKBONE_FILE)):
        if not part.is_file() or content_digest(part) != digests.get(part.name):
            return predictor
    return Int8Predictor(predictor, path.with_name(BACKBONE_FILE), margin, threshold)
