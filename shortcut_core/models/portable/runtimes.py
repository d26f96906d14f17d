"""Opens a TFLite or ONNX file of ours in its runtime, on the CPU. Needs no TensorFlow."""

import importlib.util
import io
import threading
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import silenced
from shortcut_core.base.resources import usable_cores
from shortcut_core.models.portable.metadata import CLASS_INDEX, INPUT, KEY, PROBABILITIES, Metadata

FORMATS = ("tflite", "onnx")
_FATAL_ONLY = 4


@dataclass(frozen=True)
class LoadedFile:
    """`run` takes uint8 images [N, *image_shape], and gives both outputs by name."""

    run: Callable[[np.ndarray], Mapping[str, np.ndarray]]
    image_shape: tuple[int, ...]
    metadata: Metadata


def require_packages(format: str, *modules: str) -> None:
    """Stops with the command to run if a module is missing. Each format has an extra."""
    if not all(map(importlib.util.find_spec, modules)):
        raise UserError(
            f"A .{format} file needs the {format} extra. "
            f"In the clone, run: pip install -e '.[{format}]'"
        )


def load(content: bytes, threads: int | None = None) -> LoadedFile:
    """Opens either format. Without `threads`, it uses every core."""
    return (_load_tflite if content[4:8] == b"TFL3" else _load_onnx)(content, threads)


def tflite_metadata(file: Any) -> Metadata:
    """Reads a TFLite file, given as a path or a file object, without loading the model."""
    try:
        with zipfile.ZipFile(file) as archive:
            return Metadata.from_json(archive.read(KEY))
    except (KeyError, zipfile.BadZipFile):
        raise ValueError("it is damaged, or was not written by `shortcut export`") from None


def onnx_session(model: Any, threads: int | None = None) -> Any:
    """Takes a path or bytes. No library of custom operators is registered, so none can run."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads or 0
    # Spinning threads would take the cores from the work between two calls.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


def _load_tflite(content: bytes, threads: int | None) -> LoadedFile:
    require_packages("tflite", "ai_edge_litert")
    from ai_edge_litert.interpreter import Interpreter

    metadata, lock = tflite_metadata(io.BytesIO(content)), threading.Lock()
    with silenced():
        interpreter = Interpreter(model_content=content, num_threads=threads or usable_cores())
        interpreter.allocate_tensors()
    [given] = interpreter.get_input_details()
    outputs = {output["name"]: output["index"] for output in interpreter.get_output_details()}

    def run_one(image: np.ndarray) -> dict[str, np.ndarray]:
        with lock:  # An interpreter holds one image at a time.
            interpreter.set_tensor(given["index"], image[None])
            interpreter.invoke()
            return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    def run(images: np.ndarray) -> dict[str, np.ndarray]:
        answers = [run_one(image) for image in images]
        return {name: np.concatenate([answer[name] for answer in answers]) for name in outputs}

    return LoadedFile(run, tuple(given["shape"][1:].tolist()), metadata)


def _load_onnx(content: bytes, threads: int | None) -> LoadedFile:
    require_packages("onnx", "onnxruntime")
    session, names = onnx_session(content, threads), [PROBABILITIES, CLASS_INDEX]

    def run(images: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(names, session.run(names, {INPUT: images}), strict=True))

    metadata = Metadata.from_json(session.get_modelmeta().custom_metadata_map[KEY])
    return LoadedFile(run, tuple(session.get_inputs()[0].shape[1:]), metadata)
