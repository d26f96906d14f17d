"""Fingerprints a model by what it computes."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from shortcut_core.base import files
from shortcut_core.models.architectures import all_layers

_NAMING_ATTRIBUTES = ("container", "message", "shared_name", "token")
_LARGE_FILE = 50 << 20  # Bytes. It cannot be rewritten within one tick of the file system's clock.


def content_digest(path: Path) -> str:
    """Returns the SHA-256 of a file. A large file is read again only if it has changed."""
    info = path.stat()
    if info.st_size < _LARGE_FILE:
        return files.checksum(path)
    return _remembered_sha256(path.resolve(), (info.st_ino, info.st_mtime_ns, info.st_ctime_ns))


@cache
def _remembered_sha256(path: Path, stamp: tuple[int, ...]) -> str:
    return files.checksum(path)


def fingerprint(model: keras.Model) -> str:
    """Hashes a model's weights, options and graph, but not its names. It needs an input shape."""
    return f"{layers_digest(model)}.{_graph_digest(model)}"


def layers_digest(model: keras.Model) -> str:
    """Hashes the weights and the layers' simple options, such as a dropout rate."""
    weights = hashlib.sha256()
    for variable in model.weights:
        weights.update(variable.numpy().tobytes())

    def options(layer: keras.Layer) -> list[object]:
        config = layer.get_config() if type(layer).__module__.startswith("keras") else {}
        plain = {k: v for k, v in config.items() if isinstance(v, int | float | str | tuple)}
        return [type(layer).__name__, plain | {"name": ""}]

    leaves = [layer for layer in all_layers(model) if not isinstance(layer, keras.Model)]
    return files.digest(weights.hexdigest(), [options(layer) for layer in leaves])


def _graph_digest(model: keras.Model) -> str:
    """Hashes the traced forward pass: its wiring, its constants, and any custom code's ops."""
    forward = tf.function(lambda images: model(images, training=False), autograph=False)
    traced = forward.get_concrete_function(tf.TensorSpec((1, *model.input_shape[1:])))
    graph = traced.graph.as_graph_def()
    inner = sorted(_nodes_digest(function.node_def) for function in graph.library.function)
    captured = [x.numpy().tobytes() for x in traced.captured_inputs if x.dtype.is_numeric]
    constants = hashlib.sha256(b"".join(captured)).hexdigest()
    return files.digest(_nodes_digest(graph.node), inner, constants)


def _nodes_digest(nodes: Sequence[Any]) -> str:
    """Hashes graph nodes by position and not by name, since their names come from the layers."""
    places, content = {node.name: place for place, node in enumerate(nodes)}, hashlib.sha256()
    for node in nodes:
        sources = [name.removeprefix("^").partition(":") for name in node.input]
        content.update(repr([node.op, [(places.get(n), port) for n, _, port in sources]]).encode())
        for key, value in sorted(node.attr.items()):
            is_text = value.tensor.dtype == tf.string.as_datatype_enum
            if not (key.startswith("_") or key in _NAMING_ATTRIBUTES or is_text or value.func.name):
                content.update(key.encode() + value.SerializeToString(deterministic=True))
    return content.hexdigest()
