"""The settings of `shortcut train` and `shortcut inspect`."""

import dataclasses
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, TypeVar

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.config.fields import setting
from shortcut_core.config.settings import BACKBONE_IMAGE_SIZE, NOT_IN_INSPECT, Settings
from shortcut_core.methods import registry as core
from shortcut_core.methods.method import Method
from shortcut_tools.registry import all_methods, methods_named

S = TypeVar("S", bound="ToolSettings")


@dataclass(frozen=True, kw_only=True)
class ToolSettings(Settings):
    """What every `shortcut` verb that trains takes."""

    command: ClassVar[str] = "shortcut"
    photo_backbone: ClassVar[str | None] = "siglip"

    @classmethod
    def runs(cls, method: Method) -> bool:
        """Whether the verb can run the method, and so takes its flags."""
        return True


@dataclass(frozen=True, kw_only=True)
class TrainSettings(ToolSettings):
    """The settings of `train`. Each method adds its own."""

    methods: tuple[str, ...] = setting(
        ("baseline",), "The methods to train and compare. `shortcut list methods` has the names."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.methods:
            raise UserError("--methods is empty. `shortcut list methods` has the names.")
        object.__setattr__(self, "methods", tuple(m.name for m in methods_named(self.methods)))

    @property
    def trains_on_pixels(self) -> bool:
        on_features = (
            m.name in core.METHODS and "cv" not in m.needs for m in methods_named(self.methods)
        )
        return super().trains_on_pixels or not all(on_features)


@dataclass(frozen=True, kw_only=True)
class InspectSettings(DataConfig):
    """The data's settings, with photographs at the size that the other verbs give them."""

    unused: ClassVar[frozenset[str]] = NOT_IN_INSPECT

    @property
    def photo_size(self) -> int:
        return BACKBONE_IMAGE_SIZE


def with_method_configs(kind: type[S]) -> type[S]:
    """Extends `kind` with the settings of every registered method.

    The settings of methods that the verb cannot run are marked as unused, and so are refused.
    """
    methods = all_methods().values()
    configs = dict.fromkeys(method.config for method in methods)
    used: list[Any] = [
        kind,
        *(method.config for method in methods if method.config and kind.runs(method)),
    ]
    kinds: list[Any] = [c for c in configs if c is not None and not issubclass(kind, c)]
    unused = {name for c in kinds for name in c.names()} - {
        name for c in used for name in c.names()
    }
    return _joined(kind.unused | unused, used[0], *kinds)


@cache
def _joined(unused: frozenset[str], kind: type, *configs: type) -> type:
    # A base that another base extends is left out, as it would break the method resolution order.
    bases = [c for c in configs if not any(o is not c and issubclass(o, c) for o in configs)]
    return dataclasses.make_dataclass(
        kind.__name__,
        [],
        bases=(*bases, kind),
        namespace={"unused": unused},
        frozen=True,
        kw_only=True,
    )
