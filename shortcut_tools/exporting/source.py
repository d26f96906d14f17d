"""Checks the model that `export` is given, and finds its data and the file to write."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.loading import NAMED
from shortcut_core.models.loaders.model_paths import is_export, keras_file, model_file
from shortcut_core.models.loaders.portable_file import carried_metadata
from shortcut_tools.exporting.settings import ExportSettings

NOT_KERAS = (
    "export converts Keras models only. Give RUN/models/NAME, a .keras or .h5 file, or a Keras "
    "model that can be saved."
)
_GIVE_DATA = "Give labelled images with --dataset (in Python, `data`)."


def keras_path(model: str | Path) -> Path:
    """The Keras file that a path stands for."""
    path = model_file(model)
    if keras_file(str(path)) is None or path.is_dir():
        raise UserError(NOT_KERAS)
    return path


def data_settings_of_run(path: Path | None) -> dict[str, Any]:
    """How the run that made the model at `path` read and split its data. Empty without a run."""
    if path is None or not is_export(path):
        return {}
    try:
        stored = files.read_json(path.resolve().parents[2] / "config.json")["settings"]
        return {name: stored[name] for name in DataConfig.names() if name in stored}
    except (IndexError, KeyError, OSError, TypeError, ValueError):
        return {}


def require_data_of_run(settings: Mapping[str, Any]) -> None:
    """Stops unless the run's data can be read again."""
    if "dataset" not in settings:
        raise UserError(
            "Each export is scored against its model, and this model is not in a run folder that "
            f"names its data. {_GIVE_DATA}"
        )
    name = settings["dataset"]
    if not (name in NAMED or name.startswith("tfds:") or Path(name).expanduser().exists()):
        raise UserError(
            f"Each export is scored against its model, and the run's data, {name!r}, is not found "
            f"from this folder or was given in memory. {_GIVE_DATA}"
        )


def destination(source: Path | None, settings: ExportSettings) -> Path:
    """--out, or a file beside the source. Only an earlier export may be replaced."""
    ending = f"{'.int8' * settings.int8}.{settings.format}"
    path = source.with_name(source.stem + ending) if source else Path(f"model{ending}")
    if settings.out:
        given = Path(settings.out).expanduser()
        path = given / path.name if given.is_dir() or settings.out.endswith("/") else given
    if path.suffix.lower() != f".{settings.format}":
        raise UserError(
            f"--out={settings.out} does not end in .{settings.format}. Change it, or --format."
        )
    if path.exists() and not _is_ours(path):
        raise UserError(
            f"{path} exists, and is not a file that export wrote. Move it, or give another --out."
        )
    return path


def _is_ours(path: Path) -> bool:
    try:
        return carried_metadata(path) is not None
    except UserError:
        return False
