"""Reads lists with no header: `path label` on each line, paths alone, or class names."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.data.paths.split_names import SPLIT_NAMES, words
from shortcut_core.data.spelling import whole_number
from shortcut_core.data.tables.columns import is_usual_path_column
from shortcut_core.data.tables.image_finder import IMAGE_NAME, ImageFinder, spread
from shortcut_core.data.tables.reading import (
    SEPARATORS,
    Row,
    Table,
    from_rows,
    read_text,
)

# A path with spaces ends at its suffix, or at a quotation mark.
_PATH_FIRST = re.compile(rf'(?:"(.+?)"|({IMAGE_NAME.pattern})|(\S+))(?:\s+(.*))?', re.IGNORECASE)
_SPLIT_WORDS = {"split", "splits", "partition", "partitions"}
_CLASS_WORDS = {"classes", "class", "synsets", "labels", "names", "categories", "labelmap"}
_CLASS_LIST_BYTES = 200_000


def read_list(path: Path, finder: ImageFinder) -> Table | None:
    """Reads a text file, splitting its lines in whichever way finds the most images."""
    stripped = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    lines = [(number, line) for number, line in stripped if line and not line.startswith("#")]
    sample = spread([line for _, line in lines])
    separators = [s for s in SEPARATORS if 2 * sum(s in line for line in sample) > len(sample)]
    ways: list[Callable[[str], list[str]]] = [
        *(partial(_split_at, separator) for separator in separators),
        _split_after_path,
        lambda line: [line],
        lambda line: line.rsplit(None, 1),
        lambda line: line.split(None, 1),
    ]
    best = max(ways, key=lambda way: max(_images_by_column(list(map(way, sample)), finder)))
    if not any(_images_by_column(list(map(best, sample)), finder)):
        return None
    rows = [(number, best(line)) for number, line in lines]
    return without_header(path, _with_columns(rows) if best is _split_after_path else rows, finder)


def without_header(path: Path, rows: Sequence[Row], finder: ImageFinder) -> Table | None:
    """Makes a table whose column of images is named path, and the others column_2 and so on."""
    counts = _images_by_column([cells for _, cells in rows], finder)
    if not any(counts):
        return None
    position, width = counts.index(max(counts)), len(counts)
    first = rows[0][1]
    if len(first) == width and is_usual_path_column(first[position]):
        return from_rows(path, first, rows[1:])
    titles = [f"column_{number + 1}" for number in range(width)]
    if width == 2 and not _SPLIT_WORDS.isdisjoint(words(path.stem)):
        titles = ["split", "split"]
    titles[position] = "path"
    return from_rows(path, titles, rows)


def class_list(
    paths: Sequence[Path], labels: Collection[str]
) -> tuple[Path, dict[str, str]] | None:
    """Finds a file like classes.txt that names the numeric `labels`. Returns it and the names."""
    numbers = {label: whole_number(label) for label in labels}
    if None in numbers.values():
        return None
    for path in paths:
        if path.suffix.lower() == ".txt" and not _CLASS_WORDS.isdisjoint(words(path.stem)):
            names = _numbered_names(path, set(numbers.values()))
            if all(number in names for number in numbers.values()):
                return path, {label: names[number] for label, number in numbers.items()}
    return None


def _numbered_names(path: Path, numbers: set[int | None]) -> dict[int | None, str]:
    """Reads lines like `3 cat`, or like `cat`, numbered from 0 or 1 to suit `numbers`."""
    try:
        text = read_text(path) if path.stat().st_size <= _CLASS_LIST_BYTES else ""
    except UserError:
        return {}
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if any(map(IMAGE_NAME.match, lines)):
        return {}
    numbered = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})[\s:,]+(.+)", line))]
    if len(numbered) == len(lines):
        names: dict[int | None, str] = {int(match[1]): match[2] for match in numbered}
    elif 0 in numbers or len(lines) in numbers:
        names = dict(enumerate(lines, 0 if 0 in numbers else 1))
    else:
        return {}
    return names if len(set(names.values())) == len(names) else {}


def _images_by_column(rows: Sequence[list[str]], finder: ImageFinder) -> list[int]:
    """Counts the images in a sample of each column, or gives 0 if most cells are not images."""
    counts = []
    for column in itertools.zip_longest(*rows, fillvalue=""):
        sample = spread(column) if finder.names_images(column) else []
        counts.append(len({found[0] for cell in sample if (found := finder.matches(cell))}))
    return counts or [0]


def _split_at(separator: str, line: str) -> list[str]:
    try:
        [cells] = csv.reader([line], delimiter=separator, skipinitialspace=True)
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def _split_after_path(line: str) -> list[str]:
    match = _PATH_FIRST.fullmatch(line)
    return [part for part in match.groups() if part] if match else [line]


def _with_columns(rows: list[Row]) -> list[Row]:
    """Splits what follows the path into columns, unless it is a name such as `great dane`."""
    rests = [cells[1].split() for _, cells in rows[1:] if len(cells) > 1]
    if all(rest[-1].casefold() in SPLIT_NAMES for rest in rests):
        return [(line, [cells[0], *"".join(cells[1:]).rsplit(None, 1)]) for line, cells in rows]
    if len(set(map(len, rests))) == 1 and all(rest[-1].lstrip("-").isdecimal() for rest in rests):
        return [(line, [cells[0], *"".join(cells[1:]).split()]) for line, cells in rows]
    return rows
