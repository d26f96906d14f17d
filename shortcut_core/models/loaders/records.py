"""What an audit learnt of a user's model from labelled images, kept for `predict`.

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
    """How a model was read, and the share of images that it then got right."""

    input_range: str
    scaling: Scaling
    from_flag: bool  # Otherwise the range is the one that fitted best.
    classes: list[str]
    accuracy: float


def find_record(identity: str | None) -> Record | None:
    """A damaged record counts as absent."""
    if identity is None:
        return None
    try:
        stored = files.read_json(_path(identity))
        return Record(**stored | {"scaling": Scaling(**stored["scaling"])})
    except (KeyError, OSError, TypeError, ValueError):
        return None


def keep_record(identity: str, record: Record) -> None:
    """A record under which the model did better stays, so that a trial spoils nothing."""
    earlier = find_record(identity)
    if earlier is None or record.accuracy >= earlier.accuracy - _AS_ACCURATE:
        # Where the cache cannot be written, `predict` asks for the range.
        with contextlib.suppress(OSError), files.atomic_write(_path(identity)) as scratch:
            files.write_json(scratch, dataclasses.asdict(record))


def _path(identity: str) -> Path:
    return cache_folder(DataConfig()) / "models" / f"{identity}.json"
