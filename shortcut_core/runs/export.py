"""Writes models/NAME: a .keras file, a SavedModel that needs only TensorFlow, and their records."""

import dataclasses
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.base.resources import release_memory
from shortcut_core.base.rows import Rows
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.images.deep_grey import GreyRanges
from shortcut_core.encoders.features import Encoder
from shortcut_core.models import crops, familiarity
from shortcut_core.models.crops import Crop, CroppedDataset
from shortcut_core.models.identity import content_digest
from shortcut_core.monitoring.record import TrainingRecord
from shortcut_core.runs import serving, shared_files
from shortcut_core.runs.model_ranges import write_grey_ranges
from shortcut_core.runtime.stages import Workspace

Endpoint = tuple[Callable[..., Any], list[tf.TensorSpec]]
Form = Callable[[keras.Model], keras.Model]
"""Given a model from images in [0, 1] to logits, makes one with another input or output."""
_SOURCE, _CHECKSUMS = ".source", ".checksums"
_CHECKED_IMAGES = 8
_PROBABILITY_TOLERANCE = 0.01


class _FrozenWeightsApart(tf.train.experimental.ShardingCallback):
    """Gives the frozen weights a file of their own, which models on one backbone can then share."""

    description = "Frozen weights, and everything else."

    def __init__(self, model: keras.Model) -> None:
        self._frozen = {id(variable.value) for variable in model.non_trainable_weights}

    def __call__(self, tensors: Sequence[Any]) -> list[dict[str, Any]]:
        frozen: dict[str, Any] = {}
        others: dict[str, Any] = {}
        for one in tensors:
            shard = frozen if id(one.trackable) in self._frozen else others
            shard.setdefault(one.checkpoint_key, {})[one.slice_spec] = one.tensor
        return [shard for shard in (frozen, others) if shard]


def write_saved_model(folder: Path, model: keras.Model, endpoints: Mapping[str, Endpoint]) -> None:
    """Writes a SavedModel with a signature for each function and its inputs."""
    # keras.export.ExportArchive would trace the model twice, which takes a backbone many seconds.
    kinds = ("variables", "trainable_variables", "non_trainable_variables")
    root = tf.train.Checkpoint(**{k: [v.value for v in getattr(model, k)] for k in kinds})
    signatures = {}
    for name, (function, inputs) in endpoints.items():
        setattr(root, name, tf.function(function, input_signature=inputs, autograph=False))
        signatures[name] = getattr(root, name)
    options = tf.saved_model.SaveOptions(
        experimental_custom_gradients=False,
        experimental_sharding_callback=_FrozenWeightsApart(model),
    )
    # TensorFlow's own scratch names are long enough to pass Windows' limit in a run folder.
    with tempfile.TemporaryDirectory() as short:
        tf.saved_model.save(root, str(written := Path(short) / "m"), signatures, options)
        shutil.move(written, folder)


def export_once(
    workspace: Workspace, folder: Path, key: str, write: Callable[[Path], None]
) -> None:
    """Calls `write` to make the folder, unless it holds an intact export with the same `key`."""
    source = folder / _SOURCE
    if not workspace.devices.is_chief:
        return
    if source.is_file() and source.read_bytes() == key.encode():
        if _is_intact(folder):
            return
        say(f"{folder} cannot be shown to be whole by its checksums, and is being made again.")
    with files.atomic_write(folder) as scratch, workspace.devices.stopwatch.timed("export"):
        write(scratch)
        checksums = shared_files.checksums_of(scratch)
        shared_files.link_to_siblings(scratch, checksums)
        files.write_json(scratch / _CHECKSUMS, checksums)
        (scratch / _SOURCE).write_bytes(key.encode())


def _is_intact(folder: Path) -> bool:
    try:
        checksums = files.read_json(folder / _CHECKSUMS)
        return all(content_digest(folder / name) == value for name, value in checksums.items())
    except (AttributeError, OSError, ValueError):
        return False


