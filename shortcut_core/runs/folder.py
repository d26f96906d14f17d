"""Names and locks a run folder, which must be new or made with the same settings and data."""

import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.config.presets import as_flag
from shortcut_core.config.settings import RunSettings
from shortcut_core.runs import migrations

FORMAT_VERSION = 3
RUNS = Path("runs")
_LOCK = ".lock"
_ELSEWHERE = "Choose another folder with --out."


def folder_for(
    settings: RunSettings, verb: str, inputs: Mapping[str, Any], precision: str = "float32"
) -> Path:
    """--out, or a folder under runs/ whose name follows from the settings and the inputs."""
    if settings.out:
        return Path(settings.out).expanduser()
    words = [settings.command, verb, Path(settings.dataset).stem, Path(settings.preset).stem]
    name = "-".join(re.sub(r"\W+", "_", word)[:40] for word in words if word != "train")
    name += f"-{files.digest(settings.changes(), inputs)[:6]}"
    config = _config(settings, verb, inputs, precision)
    taken = sorted(path.parent for path in RUNS.glob(f"{name}*/config.json"))
    for folder in taken:
        if not _difference(folder, config, settings):
            return folder
    if RUNS / name in taken:  # By a run in another precision, or with other defaults.
        name += f"-{files.digest(settings.identity(), precision)[:6]}"
    return RUNS / name


def stored_encoder_precision(settings: RunSettings) -> str | None:
    """The --encoder_precision of the run in --out, if there is such a run."""
    if not settings.out:
        return None
    try:
        config = migrations.read_config(Path(settings.out).expanduser(), "float32")
        return str(config["settings"]["encoder_precision"])
    except (OSError, KeyError, TypeError, ValueError):
        return None  # `claim` reports any problem with the folder.


def _config(
    settings: RunSettings, verb: str, inputs: Mapping[str, Any], precision: str
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "command": f"{settings.command} {verb}",
        "settings": settings.as_json(),
        "precision": precision,
        "fingerprints": inputs,
    }


@contextmanager
def claim(
    folder: Path,
    settings: RunSettings,
    verb: str,
    inputs: Mapping[str, Any],
    precision: str = "float32",
) -> Iterator[None]:
    """Locks the folder and writes config.json. `inputs` are fingerprints, such as the data's."""
    config, path = _config(settings, verb, inputs, precision), folder / "config.json"
    if folder.is_file():
        raise UserError(f"{folder} is a file. {_ELSEWHERE}")
    names = [item.name for item in folder.iterdir()] if folder.exists() else []
    if not path.exists() and any(not name.startswith(".") for name in names):
        raise UserError(f"{folder} holds other files and is not a run folder. {_ELSEWHERE}")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"{folder} is in use by another run. Wait for it to end. {_ELSEWHERE}"
        ) from None
    with lock:
        migrations.prepare_folder(folder, config["command"])
        if not path.exists():
            with files.atomic_write(path) as scratch:
                files.write_json(scratch, config | {"versions": _versions()})
        elif difference := _difference(folder, config, settings):
            raise UserError(f"{folder} {difference}. {_ELSEWHERE}")
        for pattern in ("", "models/", "stages/*/"):
            for leftover in list(folder.glob(f"{pattern}{files.UNFINISHED}*")):
                files.remove(leftover)
        yield


def _difference(folder: Path, config: Mapping[str, Any], settings: RunSettings) -> str | None:
    try:
        stored = migrations.read_config(folder, config["precision"])
        if stored["format_version"] > FORMAT_VERSION:
            return "was made by a newer release"
        command, inputs = stored["command"], stored["fingerprints"]
        before = type(settings)().identity() | stored["settings"]
    except (KeyError, TypeError, ValueError):
        return "has a config.json that is not a run's"
    if command != config["command"]:
        return f"was made by `{command}`"
    changes = [
        f"--{name}={as_flag(before[name])}, not {as_flag(value)}"
        for name, value in settings.identity().items()
        if before[name] != value
    ]
    if changes:
        return f"was made with {'; '.join(changes)}"
    if (trained_in := stored["precision"]) != config["precision"]:
        switch = "on" if trained_in == "bfloat16" else "off"
        return f"was made in {trained_in}, so resume it with --mixed_precision={switch}"
    for name, value in config["fingerprints"].items():
        if inputs.get(name) == value or migrations.is_same_model(folder, inputs.get(name), value):
            continue
        hint = migrations.refusal_hint(stored)
        if name != "data":
            return f"was made with different {name}{hint}"
        parts = [part for part in value if value[part] != inputs[name].get(part)]
        return f"was made with different data ({', '.join(parts)}){hint}"
    return None


def _versions() -> dict[str, str]:
    wanted = ("divine-diffdiv", "tensorflow", "keras", "keras-cv", "keras-hub", "numpy")
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in wanted}
    return {"python": platform.python_version()} | {n: d.version for n, d in found.items() if d}
