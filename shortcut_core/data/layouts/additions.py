"""Adds held-out labels, splits and subjects from tables to images whose classes are known."""

import dataclasses
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.layouts.folders import UNLABELLED_SPLIT
from shortcut_core.data.layouts.side_tables import SideTable, SideTables
from shortcut_core.data.listing import Entry, Listing
from shortcut_core.data.paths.source_names import is_subject_column
from shortcut_core.data.paths.walking import files_below, may_be_image
from shortcut_core.data.spelling import NO_LABEL, column_key, loose_form
from shortcut_core.data.tables.columns import (
    NoLabels,
    find_columns,
    image_columns,
    is_usual_label_column,
)
from shortcut_core.data.tables.lists import class_list
from shortcut_core.data.tables.manifest import labels_by_row, stated_split

_NO_COLUMN = {"", "none", "copies"}  # The values of --split_by that are not column names.
# A column of any name may identify subjects if it has many values and they repeat.
_FEW_VALUES = 5
_LEAST_REPEATS = 1.2


@dataclass(frozen=True)
class _Rows:
    """The row of each existing image in a table, and its split if the table gives one."""

    side: SideTable
    rows: Mapping[str, int]
    splits: Mapping[str, str]
    free: Sequence[str]  # The columns other than those of images and splits.


def add_from_tables(listing: Listing, tables: SideTables, config: DataConfig) -> None:
    """Takes whatever is useful from the tables that were not used for the classes."""
    found = {}
    for path, side in tables.opened.items():
        try:
            if path not in tables.used and side.table.lines:
                found[path] = _read_rows(side, config)
        except UserError as error:
            tables.problems.setdefault(path, error)
    for path, rows in found.items():
        if used := _add_held_out(listing, rows, list(found.values()), tables.paths, config):
            tables.used.update(used)
            listing.notes.append(f"The classes of held-out images come from {path.name}.")
    _apply_splits(listing, found, tables)
    _add_attributes(listing, found, tables, config)


def asked_attributes(config: DataConfig) -> set[str]:
    """Returns the columns that --split_by and --groups name."""
    subjects = {column_key(config.split_by or "")} - _NO_COLUMN
    return subjects | set(map(column_key, config.groups))


def _key(path: str) -> str:
    return os.path.abspath(path)


def _read_rows(side: SideTable, config: DataConfig) -> _Rows:
    table = side.table
    path, split = image_columns(table, config, side.finder)
    files = side.finder.find_all(table.columns[path], side.split)
    rows = {_key(file): row for row, file in enumerate(files) if os.path.isfile(file)}
    splits = dict.fromkeys(rows, side.split) if side.split else {}
    if split:
        cells = table.columns[split]
        splits = {
            file: stated_split(cells[row], f"{table.path}, line {table.lines[row]}")
            for file, row in rows.items()
        }
        # As numbers, splits are 0, 1 and 2. Other lists have 1 for "is a training image".
        if set(cells) <= {"0", "1"}:
            raise UserError(
                f"In {table.path}, the splits are 0 and 1, and either could mean training. Write "
                "train and test."
            )
    return _Rows(side, rows, splits, [key for key in table.columns if key not in (path, split)])


def _add_held_out(
    listing: Listing,
    rows: _Rows,
    others: Sequence[_Rows],
    paths: Sequence[Path],
    config: DataConfig,
) -> list[Path]:
    """Adds the held-out images that have a class only in this table. Returns the files used."""
    known = {_key(entry.path): entry.label for entry in listing.entries}
    splits = {
        file: split
        for file in rows.rows
        if file not in known
        and (split := rows.splits.get(file) or rows.side.finder.split_of(file))
        and split != "train"
    }
    labels = _labels(rows, set(map(loose_form, set(known.values()))), config) if splits else {}
    labels = {file: labels[file] for file in splits if file in labels}
    if not labels:
        return []
    names, used = _class_names(set(labels.values()), known, rows, others, paths, config)
    if not names:
        return []
    blank = ("",) * len(listing.attribute_names)
    listing.entries += [Entry(f, names[label], splits[f], blank) for f, label in labels.items()]
    _update_skipped(listing, set(labels))
    return [rows.side.table.path, *used]


def _labels(rows: _Rows, classes: set[str], config: DataConfig) -> dict[str, str]:
    """Returns each image's label, from the label column or else a column that holds `classes`."""
    table = rows.side.table
    try:
        columns = find_columns(table, config, rows.side.finder)
    except UserError:
        named = [key for key in rows.free if _are_classes(set(table.columns[key]), classes)]
        if len(named) != 1:
            return {}
        chosen = dataclasses.replace(config, label_column=named[0])
        columns = find_columns(table, chosen, rows.side.finder)
    by_row = labels_by_row(table, columns)
    found = ((file, by_row.get(row)) for file, row in rows.rows.items())
    return {file: labels[0] for file, labels in found if labels and len(labels) == 1}


def _are_classes(labels: set[str], classes: set[str]) -> bool:
    labels = labels - {""}
    return bool(labels) and 2 * sum(loose_form(label) in classes for label in labels) >= len(labels)


