"""Resolves settings in their one order: dataclass defaults, then the preset, then the user's."""

import dataclasses
import difflib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from shortcut_core.errors import UserError
from shortcut_core.settings import RunSettings

S = TypeVar("S", bound=RunSettings)

_INSTALLED = Path(__file__).with_name("flag_files")
FLAG_FILES = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[1] / "flags"


def define_flags(kind: type[RunSettings]) -> flags.FlagValues:
    """One absl flag a setting, in a registry of its own, so that both commands can be imported."""
    registry = flags.FlagValues()
    registry.set_gnu_getopt(True)
    where: dict[str, Any] = {"flag_values": registry, "module_name": sys.argv[0]}
    for field in dataclasses.fields(kind):
        description = field.metadata["description"]
        if field.metadata["choices"]:
            description += f" From: {', '.join(field.metadata['choices'])}."
        default: Any = field.default
        if default is None:
            default = "" if field.metadata["unset"] is None else field.metadata["unset"]
        if field.type is bool:
            flags.DEFINE_bool(field.name, default, description, **where)
        else:
            text = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
            flags.DEFINE_string(field.name, text, description, **where)
    return registry


def parse_flags(registry: flags.FlagValues, words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns the flags that `words` set, and the other words."""
    try:
        others = registry(["", *words])[1:]
    except (flags.Error, UnicodeDecodeError) as error:
        raise UserError(f"{str(error).rstrip('.')}. --help lists the flags.") from None
    return {name: registry[name].value for name in registry if registry[name].present}, others


def refuse_unknown(names: Iterable[str], kind: type[RunSettings]) -> None:
    known = [field.name for field in dataclasses.fields(kind)]
    for name in names:
        if name not in known:
            hint = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
            raise UserError(f"There is no setting {name!r}.{hint}")


def _preset_files(command: str, preset: str, dataset: str) -> list[Path]:
    """The preset's general file, then its file for the dataset if there is one."""
    shipped = {path.stem: path for path in FLAG_FILES.glob(f"{command}.*.flags")}
    names = [f"{command}.{preset}", f"{command}.{preset}.{dataset.removeprefix('tfds:')}"]
    if names[0] in shipped:
        return [shipped[name] for name in names if name in shipped]
    if Path(preset).is_file():
        return [Path(preset)]
    known = sorted({name.split(".")[1] for name in shipped})
    raise UserError(
        f"There is no preset {preset!r}. Choose from {', '.join(known)}, or give a file."
    )


def resolve(kind: type[S], chosen: Mapping[str, Any]) -> S:
    refuse_unknown(chosen, kind)
    preset, dataset = (str(chosen.get(key, getattr(kind, key))) for key in ("preset", "dataset"))
    files = [f"--flagfile={path}" for path in _preset_files(kind.command, preset, dataset)]
    from_preset, _ = parse_flags(define_flags(kind), files)
    return kind(**{**from_preset, **chosen})
