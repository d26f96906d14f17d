"""The `predict` verb: labels for image files, from an exported model."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from shortcut_core.config import Config, RuntimeConfig, setting
from shortcut_core.data.images import BrokenImage, quiet_decoders, read_image
from shortcut_core.data.listing import files_below
from shortcut_core.errors import UserError
from shortcut_core.models.model_paths import model_file, stored_classes
from shortcut_core.progress import say
from shortcut_core.report.cells import as_text
from shortcut_core.rows import slices
from shortcut_core.runtime import start_tensorflow


@dataclass(frozen=True, kw_only=True)
class PredictConfig(RuntimeConfig):
    """The settings of `predict`."""

    top: int = setting(1, "For predict: how many of the likeliest classes to give.", low=1)


@dataclass(frozen=True)
class Prediction:
    """A file's likeliest classes, the likeliest first. One that cannot be read has a `problem`."""

    path: str
    labels: tuple[str, ...] = ()
    probabilities: tuple[float, ...] = ()
    problem: str | None = None


def predict_files(model: str, paths: Sequence[str], settings: Config) -> Iterator[Prediction]:
    """A prediction for each file, and for each image below each folder."""
    config, path = PredictConfig.of(settings), model_file(model)
    if (classes := stored_classes(path)) is None:
        raise UserError(f"{model} is not an exported model with labels.json. Give RUN/models/NAME.")
    start_tensorflow(config.onednn)
    from shortcut_core.devices import open_devices
    from shortcut_core.models.adapter import load_model
    from shortcut_core.models.keras_predictor import KerasPredictor

    devices = open_devices(config)
    with devices.strategy.scope():
        predictor = KerasPredictor(load_model(path), classes, devices)
    paths = [file for p in paths for file in (files_below(Path(p)) if Path(p).is_dir() else [p])]
    for part in slices(len(paths), 64):
        read = []
        for file in paths[part]:
            try:
                with quiet_decoders():
                    read.append((file, read_image(Path(file), predictor.image_shape)))
            except BrokenImage as problem:
                yield Prediction(file, problem=str(problem))
        if read:
            rows = predictor.probabilities(np.stack([image for _, image in read]))
            for (file, _), row in zip(read, rows, strict=True):
                top = np.argsort(-row, kind="stable")[: config.top]
                yield Prediction(file, tuple(classes[n] for n in top), tuple(row[top].tolist()))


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
