"""Works out how a folder is laid out: Parquet files, tables beside images, or class folders."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.layouts.additions import add_from_tables, asked_attributes
from shortcut_core.data.layouts.folder_roles import class_folders
from shortcut_core.data.layouts.folders import add_held_out_folders, list_folders, list_one_class
from shortcut_core.data.layouts.side_tables import SideTables, is_plain, open_tables
from shortcut_core.data.layouts.table_labels import TableLabels, join_tables
from shortcut_core.data.listing import Listing
from shortcut_core.data.paths.source_names import is_container, is_source
from shortcut_core.data.paths.walking import ARCHIVE_SUFFIXES, files_below, may_be_image
from shortcut_core.data.spelling import loose_form, whole_number
from shortcut_core.data.tables import parquet, tags
from shortcut_core.data.tables.columns import NoLabels, SeveralLabels, UnclearLabels


def list_folder(root: Path, config: DataConfig) -> Listing:
    """Lists a folder in any of the layouts of docs/guides/data.md.

    Every table or list in it is either used, or reported as unused among the skipped files.
    """
    paths = files_below(root)
    folders = [folder.name for folder in class_folders(root)]
    if len(folders) < 2:
        stored = [Path(path) for path in paths if path.lower().endswith(".parquet")]
        if packed := list(filter(parquet.holds_images, stored)):
            return list_parquet(root, packed, config)
    archives = [path for path in paths if path.lower().endswith(ARCHIVE_SUFFIXES)]
    if archives and not any(map(may_be_image, paths)):
        raise UserError(
            f"{root} holds archives and no images. Give --dataset one of them, such as "
            f"{archives[0]}, or unpack them side by side."
        )
    tables = open_tables(root, paths, config)
    if tables.paths:
        listing = _with_classes(root, folders, tables, config)
    else:
        listing = _by_folders(root, config)
    add_from_tables(listing, tables, config)
    tables.name_unused(listing)
    return listing


def list_parquet(source: Path, paths: Sequence[Path], config: DataConfig) -> Listing:
    """Lists the images inside Parquet files."""
    folder = parquet.unpack_parquet(source, paths, config)
    unpacked = dataclasses.replace(config, path_column="file_name", data_dir="")
    tables = open_tables(folder, sorted(map(str, folder.glob("*/metadata.jsonl"))), unpacked)
    found = join_tables(folder, tables, unpacked)
    tables.used.update(found.paths)
    tables.name_unused(found.listing)
    return found.listing


def _by_folders(root: Path, config: DataConfig) -> Listing:
    try:
        return list_folders(root, config.class_level)
    except UserError:
        if listing := list_one_class(root):
            return listing
        raise


def _with_classes(
    root: Path, folders: Sequence[str], tables: SideTables, config: DataConfig
) -> Listing:
    """Lists the images with their classes, from the tables, the `folders` or the file names."""
    are_containers = len(folders) > 1 and all(map(is_container, folders))
    is_named = config.label_column != DataConfig.label_column
    try:
        found = join_tables(root, tables, config)
    except UserError as problem:
        has_table = any(map(is_plain, tables.paths)) or isinstance(problem, UnclearLabels)
        if (has_table and (is_named or are_containers)) or (is_named and tables.opened):
            raise
        if _hides_classes(problem, folders, tables):
            raise UserError(
                f"{problem}\nIf the folders, such as {folders[0]}, are the classes, move the "
                "table out of the dataset's folder."
            ) from None
        try:
            return _by_folders(root, config)
        except UserError:
            if isinstance(problem, NoLabels) and not has_table:
                raise
            raise problem from None
    attributes = asked_attributes(config)
    if found.guessed in attributes:  # The user has said that this column is an attribute.
        return _by_folders(root, config)
    wants_table = is_named or (attributes and all(map(is_plain, found.paths)))
    if not (wants_table or are_containers) and (
        listing := _preferred_folders(root, folders, found, config)
    ):
        for path in found.paths:
            tables.problems[path] = UserError(
                f"The classes are the folders. To read {path} instead, give it as --dataset."
            )
        return listing
    tables.used.update(found.paths)
    add_held_out_folders(found.listing, root)
    return found.listing


def _hides_classes(problem: UserError, folders: Sequence[str], tables: SideTables) -> bool:
    """Returns whether the classes seem to be in the unusable table, and not in the folders."""
    if len(folders) < 2 or not isinstance(problem, UnclearLabels):
        return False
    if all(map(is_source, folders)):
        return True
    if not isinstance(problem, SeveralLabels):
        return False
    names = set(map(loose_form, folders))
    for side in tables.opened.values():
        for cells in (list(side.table.titles.values()), *side.table.columns.values()):
            labels = {tag for found in tags.read_cells(list(set(cells))) for tag in found}
            if names & set(map(loose_form, labels)):
                return False
    return True


def _preferred_folders(
    root: Path, folders: Sequence[str], found: TableLabels, config: DataConfig
) -> Listing | None:
    """Lists the images by folder or file name, or returns None if the tables should be used."""
    labels = {os.path.abspath(entry.path): entry.label for entry in found.listing.entries}
    classes = set(map(loose_form, set(labels.values())))
    are_numbers = all(whole_number(label) is not None for label in classes)
    may_be_classes = len(folders) > 1
    is_table = all(map(is_plain, found.paths))
    if not may_be_classes and (is_table or not (are_numbers or len(classes) == 1)):
        return None
    try:
        listing = list_folders(root, config.class_level)
    except UserError:
        return None
    training = {os.path.abspath(e.path): e.label for e in listing.entries if e.split == "train"}
    shared = {file: (name, labels[file]) for file, name in training.items() if file in labels}
    if not shared:  # The tables label only held-out images.
        return listing if may_be_classes else None
    if classes & set(map(loose_form, folders)):
        _check_agreement(shared, found.paths[0])
        return dataclasses.replace(listing, doubt="")
    if config.class_level:
        return listing
    if (folders and all(map(is_source, folders))) or (listing.doubt and not found.guessed):
        return None
    inside = defaultdict(set)
    for file, (name, label) in shared.items():
        inside[os.path.dirname(file) if may_be_classes else name].add(label)
    # A labelling tool's labels take precedence over the folders, unless they are all the same.
    is_export = any(path.suffix.lower() in (".json", ".xml") for path in found.paths)
    if is_export and len(classes) > 1 and not are_numbers:
        return None
    if all(len(labels) == 1 for labels in inside.values()):
        return listing
    if may_be_classes and found.guessed:
        raise UserError(
            f"The classes could be the folders ({', '.join(folders[:3])}) or a column of "
            f"{found.paths[0]}. Give --label_column={found.guessed}, or move the table away."
        )
    return None


def _check_agreement(shared: dict[str, tuple[str, str]], table: Path) -> None:
    """Raises UserError if the table labels an image with the name of another class folder."""
    names = {name for name, _ in shared.values()}
    pairs = {(name, label): file for file, (name, label) in shared.items()}
    for (name, label), file in pairs.items():
        is_other = loose_form(label) != loose_form(name)
        if is_other and loose_form(label) in map(loose_form, names) and whole_number(label) is None:
            raise UserError(
                f"{file} is in the folder {name}, but {table} labels it {label!r}. If the table "
                "is right, give it as --dataset. Otherwise move the table out of the folder."
            )