def _class_names(
    labels: set[str],
    known: Mapping[str, str],
    rows: _Rows,
    others: Sequence[_Rows],
    paths: Sequence[Path],
    config: DataConfig,
) -> tuple[dict[str, str], list[Path]]:
    """Maps a table's labels to class names. Also returns any other files that were needed."""
    table, classes = rows.side.table, set(map(loose_form, set(known.values())))
    for other in others:  # A table of training images shows what the same labels mean.
        theirs = _labels(other, classes, config)
        pairs = {(label, known[file]) for file, label in theirs.items() if file in known}
        names = dict(pairs)
        if len(pairs) == len(names) == len(set(names.values())) and labels <= names.keys():
            return names, [other.side.table.path]
    if _are_classes(labels, classes):
        return {label: label for label in labels}, []
    listed = class_list(paths, labels)
    if listed and _are_classes(set(listed[1].values()), classes):
        return listed[1], [listed[0]]
    is_label_column = len(rows.free) == 1 and rows.free[0].startswith("column_")
    if len(labels) < 2 or not (is_label_column or any(map(is_usual_label_column, rows.free))):
        return {}, []  # The values are placeholders, as in Kaggle's test tables, or are not labels.
    raise UserError(
        f"{table.path} has labels such as {min(labels)!r}, but training has classes such as "
        f"{min(known.values())!r}. Use the training classes' names, or add a classes.txt with a "
        "name on each line."
    )


def _update_skipped(listing: Listing, added: set[str]) -> None:
    """Removes the `added` images from `skipped`, listing a folder's other images one by one."""
    before, listing.skipped = listing.skipped, []
    for item in before:
        inside = files_below(Path(item["path"])) if item["reason"] == UNLABELLED_SPLIT else []
        left = [path for path in inside if _key(path) not in added]
        if len(left) < len(inside):
            for path in filter(may_be_image, left):
                listing.skip(path, NO_LABEL)
        elif _key(item["path"]) not in added:
            listing.skipped.append(item)


def _apply_splits(listing: Listing, found: Mapping[Path, _Rows], tables: SideTables) -> None:
    """Moves training images to the splits that the tables list them in."""
    training = {_key(entry.path) for entry in listing.entries if entry.split == "train"}
    lists = {path: rows.splits for path, rows in found.items() if training & rows.splits.keys()}
    stated = {(file, split) for splits in lists.values() for file, split in splits.items()}
    counts = Counter(file for file, _ in stated)
    held_out = {file: split for file, split in sorted(stated) if split != "train"}
    # If train.csv gave the classes, the same ids in test.csv refer to other images.
    gave_classes = [
        side for path, side in tables.opened.items() if path in tables.used - lists.keys()
    ]
    if any(side.split == "train" for side in gave_classes):
        held_out = {file: split for file, split in held_out.items() if split != "test"}
    if training.isdisjoint(held_out):
        return
    if (
        2 * sum(counts[file] > 1 for file in held_out) > len(held_out)
        or training <= held_out.keys()
    ):
        for path in lists:  # Such as the lists of ten folds.
            tables.problems[path] = NoLabels(f"{path} and the lists beside it give no one split.")
        return
    trained = {file for file, split in stated if split == "train"}
    unlisted = training - counts.keys() if trained else set()
    listing.leave_out(
        {e.path: "in no list of splits" for e in listing.entries if _key(e.path) in unlisted}
    )
    # An image that is listed for both training and testing stays in training.
    moved = {file: held_out[file] for file in (training - trained) & held_out.keys()}
    listing.entries = [
        dataclasses.replace(entry, split=moved.get(_key(entry.path), entry.split))
        for entry in listing.entries
    ]
    tables.used.update(lists)
    listing.notes.append(f"The splits come from {', '.join(path.name for path in lists)}.")


def _add_attributes(
    listing: Listing, found: Mapping[Path, _Rows], tables: SideTables, config: DataConfig
) -> None:
    """Adds the columns that the user asked for, and those that may identify subjects."""
    asked = asked_attributes(config)
    files = {_key(entry.path) for entry in listing.entries}
    classes = len({entry.label for entry in listing.entries})
    values: dict[str, dict[str, str]] = {}
    for path, rows in found.items():
        for key in rows.free:
            cells = rows.side.table.columns[key]
            filled = [cells[row] for row in rows.rows.values() if cells[row]]
            has_many = max(classes, _FEW_VALUES) < len(set(filled)) <= len(filled) / _LEAST_REPEATS
            is_flat = key not in rows.side.table.nested
            is_wanted = key in asked or is_subject_column(key) or (has_many and is_flat)
            if is_wanted and key not in listing.attribute_names and files & rows.rows.keys():
                values.setdefault(key, {}).update((f, cells[row]) for f, row in rows.rows.items())
                tables.used.add(path)
                listing.notes.append(f"The attribute {key} comes from {path.name}.")
    for key, by_file in values.items():
        listing.attribute_names = [*listing.attribute_names, key]
        listing.entries = [
            dataclasses.replace(e, attributes=(*e.attributes, by_file.get(_key(e.path), "")))
            for e in listing.entries
        ]
