"""The `predict` verb: labels for image files, from an exported model."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from shortcut_core import files
from shortcut_core.data.images import BrokenImage, quiet_decoders, read_image
from shortcut_core.data.listing import files_below
from shortcut_core.errors import UserError
from shortcut_core.progress import say
from shortcut_core.rows import slices
from shortcut_core.runtime import start_tensorflow
from shortcut_core.settings import Settings


def as_text(cell: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    formula = re.match(r"\s*[=+\-@].", cell, re.DOTALL) and not re.fullmatch(r"[+-][\d.]+", cell)
    return f"'{cell}" if formula else cell


def model_file(model: str) -> Path:
    path = Path(model).expanduser()
    if not path.is_dir():
        return path
    if not (path / "model.keras").is_file():
        found = sorted(str(inner.parent) for inner in path.glob("**/model.keras"))[:8]
        hint = f"Choose from {', '.join(found)}." if found else "Give RUN/models/NAME."
        raise UserError(f"{path} has no model.keras. {hint}")
    return path / "model.keras"


def stored_classes(path: Path) -> list[str] | None:
    """The class names that lie beside a model file."""
    labels = path.with_name("labels.json")
    if not labels.is_file():
        return None
    try:
        return [str(name) for name in files.read_json(labels)]
    except (TypeError, ValueError):
        raise UserError(f"{labels} is not a JSON list of class names. Correct it.") from None


def write_predictions(model: str, paths: Sequence[str], settings: Settings, out: TextIO) -> None:
    """Writes a CSV row for each readable image. Any that is not makes it fail, at the end."""
    path = model_file(model)
    if (classes := stored_classes(path)) is None:
        raise UserError(f"{model} is not an exported model with labels.json. Give RUN/models/NAME.")
    start_tensorflow(settings.onednn)
    from shortcut_core.models.adapter import load_model
    from shortcut_core.runs.export import probabilities

    network = load_model(path)
    paths = [file for p in paths for file in (files_below(Path(p)) if Path(p).is_dir() else [p])]
    table = csv.writer(out, lineterminator="\n")
    table.writerow(["path", "label", "probability"])
    failures = 0
    for part in slices(len(paths), 64):
        read = []
        for file in paths[part]:
            try:
                with quiet_decoders():
                    read.append((file, read_image(Path(file), network.input_shape[1:])))
            except BrokenImage as problem:
                failures += 1
                say(f"Skipped {file}: {problem}")
        if read:
            images = np.stack([image for _, image in read]) / np.float32(255)
            rows = probabilities(network(images, training=False))["probabilities"].numpy()
            for (file, _), row in zip(read, rows, strict=True):
                table.writerow([as_text(file), as_text(classes[row.argmax()]), f"{row.max():.6f}"])
    if failures:
        raise UserError(
            f"{failures} of {len(paths)} files could not be read. Repair or remove them."
        )
