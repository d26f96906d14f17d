"""Resolves settings: a preset overrides the dataclass defaults, and the user overrides both."""

import csv
import dataclasses
import difflib
import io
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import Config
from shortcut_core.config.model import ModelConfig
from shortcut_core.config.settings import RunSettings
from shortcut_core.config.training import TrainConfig

C = TypeVar("C", bound=Config)

_INSTALLED = Path(__file__).parents[1] / "flag_files"
FLAG_FILES = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "flags"


class UnknownFlag(UserError):
    """A flag that is not among the `known` ones."""

    def __init__(self, name: str, known: Iterable[str]) -> None:
        super().__init__(f"There is no flag --{name}.{suggestion(name, known)}")
        self.name = name


def define_flags(*kinds: type[Config]) -> flags.FlagValues:
    """Defines an absl flag for each setting. A new registry keeps the commands' flags apart."""
    registry = flags.FlagValues()
    registry.set_gnu_getopt(True)
    where: dict[str, Any] = {"flag_values": registry, "module_name": sys.argv[0]}
    for field in {f.name: f for kind in kinds for f in dataclasses.fields(kind)}.values():
        description = field.metadata["description"]
        if field.metadata["choices"]:
            description += f" One of: {', '.join(field.metadata['choices'])}."
        default: Any = field.metadata["unset"] if field.default is None else field.default
        if field.type is bool:
            flags.DEFINE_bool(field.name, default, description, **where)
        else:
            flags.DEFINE_string(field.name, as_flag(default), description, **where)
    return registry


def as_flag(value: object) -> str:
    """A setting's value as it is typed on the command line. A list is one CSV row."""
    if isinstance(value, list | tuple):
        csv.writer(row := io.StringIO()).writerow(value)
        return row.getvalue().removesuffix("\r\n")
    return "" if value is None else str(value)


def parse_flags(registry: flags.FlagValues, words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns the flags that `words` set, and the other words."""
    try:
        others = registry(["", *words])[1:]
    except flags.UnrecognizedFlagError as error:
        raise UnknownFlag(error.flagname, registry) from None
    except (flags.Error, UnicodeDecodeError) as error:
        raise UserError(f"{str(error).rstrip('.')}. --help lists the flags.") from None
    return {name: registry[name].value for name in registry if registry[name].present}, others


def refuse_unknown(names: Iterable[str], kind: type[Config]) -> None:
    """Raises UserError for a name that is not one of the flags, and suggests a similar one."""
    known = kind.flag_names()
    for name in names:
        if name in kind.unused:
            raise UserError(f"The setting {name!r} would have no effect here. Leave it out.")
        if name not in known:
            raise UserError(f"There is no setting {name!r}.{suggestion(name, known)}")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one, if any is near."""
    return "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))


def _preset_files(kind: type[RunSettings], chosen: Mapping[str, Any]) -> list[Path]:
    """The preset's general flag file, followed by any for this dataset and for a backbone."""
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
    """Combines the defaults, the preset and the settings that the user has `chosen`."""
    refuse_unknown(chosen, kind)
    paths = _preset_files(kind, chosen) if issubclass(kind, RunSettings) else []
    from_preset = read_flag_files(kind, paths)
    if set(chosen) & set(TrainConfig.names()):  # A logistic head would ignore these settings.
        from_preset.pop("baseline_head", None)
    return kind(**{**from_preset, **chosen})


def read_flag_files(kind: type[Config], paths: Iterable[Path]) -> dict[str, Any]:
    """What the files set. A later file overrides an earlier one."""
    return parse_flags(define_flags(kind), [f"--flagfile={path}" for path in paths])[0]
