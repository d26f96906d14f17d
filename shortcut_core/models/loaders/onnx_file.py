"""ONNX models, run by onnxruntime on the CPU."""

import ast
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base import files
from shortcut_core.base.errors import UserError, first_line
from shortcut_core.models.crops import Crop
from shortcut_core.models.identity import content_digest
from shortcut_core.models.input_ranges import Scaling
from shortcut_core.models.loaders.descriptions import Description, class_names, image_size
from shortcut_core.models.loaders.runner import Runner, image_runner
from shortcut_core.models.portable.runtimes import onnx_session

_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
_LONGEST_METADATA = 2_000_000  # Characters. ImageNet-21k's names take about a quarter of them.


def open_onnx(path: Path) -> tuple[Runner, Description]:
    """The model, and the preprocessing and class names that its metadata states."""
    if not (importlib.util.find_spec("onnxruntime") and importlib.util.find_spec("onnx")):
        raise UserError("ONNX models need the onnx extra. Install it: pip install onnx onnxruntime")
    import onnx

    from shortcut_core.models.loaders import onnx_graph

    try:
        session = onnx_session(path)
        inputs = [(found.name, found.type, found.shape) for found in session.get_inputs()]
        names = [found.name for found in session.get_outputs() if found.type.startswith("tensor")]
        metadata = session.get_modelmeta().custom_metadata_map
        model = onnx.load(path, "protobuf", load_external_data=False)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise UserError(
            f"{path} cannot be loaded as ONNX: {first_line(error)}\n"
            "Export it again, and keep any .data file beside it."
        ) from None
    if len(inputs) != 1 or inputs[0][1] not in _DTYPES:
        takes = ", ".join(f"{name} {kind}" for name, kind, _ in inputs)
        raise UserError(f"{path} takes {takes}. It must take only images, as floats or uint8.")
    [(name, kind, axes)] = inputs
    front = onnx_graph.front_model(model, name)

    def call(images: np.ndarray) -> dict[str, Any]:
        return dict(zip(names, session.run(names, {name: images}), strict=True))

    def call_front(images: np.ndarray) -> Any:
        if front is None:
            raise ValueError("the graph has no weighted node")
        return onnx_session(front.SerializeToString()).run(None, {name: images})[0]

    axes = axes or [None] * 4
    shape = [size if isinstance(size, int) and size > 0 else None for size in axes]
    channels_first = False
    if len(shape) == 4 and not {shape[1], shape[3]} & {1, 3}:
        channels_first, channels = onnx_graph.open_layout(model.graph, name, axes)
        position = 1 if channels_first else 3
        shape[position] = shape[position] or channels
    others = [path.parent / file for file in sorted(set(onnx_graph.external_files(model)))]
    digests = [content_digest(file) for file in (path, *others) if file.is_file()]
    identity = files.digest(digests) if others else digests[0]
    dtype = np.dtype(_DTYPES[kind])
    runner = image_runner(call, call_front, shape, dtype, identity, channels_first)
    return runner, _described(path, metadata)


def _described(path: Path, metadata: Mapping[str, str]) -> Description:
    """Ultralytics writes `names` and `imgsz` as Python literals.

    Its classifiers take [0, 1], and the largest square in the middle of an image.
    """
    is_ultralytics = metadata.get("author") == "Ultralytics"
    if is_ultralytics and metadata.get("task", "classify") != "classify":
        raise UserError(f"{path} is a model for the task {metadata['task']!r}. Give a classifier.")
    try:
        names, size = (_literal(metadata.get(key, "None")) for key in ("names", "imgsz"))
        return Description(
            scaling=Scaling(1.0, 0.0) if is_ultralytics else None,
            size=image_size(size) if size else None,
            classes=class_names(names) if names else None,
            crop=Crop() if is_ultralytics else None,
        )
    except (KeyError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        raise UserError(
            f"The `names` or `imgsz` in the metadata of {path} cannot be read. Write them as "
            "{0: 'cat', 1: 'dog'} and [224, 224], or leave them out."
        ) from None


def _literal(text: str) -> Any:
    if len(text) > _LONGEST_METADATA:
        raise ValueError("it is too long")
    return ast.literal_eval(text)
