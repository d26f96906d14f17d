"""Works out how a folder is laid out: Parquet files, tables beside images, or class folders."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.layouts.folder_roles import class_folders
from shortcut_core.data.layouts.folders import list_folders, list_one_class
from shortcut_core.data.listing import Listing
from shortcut_core.data.paths.split_names import parse_split, split_in_path, words
from shortcut_core.data.paths.walking import (
    ARCHIVE_SUFFIXES,
    TABLE_SUFFIXES,
    files_below,
    may_be_image,
)
from shortcut_core.data.spelling import plain_form
from shortcut_core.data.tables import parquet
from shortcut_core.data.tables.columns import CURE, NoLabels, find_columns, header_rules
from shortcut_core.data.tables.image_finder import ImageFinder
from shortcut_core.data.tables.manifest import list_rows
from shortcut_core.data.tables.reading import read_table

_NOT_LABELS = {"submission", "submissions", "prediction", "predictions", "findings"}
_CONTAINER_WORDS = {"image", "images", "imgs", "part", "batch", "masks", "data", "input"}
_MOST_TABLES = 30


def list_folder(root: Path, config: DataConfig) -> Listing:
    """Lists a folder in any of the layouts of docs/data.md."""
    paths = files_below(root)
    tables = [Path(path) for path in paths if path.lower().endswith(TABLE_SUFFIXES)]
    folders = class_folders(root)
    if len(folders) < 2:
        packed = [p for p in tables if p.suffix.lower() == ".parquet" and parquet.holds_images(p)]
        if packed:
            return list_parquet(root, packed, config)
    archives = [path for path in paths if path.lower().endswith(ARCHIVE_SUFFIXES)]
    if archives and not any(map(may_be_image, paths)):
        raise UserError(
            f"{root} holds archives and no images. Give --dataset one of them, such as "
            f"{archives[0]}, or unpack them side by side."
        )
    tables = [path for path in tables if _NOT_LABELS.isdisjoint(words(path.stem))]
    if not tables or len(tables) > _MOST_TABLES:  # So many are notes on single images.
        return _without_tables(root, paths)
    may_be_classes = len(folders) > 1 and not all(map(_is_container, folders))
    columns_wanted = config.label_column != "label" or bool(config.split_by or config.groups)
    try:
        from_tables = _list_tables(root, tables, config)
    except UserError as problem:
        if columns_wanted or (len(folders) > 1 and not may_be_classes):
            raise
        try:
            return _with_note(list_folders(root), f"No table was used. {problem}")
        except UserError:
            raise problem from None
    if may_be_classes and not columns_wanted and _folders_tell_classes(folders, from_tables):
        return _with_note(
            list_folders(root),
            f"The classes are the folders. To read {tables[0]} instead, give it as --dataset.",
        )
    return from_tables


def list_parquet(source: Path, paths: Sequence[Path], config: DataConfig) -> Listing:
    """Lists the images inside Parquet files."""
    folder = parquet.unpack_parquet(source, paths, config)
    unpacked = dataclasses.replace(config, path_column="file_name", data_dir="")
    return _list_tables(folder, sorted(folder.glob("*/metadata.jsonl")), unpacked)


def _without_tables(root: Path, paths: Sequence[str]) -> Listing:
    try:
        return list_folders(root)
    except UserError:
        if sheets := [path for path in paths if path.lower().endswith((".xls", ".xlsx"))]:
            raise UserError(
                f'{sheets[0]} may hold the classes, but cannot be read. Save it as "CSV UTF-8".'
            ) from None
        if listing := list_one_class(root):
            return listing
        raise


def _with_note(listing: Listing, note: str) -> Listing:
    listing.notes.append(note)
    return listing


def _is_container(folder: Path) -> bool:
    """Whether a name, such as images_part_1, says nothing of what the images show."""
    return not _CONTAINER_WORDS.isdisjoint(words(folder.name))


def _folders_tell_classes(folders: Sequence[Path], listing: Listing) -> bool:
    """Whether the folders are named after the table's classes, or each holds one class only."""
    classes = {plain_form(entry.label).casefold() for entry in listing.entries}
    if any(plain_form(folder.name).casefold() in classes for folder in folders):
        return True
    inside = defaultdict(set)
    for entry in listing.entries:
        inside[os.path.dirname(entry.path)].add(entry.label)
    return all(len(labels) == 1 for labels in inside.values())


def _list_tables(root: Path, paths: Sequence[Path], config: DataConfig) -> Listing:
    """Joins the tables that label images. Each one's name or folder may give its split."""
    finders: dict[Path, ImageFinder] = {}
    listings: dict[Path, Listing] = {}
    problems: dict[Path, UserError] = {}
    splits: dict[Path, str | None] = {}
    for path in paths:
        named = parse_split(path.stem)
        splits[path] = named.split if named else split_in_path(path.relative_to(root).parts[-3:-1])
        try:
            listings[path] = _list_table(path, root, splits[path], finders, config)
        except UserError as error:
            problems[path] = error
    if any(splits[path] == "train" for path in listings):
        for path in [path for path in listings if splits[path] is None]:
            del listings[path]
            problems[path] = UserError("a table that is not train, validation or test")
    if not any(entry.split == "train" for one in listings.values() for entry in one.entries):
        ranked = sorted(problems, key=lambda path: _promise(path, problems[path]), reverse=True)
        if ranked:
            raise problems[ranked[0]]
        raise UserError(f"No table in {root} lists training images. Give one as --dataset.")
    for path, problem in problems.items():
        # A damaged table of one split must not pass for a missing one.
        if path.name in (other.name for other in listings) and not isinstance(problem, NoLabels):
            raise problem
    _check_one_table_an_image(listings)
    joined = Listing.joined(list(listings.values()))
    for path, problem in problems.items():
        joined.skip(path, "no labels" if isinstance(problem, NoLabels) else str(problem))
    return joined


def _promise(path: Path, problem: UserError) -> tuple[bool, bool]:
    """Ranks tables that failed by how likely each was meant to label the training images."""
    usual = {"train", "training", "labels", "metadata", "classes", "truth"}
    return not isinstance(problem, NoLabels), not usual.isdisjoint(words(path.stem))


def _list_table(
    path: Path, root: Path, split: str | None, finders: dict[Path, ImageFinder], config: DataConfig
) -> Listing:
    """Looks for the images in the nearest folder, at the table or above it, that holds any."""
    base = path.parent
    while base != root and not any(map(may_be_image, files_below(base))):
        base = base.parent
    if config.data_dir:
        base = Path(config.data_dir).expanduser()
    finder = finders.setdefault(base, ImageFinder(base))
    table = read_table(path, header_rules(config, finder), CURE)
    listing = list_rows(table, find_columns(table, config, finder), finder, split)
    if not listing.entries:
        raise NoLabels(f"{path} gives no image a label. Fill in its column of classes.")
    return listing


def _check_one_table_an_image(listings: dict[Path, Listing]) -> None:
    source: dict[str, Path] = {}
    for path, listing in listings.items():
        shared = [source[e.path] for e in listing.entries if source.get(e.path, path) != path]
        if 2 * len(shared) > len(listing.entries):
            raise UserError(
                f"{shared[0]} and {path} label the same images. Give one of them as --dataset."
            )
        source.update((entry.path, path) for entry in listing.entries)
