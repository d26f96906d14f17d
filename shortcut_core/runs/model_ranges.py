"""Keeps, in models/NAME, the values that were black and white in the model's deep images."""

import math
from pathlib import Path
from typing import Any

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.data.images.deep_grey import GreyRanges
from shortcut_core.models.loaders.model_paths import beside_export
from shortcut_core.runs.migrations import stored_grey_ranges

_RECORD = "grey_ranges.json"


def write_grey_ranges(folder: Path, ranges: GreyRanges) -> None:
    """Adds the record to an export. It is empty for a model that saw no deep image."""
    files.write_json(folder / _RECORD, dict(ranges))


def trained_grey_ranges(model: Any) -> GreyRanges:
    """The ranges that --model was trained with. Empty unless it is the path of an export."""
    record = beside_export(model, _RECORD)
    if record is None:
        return {}
    if not record.is_file():
        return stored_grey_ranges(record.parent) or {}
    try:
        return {kind: _checked(*levels) for kind, levels in files.read_json(record).items()}
    except (AttributeError, TypeError, ValueError):
        raise UserError(f"{record} is damaged. Copy it again from the run folder.") from None


def _checked(black: float, white: float) -> list[float]:
    if not -math.inf < black < white < math.inf:
        raise ValueError("black must lie below white")
    return [black, white]
