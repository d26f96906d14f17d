"""Finds the model that --model names, and the class names beside it. Needs no TensorFlow."""

from pathlib import Path

from shortcut_core import files
from shortcut_core.errors import UserError

_PICKLES = (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib", ".bin", ".safetensors")


def model_file(model: str | Path) -> Path:
    """A model's file, or a SavedModel's folder. RUN/models/NAME stands for its model.keras."""
    path = Path(model).expanduser()
    if not path.exists():
        raise UserError(f"--model={model} does not exist. Give a model's file, or RUN/models/NAME.")
    if path.suffix.lower() in _PICKLES and path.is_file():
        raise UserError(
            f"{path} needs its own code to load. Export the model to ONNX, or pass the Python API "
            "a function; see docs/models.md."
        )
    if path.is_file():
        return path.parent if path.name == "saved_model.pb" else path
    if (path / "model.keras").is_file():
        return path / "model.keras"
    if (path / "saved_model.pb").is_file():
        return path
    found = sorted(str(inner.parent) for inner in path.glob("**/model.keras"))
    found = found or sorted(str(inner.parent) for inner in path.glob("**/saved_model.pb"))
    hint = f"Choose from {', '.join(found[:8])}." if found else "Give RUN/models/NAME."
    raise UserError(f"{path} has no model.keras or saved_model.pb. {hint}")


def is_export(path: Path) -> bool:
    """Whether a `model_file` is one of a run's exports, whose input and classes are known."""
    parts = ("model.keras", "saved_model", "labels.json")
    return path.name in parts and all(path.with_name(part).exists() for part in parts)


def stored_classes(path: Path) -> list[str] | None:
    """The names in a labels.json in or beside a `model_file`.

    It holds a list, or maps names to outputs (Keras's class_indices), or outputs to names.
    """
    places = (path / "labels.json", path.absolute().with_name("labels.json"))
    if (labels := next((place for place in places if place.is_file()), None)) is None:
        return None
    try:
        stored = files.read_json(labels)
        if isinstance(stored, list):
            return [str(name) for name in stored]
        if all(isinstance(value, int) for value in stored.values()):
            names = {output: name for name, output in stored.items()}
        else:
            names = {int(output): name for output, name in stored.items()}
        return [str(names[output]) for output in range(len(stored))]
    except (AttributeError, KeyError, ValueError):
        raise UserError(f"{labels} is not a JSON list of class names. Correct it.") from None
