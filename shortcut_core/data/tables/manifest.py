"""Tables that list images with their classes."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.listing import Entry, Listing
from shortcut_core.data.paths.split_names import SPLIT_NAMES
from shortcut_core.data.paths.walking import files_in, holds_images
from shortcut_core.data.spelling import NO_LABEL, means_no_label, plain_form, whole_number
from shortcut_core.data.spelling import column_key as column_key
from shortcut_core.data.tables import findings, tags
from shortcut_core.data.tables.answers import is_annotated
from shortcut_core.data.tables.columns import (
    Columns,
    SeveralLabels,
    find_columns,
    is_usual_label_column,
    one_hot_labels,
)
from shortcut_core.data.tables.formats import read_image_table
from shortcut_core.data.tables.image_finder import ImageFinder
from shortcut_core.data.tables.lists import class_list
from shortcut_core.data.tables.reading import Table

_SPLITS = SPLIT_NAMES | {"eval": "validation", "0": "train", "1": "validation", "2": "test"}
_SEVERAL = "several labels"
_STRAY_REPEATS = 0.1


def list_manifest(path: Path, config: DataConfig) -> Listing:
    """Lists the images of a table that the user gave as the dataset.

    All its rows are training images, unless it has a split column, or its images had to be searched
    for and were found in split folders.
    """
    finder = ImageFinder(Path(config.data_dir).expanduser() if config.data_dir else _base(path))
    table = read_image_table(path, config, finder)
    columns = find_columns(table, config, finder)
    as_written = columns.note is None and finder.holds_paths(table.columns[columns.path])
    listing = list_rows(table, columns, finder, "train" if as_written else None)
    settle_labels(listing, [path], files_in(path.parent))
    return listing


def list_rows(table: Table, columns: Columns, finder: ImageFinder, split: str | None) -> Listing:
    """Makes an entry for each image. With no split column or `split`, folders give the split."""
    cells = table.columns[columns.path]
    as_written = finder.holds_paths(cells)
    # A few repeated images do not mean that the rows are bounding boxes.
    has_boxes = len(_repeated_rows(table, columns)) > _STRAY_REPEATS * len(set(cells))
    of_boxes = _columns_of_boxes(table, columns) if has_boxes else set()
    taken = {columns.path, columns.split, *columns.labels, *columns.superseded}
    taken |= table.nested | of_boxes
    attributes = {key: column for key, column in table.columns.items() if key not in taken}
    listing = Listing([], list(attributes), notes=[columns.note] if columns.note else [])
    first_labels: dict[str, str] = {}
    listed: set[tuple[str, str | None]] = set()
    for row, labels in labels_by_row(table, columns).items():
        cell, where = cells[row], f"{table.path}, line {table.lines[row]}"
        if not cell:
            listing.skip(where, "no path")
            continue
        if labels is None or len(labels) != 1:
            if (cell, None) not in listed:
                listing.skip(cell, _why_no_class(labels))
            listed.add((cell, None))
            continue
        [label] = labels
        stated = stated_split(table.columns[columns.split][row], where) if columns.split else split
        file = finder.as_written(cell) if as_written else finder.find(cell, stated)
        first = first_labels.setdefault(file, label)
        if first != label and plain_form(first) != plain_form(label):
            raise SeveralLabels(f"{where}: {file} is both {first!r} and {label!r}. Keep one row.")
        stated = stated or finder.split_of(file) or "train"
        if (file, stated) not in listed:
            values = tuple(column[row] for column in attributes.values())
            listing.entries.append(Entry(file, label, stated, values))
        listed.add((file, stated))
    if not (columns.split or split):
        found = [entry for entry in listing.entries if os.path.exists(entry.path)]
        if all(entry.split != "train" for entry in found):
            listing.entries = [dataclasses.replace(e, split="train") for e in listing.entries]
    return listing


def settle_labels(listing: Listing, tables: Sequence[Path], beside: Sequence[Path]) -> list[Path]:
    """Cleans the labels of all of a dataset's `tables` together. Returns any other file used.

    Images with several tags are skipped. Numeric labels in text lists are replaced by class names,
    if one of the files `beside` them has the names.
    """
    joined = tags.joined_tags({entry.label for entry in listing.entries})
    listing.leave_out(
        {e.path: _why_no_class(joined[e.label]) for e in listing.entries if e.label in joined}
    )
    several = [item for item in listing.skipped if item["reason"].startswith(_SEVERAL)]
    if len(several) > len(listing.entries):
        raise SeveralLabels(
            f"In {tables[0]}, most images have {several[0]['reason']}, and an image can have only "
            "one class. Add a column of 1 and 0 for one tag, and name it with --label_column."
        )
    labels = {entry.label for entry in listing.entries}
    is_list = labels and all(path.suffix.lower() == ".txt" for path in tables)
    if not (found := is_list and class_list(beside, labels)):
        return []
    path, names = found
    listing.entries = [dataclasses.replace(e, label=names[e.label]) for e in listing.entries]
    listing.notes.append(f"The classes' names come from {path.name}.")
    return [path]


def stated_split(cell: str, where: str) -> str:
    """Returns the split that a cell names."""
    number = whole_number(cell)
    name = plain_form(cell).casefold().rstrip(".") if number is None else str(number)
    if name not in _SPLITS:
        raise UserError(f"{where}: the split is {cell!r}. Use train, validation or test.")
    return _SPLITS[name]


def _base(path: Path) -> Path:
    """Returns the table's folder, or its parent if it is an `annotations` folder with no images."""
    folder = path.parent
    is_apart = path.suffix.lower() == ".json" and folder.absolute().name.lower() == "annotations"
    if is_apart and not holds_images(folder):
        return folder.absolute().parent
    return folder


