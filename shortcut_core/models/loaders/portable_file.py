"""The TFLite and ONNX files that `shortcut export` writes. Needs no TensorFlow."""

import hashlib
import importlib.util
from pathlib import Path

import numpy as np

from shortcut_core.base.errors import UserError, first_line
from shortcut_core.models.loaders.runner import Runner
from shortcut_core.models.portable import runtimes
from shortcut_core.models.portable.metadata import KEY, Metadata


def carried_metadata(model: object) -> Metadata | None:
    """The classes, threshold and preprocessing in such a file. None for any other --model."""
    if not isinstance(model, str | Path) or not (path := Path(model).expanduser()).is_file():
        return None
    try:
        if path.suffix.lower() == ".tflite":
            return runtimes.tflite_metadata(path)
        text = _onnx_metadata(path).get(KEY) if path.suffix.lower() == ".onnx" else None
        return None if text is None else Metadata.from_json(text)
    except ValueError as error:
        raise _unreadable(path, error) from None


def open_portable(path: Path) -> Runner:
    """Loads a file that has `carried_metadata`."""
    try:
        file = runtimes.load(content := path.read_bytes())
        height, width, channels = file.image_shape
    except UserError:
        raise
    except Exception as error:  # The runtimes' errors share no base class.
        raise _unreadable(path, error) from None
    identity = hashlib.sha256(content).hexdigest()
    return Runner(file.run, (height, width, channels), np.dtype(np.uint8), identity)


def _onnx_metadata(path: Path) -> dict[str, str]:
    """Empty if the file cannot be parsed, in which case `open_onnx` says why."""
    if not importlib.util.find_spec("onnx"):
        return {}
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError:
        return {}
    return {entry.key: entry.value for entry in model.metadata_props}


def _unreadable(path: Path, error: Exception) -> UserError:
    return UserError(
        f"{path} cannot be loaded: {first_line(error).rstrip('.')}.\n"
        "Export it again with `shortcut export`, or give the model that it was made from."
    )
