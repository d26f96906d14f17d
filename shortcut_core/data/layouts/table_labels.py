"""Joins the tables in a folder that give its images their classes."""

import os
from dataclasses import dataclass
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.layouts.side_tables import SideTable, SideTables, is_plain
from shortcut_core.data.listing import Listing
from shortcut_core.data.paths.split_names import words
from shortcut_core.data.spelling import column_key
from shortcut_core.data.tables.answers import is_annotated
from shortcut_core.data.tables.columns import (
    Columns,
    NoLabels,
    SeveralLabels,
    UnclearLabels,
    find_columns,
    is_usual_label_column,
)
from shortcut_core.data.tables.manifest import list_rows, settle_labels

_LABEL_FILES = {"train", "training", "labels", "classes", "truth", "annotations"}
_USUAL_NAMES = {*_LABEL_FILES, "metadata"}


@dataclass(frozen=True)
class TableLabels:
    """The images that tables label, and the files that were read for it."""

    listing: Listing
    paths: list[Path]
    # The label column, if it was guessed with no hint from its name or its file's.
    guessed: str | None


def join_tables(root: Path, tables: SideTables, config: DataConfig) -> TableLabels:
    """Joins the tables that label images. Each table's name or folder may give its split.

    The reason for leaving out any table is recorded in `tables.problems`.
    """
    listings = _labelled(tables, config)
    # The same labels are often there a second time, as a workbook or a list.
    plain = {path: listing for path, listing in listings.items() if is_plain(path)}
    if _has_training(plain):
        listings = plain
    splits = {path: tables.opened[path].split for path in listings}
    if "train" in splits.values():
        for path in [path for path in listings if splits[path] is None]:
            del listings[path]
            tables.problems[path] = NoLabels(
                f"{path} is not named after a split, but other tables are."
            )
    if not _has_training(listings):
        if tables.problems:
            raise max(tables.problems.items(), key=lambda item: _likelihood_of_labels(*item))[1]
        raise UserError(f"No table in {root} lists training images. Give one as --dataset.")
    for path, problem in tables.problems.items():
        # A damaged table for one split must be reported, not ignored.
        if path.name in (other.name for other in listings) and not isinstance(problem, NoLabels):
            raise problem
    _check_one_table_per_image(listings)
    joined = Listing.joined(list(listings.values()))
    paths = [*listings, *settle_labels(joined, list(listings), tables.paths)]
    return TableLabels(joined, paths, _guessed_column(tables.opened[paths[0]], config))


def _labelled(tables: SideTables, config: DataConfig) -> dict[Path, Listing]:
    listings = {}
    for path, side in tables.opened.items():
        try:
            columns = find_columns(side.table, config, side.finder)
            listing = _list_rows(side, columns)
            if not listing.entries:
                settle_labels(listing, [path], [])  # Raises if the images have several labels.
                raise NoLabels(f"{path} gives no image a label. Fill in its column of classes.")
            if not is_plain(path) and not any(os.path.exists(e.path) for e in listing.entries):
                raise UserError(f"None of the images in {path} is here. Give --data_dir.")
        except UserError as error:
            tables.problems[path] = error
        else:
            listings[path] = listing
    return listings


def _list_rows(side: SideTable, columns: Columns) -> Listing:
    try:
        return list_rows(side.table, columns, side.finder, side.split)
    except UnclearLabels:
        raise
    # The table has labels, so the folders must not silently be used instead.
    except UserError as error:
        raise UnclearLabels(str(error)) from None


def _guessed_column(side: SideTable, config: DataConfig) -> str | None:
    table = side.table
    [key, *one_hot] = find_columns(table, config, side.finder).labels
    is_named = is_usual_label_column(key) or key == column_key(config.label_column)
    is_label_file = not _LABEL_FILES.isdisjoint(words(table.path.stem))
    is_sure = one_hot or is_named or is_label_file or is_annotated(table)
    return None if is_sure else key


def _has_training(listings: dict[Path, Listing]) -> bool:
    return any(entry.split == "train" for one in listings.values() for entry in one.entries)


def _likelihood_of_labels(path: Path, problem: UserError) -> tuple[bool, ...]:
    """Ranks unusable tables by how likely each was meant to label the training images."""
    return (
        isinstance(problem, SeveralLabels),
        isinstance(problem, UnclearLabels),
        not isinstance(problem, NoLabels),
        not _USUAL_NAMES.isdisjoint(words(path.stem)),
        is_plain(path),
    )


def _check_one_table_per_image(listings: dict[Path, Listing]) -> None:
    source: dict[str, Path] = {}
    for path, listing in listings.items():
        shared = [source[e.path] for e in listing.entries if source.get(e.path, path) != path]
        if 2 * len(shared) > len(listing.entries):
            raise UnclearLabels(
                f"{shared[0]} and {path} label the same images. Give one of them as --dataset."
            )
        source.update((entry.path, path) for entry in listing.entries)
