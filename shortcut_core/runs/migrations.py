"""All that is known of what earlier releases stored. No other module knows the past."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from shortcut_core.base import files


def stored_grey_ranges(model_folder: Path) -> Mapping[str, Sequence[float]] | None:
    """The ranges of deep grey files for RUN/models/NAME, which version 1 kept in results.json."""
    results = model_folder.resolve().parent.with_name("results.json")
    if not results.is_file():
        return None
    return files.read_json(results).get("data", {}).get("grey_ranges") or None
