"""Names a model after what it computes."""

import hashlib
from pathlib import Path

import keras

from shortcut_core.base import files
from shortcut_core.models.architectures import all_layers


def content_digest(path: Path) -> str:
    """The SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(model: keras.Model) -> str:
    """Covers a model's layers, their plain options and its weights, but not its layers' names."""
    weights = hashlib.sha256()
    for variable in model.weights:
        weights.update(variable.numpy().tobytes())

    def options(layer: keras.Layer) -> list[object]:
        config = layer.get_config() if type(layer).__module__.startswith("keras") else {}
        plain = {k: v for k, v in config.items() if isinstance(v, int | float | str | tuple)}
        return [type(layer).__name__, plain | {"name": ""}]

    leaves = [layer for layer in all_layers(model) if not isinstance(layer, keras.Model)]
    return files.digest(weights.hexdigest(), [options(layer) for layer in leaves])
