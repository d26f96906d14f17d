"""Finds and opens the tables and lists in a folder of images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.listing import Listing
from shortcut_core.data.paths.non_examples import is_run
from shortcut_core.data.paths.split_names import parse_split, split_in_path, words
from shortcut_core.data.paths.walking import (
    PLAIN_TABLE_SUFFIXES,
    TABLE_SUFFIXES,
    holds_images,
    may_be_image,
)
from shortcut_core.data.tables.columns import NoLabels
from shortcut_core.data.tables.formats import read_image_table
from shortcut_core.data.tables.image_finder import ImageFinder
from shortcut_core.data.tables.reading import Table

_UNREAD_SUFFIXES = (".xls", ".ods", ".mat")
_PROSE = {"readme", "license", "licence", "copyright", "citation", "requirements"}
_NOT_LABELS = {"submission", "submissions", "prediction", "predictions", "findings"}
_MOST_TABLES = 30  # Of one format. If there are more, they describe single images or classes.


@dataclass(frozen=True)
class SideTable:
    """A table, where its images are looked for, and the split that its name or folder gives."""

    table: Table
    finder: ImageFinder
    split: str | None


@dataclass
class SideTables:
    """A folder's tables and lists. Each ends up either in `used` or reported as unused."""

    paths: list[Path]
    opened: dict[Path, SideTable] = field(default_factory=dict)
    problems: dict[Path, UserError] = field(default_factory=dict)
    used: set[Path] = field(default_factory=set)

    def name_unused(self, listing: Listing) -> None:
        """Lists the unused tables first in `listing.skipped`, and removes the used ones from it."""
        paths = set(map(str, self.paths))
        others = [item for item in listing.skipped if item["path"] not in paths]
        listing.entries = [entry for entry in listing.entries if entry.path not in paths]
        listing.skipped = []
        for path in self.paths:
            if path not in self.used:
                why = self.problems.get(path, "It adds no labels or splits.")
                listing.skip(path, f"not used. {why}".replace(str(path), path.name))
        listing.skipped += others


def is_plain(path: Path) -> bool:
    """Returns whether the file's format is only ever used for tables, as CSV is."""
    return path.suffix.lower() in PLAIN_TABLE_SUFFIXES


def open_tables(root: Path, paths: Sequence[str], config: DataConfig) -> SideTables:
    """Opens the files under `root` that may be tables of several images."""
    tables = SideTables(_candidates(root, paths))
    finders: dict[Path, ImageFinder] = {}
    formats = [path.suffix.lower() for path in tables.paths]
    crowded = {suffix for suffix in set(formats) if formats.count(suffix) > _MOST_TABLES}
    for path in tables.paths:
        named = parse_split(path.stem)
        try:
            _check_worth_reading(path, path.suffix.lower() in crowded and not _is_list_of(path))
            base = _base(path, root, config)
            finder = finders.setdefault(base, ImageFinder(base))
            split = named.split if named else split_in_path(path.relative_to(root).parts[-3:-1])
            tables.opened[path] = SideTable(read_image_table(path, config, finder), finder, split)
        except UserError as error:
            tables.problems[path] = error
    return tables


def _candidates(root: Path, paths: Sequence[str]) -> list[Path]:
    """Returns possible tables: not READMEs, runs' files, or notes like 7.txt beside 7.jpg."""
    found = [Path(p) for p in paths if p.lower().endswith(TABLE_SUFFIXES + _UNREAD_SUFFIXES)]
    if not found:
        return []
    names = {os.path.basename(path) for path in paths if may_be_image(path)}
    names |= {os.path.splitext(name)[0] for name in names}
    return [
        path
        for path in found
        if (is_plain(path) or (path.stem not in names and _PROSE.isdisjoint(words(path.stem))))
        and not any(is_run(root / folder) for folder in path.relative_to(root).parents[:-1])
    ]


def _is_list_of(path: Path) -> bool:
    """Returns whether a name, such as val_annotations, is that of a whole split's list."""
    named = parse_split(path.stem)
    is_numbered = any(map(str.isdecimal, path.stem))
    return named is not None and not is_numbered and set(named.rest) <= {"annotations", "labels"}


def _check_worth_reading(path: Path, is_one_of_many: bool) -> None:
    if path.suffix.lower() in _UNREAD_SUFFIXES:
        raise UserError(f'{path} may hold the classes, but cannot be read. Save it as "CSV UTF-8".')
    if not _NOT_LABELS.isdisjoint(words(path.stem)):
        raise NoLabels(
            f"{path} is named like a file of predictions. To use it as labels, give it as "
            "--dataset."
        )
    if is_one_of_many:
        raise NoLabels(f"{path} is one of over {_MOST_TABLES} such files. Give one as --dataset.")


def _base(path: Path, root: Path, config: DataConfig) -> Path:
    """Returns the nearest folder, at the table or above it, that holds any images."""
    if config.data_dir:
        return Path(config.data_dir).expanduser()
    base = path.parent
    while base != root and not holds_images(base):
        base = base.parent
    return base
