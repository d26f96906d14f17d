"""Stores the input range and class order that an audit found for a model, for `predict` to use.

A record lies in the user's own cache, whatever --cache_dir says, since `predict` has no such flag.
"""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path

from shortcut_core.base import files
from shortcut_core.config.data import DataConfig
from shortcut_core.data.cache import cache_folder
from shortcut_core.models.input_ranges import Scaling

_AS_ACCURATE = 0.02


@dataclass(frozen=True)
class Record:
    """A model's input range and class order, and its accuracy with them."""

    input_range: str
    scaling: Scaling
    from_flag: bool  # Otherwise the range is the one that fitted best.
    classes: list[str]
    accuracy: float


def find_record(identity: str | None) -> Record | None:
    """The record of the model with this identity. None if there is none, or it is damaged."""
    if identity is None:
        return None
    try:
        stored = files.read_json(_path(identity))
        return Record(**stored | {"scaling": Scaling(**stored["scaling"])})
    except (KeyError, OSError, TypeError, ValueError):
        return None


def keep_record(identity: str, record: Record) -> None:
    """Stores the record, unless an earlier one was more accurate."""
    earlier = find_record(identity)
    if earlier is None or record.accuracy >= earlier.accuracy - _AS_ACCURATE:
        # Where the cache cannot be written, `predict` asks for the range.
        with contextlib.suppress(OSError), files.atomic_write(_path(identity)) as scratch:
            files.write_json(scratch, dataclasses.asdict(record))


def _path(identity: str) -> Path:
    return cache_folder(DataConfig()) / "models" / f"{identity}.json"
