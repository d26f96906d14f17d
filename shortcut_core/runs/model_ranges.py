"""Records in models/NAME which bands of its images were read, and their black and white levels."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.config.pixels import AS_SHOWN, PixelConfig
from shortcut_core.data.images.deep_grey import BANDS, GreyRanges, range_for_model
from shortcut_core.data.images.reading import BrokenImage, FileFacts, read_extent, read_facts
from shortcut_core.models.loaders.model_paths import beside_export
from shortcut_core.models.loaders.portable_file import carried_metadata
from shortcut_core.runs.migrations import stored_grey_ranges

_RANGES = "grey_ranges.json"
_BANDS = "bands.json"


def write_grey_ranges(folder: Path, ranges: GreyRanges) -> None:
    """Adds the records to an export. They are empty for a model of plain 8-bit images."""
    files.write_json(folder / _RANGES, {k: levels for k, levels in ranges.items() if k != BANDS})
    files.write_json(folder / _BANDS, list(ranges.get(BANDS, ())))


def trained_grey_ranges(model: Any) -> GreyRanges:
    """The ranges and bands that --model was trained with. Empty unless it is an export's path."""
    if carried := carried_metadata(model):
        return carried.grey_ranges
    record = beside_export(model, _RANGES)
    if record is None:
        return {}
    try:
        stored = files.read_json(record) if record.is_file() else stored_grey_ranges(record.parent)
        ranges = {kind: _checked(*levels) for kind, levels in (stored or {}).items()}
        record = record.with_name(_BANDS)
        # A model without this record was trained on the first page of each TIFF.
        bands = PixelConfig(bands=files.read_json(record)).bands if record.is_file() else AS_SHOWN
    except (AttributeError, TypeError, UserError, ValueError):
        raise UserError(f"{record} is damaged. Copy it again from the run folder.") from None
    return {**ranges, BANDS: list(bands)} if bands else ranges


def how_to_read(
    path: str, trained: GreyRanges, config: PixelConfig
) -> tuple[FileFacts, GreyRanges]:
    """One file's header, and its bands and range for a model.

    Raises BrokenImage if it is unclear which of the file's values is white.
    """
    bands = config.bands or trained.get(BANDS, ())
    facts = read_facts(path, bands)
    if not facts.deep:
        return facts, {BANDS: bands}
    extent = read_extent(path, bands)
    if levels := config.stated_range or range_for_model(extent, trained):
        return facts, {BANDS: bands, extent.kind: levels}
    if extent.kind in trained:
        doubt = "far outside the model's range of {:g} to {:g}".format(*trained[extent.kind])
    else:
        doubt = "and the model does not say which value is white"
    raise BrokenImage(
        f"its values run from {extent.low:g} to {extent.high:g}, {doubt}; give --white_level, such "
        "as 4095 for 12 bits or 65535 for 16, and --black_level if that is not 0"
    )


def _checked(black: float, white: float) -> Sequence[float]:
    if not -math.inf < black < white < math.inf:
        raise ValueError("black must lie below white")
    return [black, white]
