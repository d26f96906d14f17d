"""Reads classes from the files' names, as in cat.0.jpg."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from shortcut_core.data.paths.split_names import parse_split

# cat.0, great_pyrenees_12, cloudy1, cat (3) and 3_120; or the number first, as in 12_cat.
_CLASS_IN_NAME = (
    re.compile(r"(.*?[^\d._( -])[._ -]*\(?\d+\)?"),
    re.compile(r"\d+[._ -]+([^\W\d_]\D*)"),
    re.compile(r"(\d+)[._ -]+\d+"),
    re.compile(r"([^\W\d_]+)[._ -].+"),
)
_CAMERA_PREFIX = re.compile(
    r"(img|image|dsc[fn]?|_?mg|pxl|gopr|dji|photo|pic|frame|scan|screenshot|whatsapp)(\b|_).*"
)
_MOSTLY = 0.9


def classes_in_names(paths: Sequence[Path]) -> Mapping[Path, str]:
    """Returns each file's class by the first pattern that fits nearly all names, if one does."""
    for pattern in _CLASS_IN_NAME:
        labels = _read_names(paths, pattern)
        counts = Counter(labels.values())
        marks_of_source = any(_CAMERA_PREFIX.fullmatch(label.casefold()) for label in counts)
        marks_of_split = all(parse_split(label) for label in counts)
        common = sum(count for count in counts.values() if count >= 3)
        if len(counts) > 1 and common >= _MOSTLY * len(paths):
            return {} if marks_of_source or marks_of_split else labels
    return {}


def known_classes_in_names(
    paths: Sequence[Path], is_class: Callable[[str], bool]
) -> Mapping[Path, str]:
    """Returns each file's class by the pattern that nearly always gives a known class, if any."""
    readings = [_read_names(paths, pattern) for pattern in _CLASS_IN_NAME]
    labels = max(readings, key=lambda found: sum(map(is_class, found.values())))
    return labels if sum(map(is_class, labels.values())) >= _MOSTLY * len(paths) else {}


def _read_names(paths: Sequence[Path], pattern: re.Pattern[str]) -> dict[Path, str]:
    matches = {path: pattern.fullmatch(path.stem) for path in paths}
    return {path: match[1] for path, match in matches.items() if match}
