"""The `predict` verb: labels for image files, from a model of any form."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.base.rows import slices
from shortcut_core.config.data import DataConfig
from shortcut_core.config.fields import Config, setting
from shortcut_core.config.model import UserModelConfig
from shortcut_core.config.runtime import RuntimeConfig
from shortcut_core.config.settings import BACKBONE_IMAGE_SIZE
from shortcut_core.data.images.decoding import Survey, common_size, survey
from shortcut_core.data.images.deep_grey import GreyRanges, describe_ranges, grey_ranges
from shortcut_core.data.images.reading import BrokenImage, quiet_decoders, read_image
from shortcut_core.data.paths.walking import files_below, may_be_image
from shortcut_core.models.loaders.model_paths import is_export, model_file
from shortcut_core.report.cells import as_text
from shortcut_core.runtime.startup import start_tensorflow

_BATCH = 64


def _as_in(kind: type[Config], name: str) -> Any:
    """A setting that is declared as another configuration's is."""
    [declared] = (found for found in fields(kind) if found.name == name)
    return field(default=declared.default, metadata=declared.metadata)


@dataclass(frozen=True, kw_only=True)
class PredictConfig(UserModelConfig, RuntimeConfig):
    """The settings of `predict`."""

    top: int = setting(1, "For predict: how many of the likeliest classes to give.", low=1)
    image_size: int | None = _as_in(DataConfig, "image_size")
    white_level: float | None = _as_in(DataConfig, "white_level")


@dataclass(frozen=True)
class Prediction:
    """A file's likeliest classes, the likeliest first. One that cannot be read has a `problem`."""

    path: str
    labels: tuple[str, ...] = ()
    probabilities: tuple[float, ...] = ()
    problem: str | None = None


def predict_files(model: Any, paths: Sequence[str], settings: Config) -> Iterator[Prediction]:
    """A prediction for each file, and for each image below each folder.

    `model` is a path, a Keras model or a function of images.
    """
    config = PredictConfig.of(settings)
    path = model_file(model) if isinstance(model, str | Path) else None
    start_tensorflow(config.onednn)
    from shortcut_core.models.loaders.loading import open_without_labels
    from shortcut_core.models.loaders.user_model import load_user_model
    from shortcut_core.runtime.devices import open_devices

    devices = open_devices(config)
    loaded = load_user_model(model, devices)
    paths = [file for given in paths for file in _images_at(given)]
    with quiet_decoders():
        found = survey(paths)
    height, width, channels = loaded.shape
    if not (height and width):
        height, width = common_size(found.sizes, config.image_size, BACKBONE_IMAGE_SIZE)
    shape = (height, width, channels or found.channels)
    ranges = _grey_ranges(path, found, config.white_level)
    predictor = None
    for part in slices(len(paths), _BATCH):
        read = []
        for file in paths[part]:
            try:
                with quiet_decoders():
                    read.append((file, read_image(file, shape, ranges)))
            except BrokenImage as problem:
                yield Prediction(file, problem=str(problem))
        if not read:
            continue
        pixels = np.stack([image for _, image in read])
        if predictor is None:
            predictor = open_without_labels(
                loaded, config.classes, config.input_range, pixels, devices
            )
        for (file, _), row in zip(read, predictor.probabilities(pixels), strict=True):
            top = np.argsort(-row, kind="stable")[: config.top]
            labels = tuple(predictor.classes[output] for output in top)
            yield Prediction(file, labels, tuple(row[top].tolist()))


def _images_at(path: str) -> list[str]:
    if not Path(path).is_dir():
        return [path]
    if images := list(filter(may_be_image, files_below(Path(path)))):
        return images
    say(f"{path} holds no images.")
    return []


def _grey_ranges(model: Path | None, found: Survey, white_level: float | None) -> GreyRanges:
    """Deep grey files are read as in training, where the model still lies in its run folder."""
    ranges = dict(grey_ranges(found.extents, white_level))
    if ranges and white_level is None and model and is_export(model):
        results = model.resolve().parent.parent.with_name("results.json")
        if results.is_file():
            trained = files.read_json(results).get("data", {}).get("grey_ranges", {})
            ranges = {kind: trained.get(kind, own) for kind, own in ranges.items()}
    for note in describe_ranges(found.extents, ranges):
        say(note)
    return ranges


def write_predictions(predictions: Iterator[Prediction], out: TextIO) -> None:
    """Writes a CSV row for each readable image. Any that is not makes it fail, at the end."""
    table, written, failures = csv.writer(out, lineterminator="\n"), 0, 0
    for prediction in predictions:
        if prediction.problem:
            failures += 1
            say(f"Skipped {prediction.path}: {prediction.problem}")
            continue
        if not written:
            table.writerow(_header(len(prediction.labels)))
        row = [as_text(prediction.path)]
        for label, probability in zip(prediction.labels, prediction.probabilities, strict=True):
            row += [as_text(label), f"{probability:.6f}"]
        table.writerow(row)
        written += 1
    if not written:
        table.writerow(_header(1))
    if failures:
        raise UserError(
            f"{failures} of {failures + written} files could not be read. Repair or remove them."
        )


def _header(top: int) -> list[str]:
    header = ["path", "label", "probability"]
    for rank in range(2, top + 1):
        header += [f"label_{rank}", f"probability_{rank}"]
    return header
