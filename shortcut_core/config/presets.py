"""Resolves settings in their one order: dataclass defaults, then the preset, then the user's."""

import dataclasses
import difflib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import Config
from shortcut_core.config.model import ModelConfig
from shortcut_core.config.settings import RunSettings

C = TypeVar("C", bound=Config)

_INSTALLED = Path(__file__).parents[1] / "flag_files"
FLAG_FILES = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "flags"


def define_flags(*kinds: type[Config]) -> flags.FlagValues:
    """One absl flag a setting, in a registry of its own, so that all commands can be imported."""
    registry = flags.FlagValues()
    registry.set_gnu_getopt(True)
    where: dict[str, Any] = {"flag_values": registry, "module_name": sys.argv[0]}
    for field in {f.name: f for kind in kinds for f in dataclasses.fields(kind)}.values():
        description = field.metadata["description"]
        if field.metadata["choices"]:
            description += f" From: {', '.join(field.metadata['choices'])}."
        default: Any = field.metadata["unset"] if field.default is None else field.default
        if field.type is bool:
            flags.DEFINE_bool(field.name, default, description, **where)
        else:
            flags.DEFINE_string(field.name, as_flag(default), description, **where)
    return registry


def as_flag(value: object) -> str:
    """A setting's value as it is typed on the command line."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "" if value is None else str(value)


def parse_flags(registry: flags.FlagValues, words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns the flags that `words` set, and the other words."""
    try:
        others = registry(["", *words])[1:]
    except (flags.Error, UnicodeDecodeError) as error:
        raise UserError(f"{str(error).rstrip('.')}. --help lists the flags.") from None
    return {name: registry[name].value for name in registry if registry[name].present}, others


def refuse_unknown(names: Iterable[str], kind: type[Config]) -> None:
    """Raises UserError for a name that is not one of the settings, and suggests a near one."""
    known = [field.name for field in dataclasses.fields(kind)]
    for name in names:
        if name not in known:
            hint = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
            raise UserError(f"There is no setting {name!r}.{hint}")


def _preset_files(kind: type[RunSettings], chosen: Mapping[str, Any]) -> list[Path]:
    """The preset's general file, then any that it has for the dataset and for a backbone."""
    preset, dataset = (str(chosen.get(key, getattr(kind, key))) for key in ("preset", "dataset"))
    model = ModelConfig(backbone=chosen.get("backbone"), finetune=chosen.get("finetune", False))
    suffixes = ["", f".{dataset.removeprefix('tfds:')}"]
    if model.uses_backbone:
        suffixes += [".backbone", ".backbone.finetune"] if model.finetune else [".backbone"]
    families = kind.preset_families or (kind.command,)
    shipped = {p.stem: p for family in families for p in FLAG_FILES.glob(f"{family}.*.flags")}
    names = [f"{family}.{preset}{suffix}" for family in families for suffix in suffixes]
    if any(f"{family}.{preset}" in shipped for family in families):
        return [shipped[name] for name in names if name in shipped]
    if Path(preset).is_file():
        return [Path(preset)]
    if preset == kind.preset:  # The default needs no file.
        return []
    known = sorted({name.split(".")[1] for name in shipped} | {kind.preset})
    raise UserError(
        f"There is no preset {preset!r}. Choose from {', '.join(known)}, or give a file."
    )


def resolve(kind: type[C], chosen: Mapping[str, Any]) -> C:
    """The settings that the user's choices, their preset and the defaults make together."""
    refuse_unknown(chosen, kind)
    paths = _preset_files(kind, chosen) if issubclass(kind, RunSettings) else []
    from_preset, _ = parse_flags(define_flags(kind), [f"--flagfile={path}" for path in paths])
    return kind(**{**from_preset, **chosen})


def former_values(settings: RunSettings) -> dict[str, Any]:
    """What the preset once gave to settings that it has changed, if --out was made with that."""
    path = FLAG_FILES / f"{settings.command}.{Path(settings.preset).name}.former.flags"
    if not (settings.out and path.is_file()):
        return {}
    former, _ = parse_flags(define_flags(type(settings)), [f"--flagfile={path}"])
    try:
        stored = files.read_json(Path(settings.out).expanduser() / "config.json")["settings"]
        stored = type(settings)().as_json() | stored  # A folder lacks the settings added since.
        return {name: value for name, value in former.items() if as_flag(stored[name]) == value}
    except (KeyError, OSError, TypeError, ValueError):
        return {}  # Claiming the folder says what is wrong with it.