def _why_no_class(labels: Sequence[str] | None) -> str:
    if labels is None:
        return "the finding is uncertain (-1)"
    return f"{_SEVERAL} ({', '.join(labels)})" if labels else NO_LABEL


def labels_by_row(table: Table, columns: Columns) -> dict[int, list[str] | None]:
    """Returns the labels of each row's image, or None for a finding that is marked uncertain.

    An image may have a row for each of its boxes, or for each annotator.
    """
    labels = _own_labels(table, columns)
    if _columns_of_boxes(table, columns) or is_annotated(table):
        for rows in _repeated_rows(table, columns):
            if any(found := [labels[row] for row in rows]):
                labels.update(dict.fromkeys(rows, tags.tags_in(found)))
    return labels


def _own_labels(table: Table, columns: Columns) -> dict[int, list[str] | None]:
    if len(columns.labels) > 1:
        marked = one_hot_labels(table, columns.labels)
        return {
            row: [t for t in found if not means_no_label(t)] for row, found in enumerate(marked)
        }
    [key] = columns.labels
    others = (other for other in table.columns if other not in (columns.path, columns.split))
    if not is_usual_label_column(key) and key in (found := findings.finding_columns(table, others)):
        marks = findings.read_finding(table, key, found)
        return {row: None if m is None else tags.tags_in(m) for row, m in enumerate(marks)}
    return dict(enumerate(tags.read_cells(table.columns[key])))


def _repeated_rows(table: Table, columns: Columns) -> list[list[int]]:
    """Returns the rows of each image that has several."""
    rows = defaultdict(list)
    for row, cell in enumerate(table.columns[columns.path]):
        rows[cell, columns.split and table.columns[columns.split][row]].append(row)
    return [same for (cell, _), same in rows.items() if cell and len(same) > 1]


def _columns_of_boxes(table: Table, columns: Columns) -> set[str]:
    """Returns the columns that vary between one image's rows, and so describe boxes."""
    repeated = _repeated_rows(table, columns)
    return {
        key
        for key, cells in table.columns.items()
        if key not in columns.labels
        and 2 * sum(len({cells[row] for row in rows}) > 1 for rows in repeated) > len(repeated)
    }