def export_classifier(
    workspace: Workspace,
    name: str,
    key: str,
    build: Callable[[], keras.Model],
    dataset: Dataset,
    record: TrainingRecord | None = None,
    reported: np.ndarray | None = None,
    other_forms: Mapping[str, Form] | None = None,
    add_files: Callable[[Path], None] | None = None,
    encoder: Encoder | None = None,
) -> None:
    """Writes models/NAME.

    Args:
      workspace: The run's folder and devices.
      name: The NAME in models/NAME.
      key: Changes when the model does.
      build: Gives the trained model outside any strategy.
      dataset: The data that the model was trained on.
      record: Of the training images, for `evaluate` and `predict --mark_unfamiliar`.
      reported: The run's probabilities for the validation images, which the export must give too.
      other_forms: More Keras files to make of the model, by their file names.
      add_files: Is given the folder last, to write further files into it.
      encoder: The run's frozen backbone. A head on it that this run or one beside it has already
        exported is copied from there.
    """
    folder, ranges = workspace.folder / "models" / name, dataset.grey_ranges
    crop = dataset.crop if isinstance(dataset, CroppedDataset) else None

    def write(path: Path) -> None:
        model, runs = build(), workspace.folder.resolve().parent
        network = shared_files.network_key(model, encoder, dict(ranges), repr(crop))
        path.mkdir()
        release_memory()
        if not (network and shared_files.copy_network(runs, network, path)):
            serve = _write_network(path, model, ranges, crop)
            if reported is not None:
                _check_answers(folder, serve, dataset.splits["validation"].images, reported)
        if network:
            shared_files.record_network(path, network)
        _write_descriptions(path, dataset.classes, ranges, crop)
        for file, form in (other_forms or {}).items():
            form(model).save(path / file)
        if record:
            record.save(path / familiarity.FILE)
        if add_files:
            add_files(path)

    export_once(workspace, folder, files.digest(key, dict(ranges)) if ranges else key, write)


def _check_answers(
    folder: Path, serve: Callable[[tf.Tensor], Any], images: Rows, reported: np.ndarray
) -> None:
    """Tries the export on the images that the run was least sure of, where a difference shows."""
    some = np.sort(np.argsort(reported.max(1), kind="stable")[:_CHECKED_IMAGES])
    served = serve(tf.constant(images[some]))["probabilities"].numpy()
    if (difference := np.abs(served - reported[some]).max()) > _PROBABILITY_TOLERANCE:
        raise UserError(
            f"{folder} was not written: its probabilities differ from the run's by up to "
            f"{difference:.2f}, so the report would not hold for it.\nCheck that an image's output "
            "does not depend on its batch, and that a custom method exports the model it scores."
        )


def write_classifier(
    folder: Path,
    model: keras.Model,
    classes: Sequence[str],
    grey_ranges: GreyRanges | None = None,
    crop: Crop | None = None,
) -> None:
    """Fills a new folder with a model of images in [0, 1], in each of its forms.

    `grey_ranges` and `crop` are those of the images that it was trained on.
    """
    folder.mkdir()
    _write_network(folder, model, grey_ranges or {}, crop)
    _write_descriptions(folder, classes, grey_ranges or {}, crop)


def _write_network(
    folder: Path, model: keras.Model, ranges: GreyRanges, crop: Crop | None
) -> Callable[[tf.Tensor], Any]:
    """Writes model.keras and saved_model. Returns the function behind serving_default."""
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
        return shared(serving.fit_images(images, shape, crop))

    def from_bytes(contents: tf.Tensor) -> dict[str, tf.Tensor]:
        return shared(serving.read_images(contents, shape, ranges.get("16-bit"), crop))

    endpoints = {
        "serving_default": (lambda images: shared(images), fitted),
        "any_size": (any_size, [tf.TensorSpec([None] * 4, tf.uint8, name="images")]),
        "from_bytes": (from_bytes, [tf.TensorSpec([None], tf.string, name="contents")]),
    }
    _write_keras_file(folder / "model.keras", model)
    write_saved_model(folder / "saved_model", model, endpoints)
    return shared


def _write_keras_file(path: Path, model: keras.Model) -> None:
    """As `model.save`, which would first make the whole file in memory."""
    with tempfile.TemporaryDirectory(dir=path.parent) as parts, zipfile.ZipFile(path, "w") as file:
        model.save(parts, zipped=False)
        for part in sorted(one for one in Path(parts).rglob("*") if one.is_file()):
            file.write(part, part.relative_to(parts))


def _write_descriptions(
    folder: Path, classes: Sequence[str], ranges: GreyRanges, crop: Crop | None
) -> None:
    files.write_json(folder / "labels.json", list(classes))
    write_grey_ranges(folder, ranges)
    if crop:
        files.write_json(folder / crops.FILE, dataclasses.asdict(crop))
