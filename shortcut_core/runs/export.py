"""Exports trained models: .keras, a SavedModel for TensorFlow alone, and what both need."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.base import files
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.images.deep_grey import GreyRanges
from shortcut_core.data.splits.carving import sample
from shortcut_core.models import familiarity
from shortcut_core.models.familiarity import Familiar
from shortcut_core.models.predictor import Predictor
from shortcut_core.runs import serving
from shortcut_core.runs.model_ranges import write_grey_ranges
from shortcut_core.runtime.stages import Workspace

Endpoint = tuple[Callable[..., Any], list[tf.TensorSpec]]
_SOURCE = ".source"
_FAMILIAR_IMAGES = 2000


def write_saved_model(folder: Path, model: keras.Model, endpoints: Mapping[str, Endpoint]) -> None:
    """Writes a SavedModel with a signature for each function and its inputs."""
    # keras.export.ExportArchive would trace the model twice, which takes a backbone many seconds.
    kinds = ("variables", "trainable_variables", "non_trainable_variables")
    root = tf.train.Checkpoint(**{k: [v.value for v in getattr(model, k)] for k in kinds})
    signatures = {}
    for name, (function, inputs) in endpoints.items():
        setattr(root, name, tf.function(function, input_signature=inputs, autograph=False))
        signatures[name] = getattr(root, name)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    # TensorFlow's own scratch names are long enough to pass Windows' limit in a run folder.
    with tempfile.TemporaryDirectory() as short:
        tf.saved_model.save(root, str(written := Path(short) / "m"), signatures, options)
        shutil.move(written, folder)


def export_once(
    workspace: Workspace, folder: Path, key: str, write: Callable[[Path], None]
) -> None:
    """Has `write` make the folder, unless it holds the export of the model that `key` names."""
    source = folder / _SOURCE
    if not workspace.devices.is_chief or (source.is_file() and source.read_bytes() == key.encode()):
        return
    with files.atomic_write(folder) as scratch, workspace.devices.stopwatch.timed("export"):
        write(scratch)
        (scratch / _SOURCE).write_bytes(key.encode())


def export_classifier(
    workspace: Workspace,
    name: str,
    key: str,
    build: Callable[[], keras.Model],
    dataset: Dataset,
    predictor: Predictor | None = None,
) -> None:
    """Writes models/NAME. `build` gives the trained model outside any strategy.

    Given the model's `predictor`, it adds a record of what the training images were like.
    """
    folder, ranges = workspace.folder / "models" / name, dataset.grey_ranges
    # Every worker takes part in a pass over images, though only the chief writes.
    familiar = predictor and _familiar(predictor, dataset)

    def write(path: Path) -> None:
        write_classifier(path, build(), dataset.classes, ranges)
        if familiar:
            familiar.save(path / familiarity.FILE)

    export_once(workspace, folder, files.digest(key, dict(ranges)) if ranges else key, write)


def _familiar(predictor: Predictor, dataset: Dataset) -> Familiar | None:
    train, validation = (
        sample(dataset.splits[name], _FAMILIAR_IMAGES, "familiar").images
        for name in ("train", "validation")
    )
    features, held_out = predictor.features(train), predictor.features(validation)
    if features is None or held_out is None or not np.isfinite(features).all():
        return None
    return Familiar.fit(features, train, held_out)


def write_classifier(
    folder: Path, model: keras.Model, classes: Sequence[str], grey_ranges: GreyRanges | None = None
) -> None:
    """Fills a new folder with a model of images in [0, 1], in each of its forms.

    `grey_ranges` is `Dataset.grey_ranges` of the images that it was trained on.
    """
    ranges = grey_ranges or {}
    shape = model.input_shape[1:]
    fitted = [tf.TensorSpec(model.input_shape, tf.uint8, name="images")]

    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = model(tf.cast(images, tf.float32) / 255, training=False)
        each = tf.nn.softmax(tf.cast(logits, tf.float32))
        if logits.shape.rank == 2:
            return {"probabilities": each}
        return {"probabilities": tf.reduce_mean(each, 1), "member_probabilities": each}

    # The signatures share one graph of the model, which is traced and stored once.
    shared = tf.function(serve, autograph=False).get_concrete_function(*fitted)

    def any_size(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return shared(serving.fit_images(images, shape))

    def from_bytes(contents: tf.Tensor) -> dict[str, tf.Tensor]:
        return shared(serving.read_images(contents, shape, ranges.get("16-bit")))

    endpoints = {
        "serving_default": (lambda images: shared(images), fitted),
        "any_size": (any_size, [tf.TensorSpec([None] * 4, tf.uint8, name="images")]),
        "from_bytes": (from_bytes, [tf.TensorSpec([None], tf.string, name="contents")]),
    }
    folder.mkdir()
    model.save(folder / "model.keras")
    write_saved_model(folder / "saved_model", model, endpoints)
    files.write_json(folder / "labels.json", list(classes))
    write_grey_ranges(folder, ranges)
