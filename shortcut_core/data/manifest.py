"""CSV and TSV manifests, as programs and spreadsheets save them."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from shortcut_core.data.dataset import Dataset
from shortcut_core.data.listing import Entry, read_listing
from shortcut_core.data.splits import SPLIT_NAMES
from shortcut_core.data_config import DataConfig
from shortcut_core.errors import UserError

SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 50
_SPLITS = SPLIT_NAMES | {"0": "train", "1": "validation", "2": "test"}


def column_key(name: str) -> str:
    """Column names match whatever their letter case, and with spaces or hyphens for underscores."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_table(path: Path, required: list[str], cure: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row's line number and cells. The header is the first row with `required`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    for separator in SEPARATORS:
        rows = _rows(path, text, separator, strict=False)
        for start, cells in itertools.islice(rows, HEADER_SEARCH_ROWS):
            if set(required) <= set(header := [column_key(cell) for cell in cells]):
                body = (row for row in _rows(path, text, separator, strict=True) if row[0] > start)
                return _records(path, header, body)
    first = next((line for line in text.splitlines() if line.strip()), "")[:80]
    raise UserError(
        f"{path} has no header with {' and '.join(required)}; it begins {first!r}. {cure}"
    )


def _rows(path: Path, text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if strict and text.count('"') % 2 and any("\n" in cell for cell in cells):
                raise csv.Error("a quotation mark above is never closed")
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        if strict:
            raise UserError(f"{path}, line {reader.line_num}: {error}. Correct the row.") from None


def _records(
    path: Path, header: list[str], rows: Iterator[tuple[int, list[str]]]
) -> Iterator[tuple[int, dict[str, str]]]:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line}, has more cells than the header. "
                "Put quotation marks around a value that holds the separator."
            )
        if [column_key(cell) for cell in cells] != header:  # Joined files repeat their header.
            padded = itertools.zip_longest(header, cells, fillvalue="")
            yield line, {name: cell for name, cell in padded if name}


def read_manifest(path: Path, settings: DataConfig) -> Dataset:
    columns = (settings.path_column, settings.label_column, settings.split_column)
    file_key, label_key, split_key = map(column_key, columns)
    required = [file_key, label_key] + [split_key] * (split_key not in ("", "split"))
    base = str(Path(settings.data_dir).expanduser() if settings.data_dir else path.parent)
    entries, skipped, attribute_names = [], [], []
    labels: dict[str, str] = {}
    cure = "Name your columns with --path_column, --label_column and --split_column."
    for line, row in read_table(path, required, cure):
        file, label, split = row.pop(file_key), row.pop(label_key), row.pop(split_key, "train")
        where = f"{path}, line {line}"
        if not file or not label:
            skipped.append({"path": file or where, "reason": "no label" if file else "no path"})
            continue
        if split.casefold() not in _SPLITS:
            raise UserError(f"{where}: the split is {split!r}. Use train, validation or test.")
        file = os.path.normpath(os.path.join(base, file.replace("\\", "/")))
        if labels.setdefault(file, label) != label:
            raise UserError(
                f"{where}: {file} is both {labels[file]!r} and {label!r}. Keep one row."
            )
        attribute_names = list(row)
        entries.append(Entry(file, label, _SPLITS[split.casefold()], tuple(row.values())))
    return read_listing(path.stem, entries, settings, attribute_names, skipped)
