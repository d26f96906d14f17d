"""Reads a table as programs and spreadsheets save it: CSV, TSV, JSON Lines or Parquet."""

import csv
import dataclasses
import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shortcut_core.base.errors import UserError
from shortcut_core.data.spelling import column_key
from shortcut_core.data.tables import parquet

SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 50

Row = tuple[int, list[str]]  # A line number, and the line's cells.
# Given a file's first rows, returns the index of the header, if any.
HeaderRule = Callable[[Sequence[list[str]]], int | None]


class NoHeader(UserError):
    """None of a file's first rows is a header."""


@dataclass(frozen=True)
class Table:
    """A table's cells as text, by `column_key`. Columns with no name are dropped."""

    path: Path
    titles: Mapping[str, str]  # Each column's name as it was typed.
    columns: Mapping[str, Sequence[str]]
    lines: Sequence[int]  # Each row's line number in the file.
    nested: frozenset[str] = frozenset()  # Columns whose cells hold lists or objects, as JSON.
    answers: tuple[str, ...] = ()  # Columns that an export marks as the annotators' answers.
    unread: tuple[str, ...] = ()  # The types of those answers, if none of the types is a class.


def unknown_form(path: Path) -> UserError:
    """Returns the error for a file that lists images in an unknown format."""
    return UserError(
        f"{path} does not list images in a known form. To convert a list of records to a "
        "manifest, fill in the keys in this Python and run "
        f"it:\npandas.json_normalize(json.load(open({str(path)!r})), RECORDS)[[IMAGE, "
        "CLASS]].to_csv('manifest.csv', header=['path', 'label'], index=False)"
    )


def header_with(required: Iterable[str]) -> HeaderRule:
    """Returns a rule that finds the first row with all of the `required` columns."""
    keys = set(required)

    def rule(rows: Sequence[list[str]]) -> int | None:
        return next((i for i, row in enumerate(rows) if keys <= set(map(column_key, row))), None)

    return rule


def read_text(path: Path) -> str:
    """Reads a file's text, which must be UTF-8 and not empty."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    if not text.strip():
        raise UserError(f"{path} is empty. Save it again.")
    return text


def read_table(path: Path, rules: Sequence[HeaderRule], cure: str) -> Table:
    """Reads a table. In a CSV, the first of `rules` to find a header also decides the separator."""
    if path.suffix.lower() == ".parquet":
        return from_records(path, enumerate(parquet.read_records(path), 1))
    text = read_text(path)
    if path.suffix.lower() == ".jsonl":
        return from_records(path, _json_lines(path, text))
    starts = {
        separator: list(itertools.islice(_rows(path, text, separator, False), HEADER_SEARCH_ROWS))
        for separator in SEPARATORS
    }
    for rule in rules:
        headers = [
            (separator, *rows[found])
            for separator, rows in starts.items()
            if (found := rule([cells for _, cells in rows])) is not None
        ]
        if headers:
            separator, start, titles = max(headers, key=lambda header: len(header[2]))
            body = (row for row in _rows(path, text, separator, True) if row[0] > start)
            return from_rows(path, titles, body)
    first = next((line for line in text.splitlines() if line.strip()), "")[:80]
    raise NoHeader(
        f"{path} has no header that names its columns of images and labels; it begins {first!r}. "
        f"{cure}"
    )


def _rows(path: Path, text: str, separator: str, strict: bool) -> Iterator[Row]:
    """Yields the non-empty rows. Damaged text raises UserError if `strict`, or else ends them."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    unbalanced = strict and text.count('"') % 2
    try:
        for cells in reader:
            if unbalanced and any("\n" in cell for cell in cells):
                raise csv.Error("a quotation mark above is never closed")
            if any(stripped := [cell.strip("\0").strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        if strict:
            raise UserError(f"{path}, line {reader.line_num}: {error}. Correct the row.") from None


def from_rows(path: Path, titles: Sequence[str], rows: Iterable[Row]) -> Table:
    """Makes a table from a header and its rows."""
    header = [column_key(title) for title in titles]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    columns: list[list[str]] = [[] for _ in header]
    lines = []
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line}, has more cells than the header. "
                "Put quotation marks around a value that holds the separator."
            )
        if all(column_key(cell) == key for cell, key in zip(cells, header, strict=False)):
            continue  # Concatenated files repeat their header.
        lines.append(line)
        for column, cell in itertools.zip_longest(columns, cells[: len(header)]):
            column.append(cell or "")
    named = [position for position, key in enumerate(header) if key]
    return Table(
        path, {header[i]: titles[i] for i in named}, {header[i]: columns[i] for i in named}, lines
    )


def _json_lines(path: Path, text: str) -> Iterator[tuple[int, Mapping[str, Any]]]:
    for line, content in enumerate(text.split("\n"), 1):
        if not content.strip():
            continue
        try:
            record = json.loads(content)
        except (RecursionError, ValueError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {line}, is not one JSON object. Correct the line.")
        yield line, record


def from_records(path: Path, records: Iterable[tuple[int, Mapping[str, Any]]]) -> Table:
    """Makes a table from numbered records, with a column for each key that any of them has."""
    titles: dict[str, str] = {}
    nested = set()
    rows = []
    for line, record in records:
        cells = {}
        for title, value in record.items():
            key = column_key(title)
            titles.setdefault(key, title.strip())
            if key in cells:
                raise UserError(f"{path} has two columns named {key!r}. Rename one.")
            if isinstance(value, list) and len(value) == 1:
                [value] = value
            if isinstance(value, list | dict | bytes):
                nested.add(key)
                value = json.dumps(value, default=lambda _: None)
            cells[key] = "" if value is None else str(value).strip()
        rows.append((line, cells))
    body = ((line, [cells.get(key, "") for key in titles]) for line, cells in rows)
    table = from_rows(path, list(titles.values()), body)
    return dataclasses.replace(table, nested=frozenset(nested))
