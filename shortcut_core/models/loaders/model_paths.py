"""Finds the model that --model names, and the class names beside it. Needs no TensorFlow."""

import json
from pathlib import Path

from shortcut_core.base.errors import UserError

EXPORT_PARTS = ("model.keras", "saved_model", "labels.json")
_PORTABLE_NAMES = ("model.tflite", "model.int8.tflite", "model.onnx", "model.int8.onnx")
"""What `shortcut export` may add to a model's folder."""
_PICKLES = (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib", ".bin", ".safetensors")


def model_file(model: str | Path) -> Path:
    """A model's file, or a SavedModel's folder. RUN/models/NAME stands for its model.keras."""
    path = Path(model).expanduser()
    if not path.exists():
        raise UserError(f"--model={model} does not exist. Give a model's file, or RUN/models/NAME.")
    if path.suffix.lower() in _PICKLES and path.is_file():
        raise UserError(
            f"{path} needs its own code to load. Export the model to ONNX, or pass the Python API "
            "a function; see docs/guides/models.md."
        )
    if path.is_file():
        return path.parent if path.name == "saved_model.pb" else path
    if (path / "model.keras").is_file():
        return path / "model.keras"
    if (path / "saved_model.pb").is_file():
        return path
    if (path / "model.onnx").is_file():  # As Optimum writes it.
        return path / "model.onnx"
    found = sorted(str(inner.parent) for inner in path.glob("**/model.keras"))
    found = found or sorted(str(inner.parent) for inner in path.glob("**/saved_model.pb"))
    hint = f"Choose from {', '.join(found[:8])}." if found else "Give RUN/models/NAME."
    raise UserError(f"{path} has no model.keras, model.onnx or saved_model.pb. {hint}")


def keras_file(name: str) -> Path | None:
    """The .keras or .h5 file that a --backbone stands for, or None if it names something else."""
    path = Path(name).expanduser()
    if (path / "model.keras").is_file():
        return path / "model.keras"
    return path if path.suffix.lower() in (".keras", ".h5", ".hdf5") else None


def is_export(path: Path) -> bool:
    """Whether a `model_file` lies in a run's models/NAME, even if that folder is incomplete."""
    if path.name not in (*EXPORT_PARTS, *_PORTABLE_NAMES):
        return False
    is_marked = any(path.with_name(name).is_file() for name in (".source", "grey_ranges.json"))
    return is_marked or all(path.with_name(part).exists() for part in EXPORT_PARTS)


def beside_export(model: object, name: str) -> Path | None:
    """Where the file `name` would lie in --model's folder. None if that cannot be an export."""
    if not isinstance(model, str | Path):
        return None
    path = model_file(model)
    may_be_export = path.name in ("model.keras", "saved_model") or is_export(path)
    return path.absolute().with_name(name) if may_be_export else None


def stored_classes(path: Path) -> list[str] | None:
    """The names in a labels.json, or a numbered labels.txt, in or beside a `model_file`."""
    for name, read in (("labels.json", _json_labels), ("labels.txt", _numbered_labels)):
        for place in (path / name, path.absolute().with_name(name)):
            if place.is_file():
                return read(place)
    return None


def _json_labels(path: Path) -> list[str]:
    """Reads a list, or a map of names to outputs (Keras's class_indices), or outputs to names."""
    try:
        stored = json.loads(path.read_bytes())
        if isinstance(stored, list):
            return [str(name) for name in stored]
        if all(isinstance(value, int) for value in stored.values()):
            names = {output: name for name, output in stored.items()}
        else:
            names = {int(output): name for output, name in stored.items()}
        return [str(names[output]) for output in range(len(stored))]
    except (AttributeError, KeyError, ValueError):
        raise UserError(f"{path} is not a JSON list of class names. Correct it.") from None


def _numbered_labels(path: Path) -> list[str] | None:
    """Lines such as `0 cat`, as Teachable Machine writes them. Any other text gives None."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    rows = [line.strip().split(maxsplit=1) for line in lines if line.strip()]
    if all(len(row) == 2 and row[0] == str(output) for output, row in enumerate(rows)):
        return [name for _, name in rows] or None
    return None
