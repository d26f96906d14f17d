"""Frozen dataclasses of settings. Each field is also a command-line flag, and is validated."""

import csv
import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from shortcut_core.base.errors import UserError


def setting(
    default: Any,
    description: str,
    *,
    choices: tuple[str, ...] = (),
    low: float = -math.inf,
    high: float = math.inf,
    unset: Any = None,
    changes_results: bool = True,
) -> Any:
    """A dataclass field with its help text and its allowed values.

    Args:
      default: The value when neither a preset nor the user gives one.
      description: The flag's help.
      choices: The allowed values, for a setting that is text.
      low: The least allowed number.
      high: The greatest allowed number.
      unset: How None is written in flags and in config.json, such as 0.
      changes_results: Whether a run folder refuses to resume with another value.
    """
    metadata = {
        "description": description,
        "choices": choices,
        "low": low,
        "high": high,
        "unset": unset,
        "changes_results": changes_results,
    }
    return dataclasses.field(default=default, metadata=metadata)


def execution(default: Any, description: str, **limits: Any) -> Any:
    """A setting that says where or how a run executes. It may change when a run is resumed."""
    return setting(default, description, changes_results=False, **limits)


@dataclass(frozen=True, kw_only=True)
class Config:
    """The base of every configuration. It also parses values that are text, as flags are."""

    unused: ClassVar[frozenset[str]] = frozenset()
    """Inherited settings that would have no effect on this verb, and are therefore refused."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _parsed(field, getattr(self, field.name)))

    @classmethod
    def of(cls, settings: "Config") -> Self:
        """Takes this class's fields from a larger configuration. Any that is missing is default."""
        names = [field.name for field in dataclasses.fields(cls) if hasattr(settings, field.name)]
        return cls(**{name: getattr(settings, name) for name in names})

    @classmethod
    def names(cls) -> list[str]:
        """The names of all its settings."""
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def flag_names(cls) -> list[str]:
        """The names of the settings that a user may give."""
        return [name for name in cls.names() if name not in cls.unused]

    def as_json(self) -> dict[str, Any]:
        """Every setting, as config.json holds it."""
        values = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None:
                value = field.metadata["unset"]
            values[field.name] = list(value) if isinstance(value, tuple) else value
        return values

    def identity(self) -> dict[str, Any]:
        """The settings that decide a run's results, as JSON holds them."""
        values = self.as_json()
        fields = dataclasses.fields(self)
        return {f.name: values[f.name] for f in fields if f.metadata["changes_results"]}

    def changes(self) -> dict[str, Any]:
        """The entries of `identity` that differ from their defaults.

        Run folders and stages are named after these, so adding a setting renames none of them.
        """
        defaults = type(self)().identity()
        return {name: value for name, value in self.identity().items() if value != defaults[name]}


def list_items(flag: str, text: str) -> list[str]:
    """The items of a list, which is written as one CSV row."""
    try:
        return next(csv.reader([text], strict=True))
    except csv.Error:
        raise UserError(
            f'--{flag} takes a list, not {text!r}. Write it as a CSV row, such as a,"b, c",d.'
        ) from None


def _parsed(field: dataclasses.Field[Any], value: Any) -> Any:
    kind: Any = field.type
    if typing.get_origin(kind) is tuple:
        if isinstance(value, Mapping):  # Iterating over it would silently drop its values.
            raise UserError(f"--{field.name} takes a list, not a dictionary. Give them in order.")
        items = list_items(field.name, value) if isinstance(value, str) else value
        if not isinstance(items, Iterable):
            items = () if items is None else (items,)
        filled = (item for item in items if not isinstance(item, str) or item)
        return tuple(_checked(field, typing.get_args(kind)[0], item) for item in filled)
    if not isinstance(kind, types.UnionType):
        return _checked(field, kind, field.default if value is None and kind is str else value)
    if value is None or (isinstance(value, str) and not value):
        return None
    value = _checked(field, typing.get_args(kind)[0], value)
    return None if value == field.metadata["unset"] else value


def _checked(field: dataclasses.Field[Any], kind: Any, value: Any) -> Any:
    """Converts one value to the field's type, and checks it against the field's limits."""
    choices, low, high = (field.metadata[key] for key in ("choices", "low", "high"))
    if kind is str and not isinstance(value, str | os.PathLike | numbers.Number):
        raise UserError(f"--{field.name} takes text, not a value of type {type(value).__name__}.")
    try:
        converted = kind(value)
        if kind is bool and isinstance(value, str):
            converted = {"true": True, "false": False}[value.lower()]
        if kind is int and converted != float(value):
            raise ValueError(value)
    except (KeyError, OverflowError, TypeError, ValueError):
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}[kind]
        raise UserError(f"--{field.name} takes {wanted}, not {value!r}.") from None
    if choices:
        converted = converted.strip().lower()
        if converted not in choices:
            raise UserError(f"--{field.name} has no {value!r}. Choose from {', '.join(choices)}.")
    if kind in (int, float) and not (low <= converted <= high and math.isfinite(converted)):
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise UserError(f"--{field.name} must be {allowed}, not {value}.")
    return converted
