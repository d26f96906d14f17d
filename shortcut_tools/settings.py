"""The settings of `shortcut train` and `shortcut inspect`."""

import dataclasses
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, TypeVar

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.config.fields import Config, setting
from shortcut_core.config.settings import BACKBONE_IMAGE_SIZE, Settings
from shortcut_tools.registry import all_methods, methods_named

C = TypeVar("C", bound=Config)


@dataclass(frozen=True, kw_only=True)
class ToolSettings(Settings):
    """What every `shortcut` verb that trains takes."""

    command: ClassVar[str] = "shortcut"
    photo_backbone: ClassVar[str | None] = "resnet18"


@dataclass(frozen=True, kw_only=True)
class TrainSettings(ToolSettings):
    """The settings of `train`, less those of the methods."""

    preset_families: ClassVar[tuple[str, ...]] = ("shortcut", "train")

    methods: tuple[str, ...] = setting(
        ("baseline",), "What to train and compare. `shortcut list methods` has the names."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.methods:
            raise UserError("--methods is empty. `shortcut list methods` has the names.")
        object.__setattr__(self, "methods", tuple(m.name for m in methods_named(self.methods)))


@dataclass(frozen=True, kw_only=True)
class InspectSettings(DataConfig):
    """The data's settings, with photographs at the size that the other verbs give them."""

    @property
    def photo_size(self) -> int:
        return BACKBONE_IMAGE_SIZE


def with_method_configs(kind: type[C]) -> type[C]:
    """`kind`, with the settings of every registered method as well."""
    configs = dict.fromkeys(method.config for method in all_methods().values())
    kinds: list[Any] = [kind, *(c for c in configs if c is not None and not issubclass(kind, c))]
    return _joined(*kinds)


@cache
def _joined(kind: type, *configs: type) -> type:
    # Python wants a class before those that it extends.
    bases = [c for c in configs if not any(o is not c and issubclass(o, c) for o in configs)]
    return dataclasses.make_dataclass(
        kind.__name__, [], bases=(*bases, kind), frozen=True, kw_only=True
    )
