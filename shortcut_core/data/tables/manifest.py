"""Tables that list images with their classes."""

import os
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.listing import Entry, Listing
from shortcut_core.data.paths.split_names import SPLIT_NAMES
from shortcut_core.data.spelling import column_key as column_key
from shortcut_core.data.spelling import plain_form
from shortcut_core.data.tables.columns import (
    CURE,
    Columns,
    find_columns,
    header_rules,
    labels_of,
    split_column,
)
from shortcut_core.data.tables.image_finder import ImageFinder
from shortcut_core.data.tables.reading import Table, read_table

_SPLITS = SPLIT_NAMES | {"eval": "validation", "0": "train", "1": "validation", "2": "test"}


def list_manifest(path: Path, config: DataConfig) -> Listing:
    """The images of a table that the user named. Its rows are all training images, unless a
    column says otherwise or the images had to be looked for and lie in split folders.
    """
    finder = ImageFinder(Path(config.data_dir).expanduser() if config.data_dir else path.parent)
    table = read_table(path, header_rules(config, finder), CURE)
    columns = find_columns(table, config, finder)
    as_written = columns.note is None and finder.holds_paths(table.columns[columns.path])
    listing = list_rows(table, columns, finder, "train" if as_written else None)
    if config.split_column and not columns.split and (key := split_column(table, columns.labels)):
        listing.notes.append(
            f"The column {table.titles[key]} looks like splits, and was not used as such. "
            f"--split_column={key} uses it."
        )
    return listing


def list_rows(table: Table, columns: Columns, finder: ImageFinder, split: str | None) -> Listing:
    """Makes an entry of each row. With no split column and no `split`, the images' folders tell."""
    cells = table.columns[columns.path]
    as_written = finder.holds_paths(cells)
    taken = (columns.path, columns.split, *columns.labels)
    attributes = {key: column for key, column in table.columns.items() if key not in taken}
    listing = Listing([], list(attributes), notes=[columns.note] if columns.note else [])
    first_labels: dict[str, str] = {}
    for row, (cell, labels) in enumerate(zip(cells, labels_of(table, columns), strict=True)):
        where = f"{table.path}, line {table.lines[row]}"
        if not cell:
            listing.skip(where, "no path")
            continue
        if len(labels) != 1:
            listing.skip(cell, f"several labels ({', '.join(labels)})" if labels else "no label")
            continue
        [label] = labels
        stated = _stated_split(table.columns[columns.split][row], where) if columns.split else split
        file = finder.as_written(cell) if as_written else finder.find(cell, stated)
        first = first_labels.setdefault(file, label)
        if first != label and plain_form(first) != plain_form(label):
            raise UserError(f"{where}: {file} is both {first!r} and {label!r}. Keep one row.")
        values = tuple(column[row] for column in attributes.values())
        listing.entries.append(
            Entry(file, label, stated or finder.split_of(file) or "train", values)
        )
    if not (columns.split or split):
        found = [entry for entry in listing.entries if os.path.exists(entry.path)]
        if all(entry.split != "train" for entry in found):
            listing.entries = [
                Entry(e.path, e.label, "train", e.attributes) for e in listing.entries
            ]
    return listing


def _stated_split(cell: str, where: str) -> str:
    if (split := _SPLITS.get(plain_form(cell).casefold())) is None:
        raise UserError(f"{where}: the split is {cell!r}. Use train, validation or test.")
    return split
