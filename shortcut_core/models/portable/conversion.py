"""Converts a Keras classifier to the bytes of a TFLite or ONNX file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from shortcut_core.base.errors import UserError, first_line
from shortcut_core.base.progress import silenced
from shortcut_core.base.rows import Rows
from shortcut_core.data.images.deep_grey import GreyRanges
from shortcut_core.models.crops import Crop
from shortcut_core.models.portable.metadata import Metadata
from shortcut_core.models.portable.runtimes import FORMATS, require_packages
from shortcut_core.models.threshold import Threshold

if TYPE_CHECKING:
    import keras

CALIBRATION_IMAGES = 128  # How many training images to give `convert`.
_PACKAGES = {"tflite": ("ai_edge_litert",), "onnx": ("onnx", "onnxruntime", "tf2onnx")}


def require_converter(format: str) -> None:
    """Stops unless `format` is known, and the packages that write and run it are installed."""
    if format not in FORMATS:
        raise UserError(f"There is no format {format!r}. Give {' or '.join(FORMATS)}.")
    require_packages(format, *_PACKAGES[format])


def convert(
    model: "keras.Model",
    classes: Sequence[str],
    threshold: Threshold | None = None,
    *,
    format: str,
    int8: bool = False,
    calibration: Rows | None = None,
    crop: Crop | None = None,
    grey_ranges: GreyRanges | None = None,
) -> bytes:
    """A file that takes uint8 images, and gives probabilities and the decided class's index.

    Args:
      model: Takes images in [0, 1], of one shape, and gives logits.
      classes: The names of its outputs, in order.
      threshold: Applied inside the file. Without one, the likeliest class is decided.
      format: tflite or onnx.
      int8: Whether to store the large kernels in 8 bits. Arithmetic stays in float32.
      calibration: uint8 training images of the model's shape, which `int8` needs.
      crop: The centre crop of the training images, if any, to record in the file.
      grey_ranges: How the training files were brought to 8 bits, to record in the file.
    """
    require_converter(format)
    if int8 and (calibration is None or not calibration.shape[0]):
        raise ValueError("int8 needs calibration images.")
    from shortcut_core.models.portable.graph import frozen_graph

    metadata = Metadata(tuple(classes), threshold, crop, dict(grey_ranges or {}))
    try:
        with silenced():
            if format == "tflite":
                from shortcut_core.models.portable.to_tflite import tflite_bytes as write
            else:
                from shortcut_core.models.portable.to_onnx import onnx_bytes as write
            return write(frozen_graph(model, metadata), metadata, calibration if int8 else None)
    except Exception as error:  # The converters' errors share no base class.
        [other] = set(FORMATS) - {format}
        raise UserError(
            f"The model cannot be converted to {format}: {first_line(error)}\n"
            f"Try --format={other}, or replace that operation in the model."
        ) from error
