"""ONNX models, run by onnxruntime on the CPU."""

import hashlib
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError, first_line
from shortcut_core.models.loaders.runner import Runner, image_runner

_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
_FATAL_ONLY = 4


def open_onnx(path: Path) -> Runner:
    """No library of custom operators is registered, so only onnxruntime's own can run."""
    if importlib.util.find_spec("onnxruntime") is None:
        raise UserError("ONNX models need the onnx extra. Install it: pip install onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # Spinning threads would take the cores from the work between two calls.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(
            path, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
        inputs = [(found.name, found.type, found.shape) for found in session.get_inputs()]
        names = [found.name for found in session.get_outputs() if found.type.startswith("tensor")]
    except Exception as error:  # onnxruntime's errors share no base class.
        raise UserError(
            f"{path} cannot be loaded as ONNX: {first_line(error)}\n"
            "Export it again, and keep any .data file beside it."
        ) from None
    if len(inputs) != 1 or inputs[0][1] not in _DTYPES:
        takes = ", ".join(f"{name} {kind}" for name, kind, _ in inputs)
        raise UserError(f"{path} takes {takes}. It must take only images, as floats or uint8.")
    [(name, kind, sizes)] = inputs

    def call(images: np.ndarray) -> dict[str, Any]:
        return dict(zip(names, session.run(names, {name: images}), strict=True))

    shape = [size if isinstance(size, int) and size > 0 else None for size in sizes]
    with path.open("rb") as file:
        identity = hashlib.file_digest(file, "sha256").hexdigest()
    return image_runner(call, shape or None, np.dtype(_DTYPES[kind]), identity)
