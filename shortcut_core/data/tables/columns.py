"""Decides which of a table's columns hold the image, the class and the split."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.paths.source_names import is_source_column
from shortcut_core.data.paths.split_names import SPLIT_NAMES
from shortcut_core.data.spelling import column_key
from shortcut_core.data.tables.answers import is_annotated, other_versions, possible_answers
from shortcut_core.data.tables.findings import finding_columns, has_uncertain
from shortcut_core.data.tables.image_finder import IMAGE_NAME, ImageFinder, spread
from shortcut_core.data.tables.reading import HeaderRule, Table, header_with, unknown_form

CURE = (
    "Add a first row such as path,label, or name your columns with --path_column, --label_column "
    "and --split_column."
)
_PATH_COLUMNS = (
    *("path", "file_name", "filename", "filepath", "file_path", "filepaths", "file", "fname"),
    *("image_path", "img_path", "image_filename", "img_filename", "image_name", "img_name"),
    *("image", "img", "image_id", "imageid", "img_id", "id", "id_code"),
)
_LABEL_COLUMNS = (
    *("label", "labels", "label_name", "label_id", "class", "classes", "class_name", "classname"),
    *("class_id", "classid", "class_label", "category", "category_id", "category_name", "target"),
    *("y", "dx", "diagnosis", "breed", "species", "level"),
)
_SPLIT_COLUMNS = ("set", "subset", "data_set", "dataset", "partition", "phase", "usage")
_MASK_FILE = re.compile(rf"{IMAGE_NAME.pattern}|.+\.(nii|nii\.gz|nrrd|npy)", re.IGNORECASE)
_TRUTH = {"true": "1", "false": "0", "": "0"}
_MOSTLY = 0.9
_FEW_ROWS = 10
_NAMES_SHOWN = 12


class NoLabels(UserError):
    """The table lists images and nothing else, as that of an unlabelled test split does."""


class UnclearLabels(UserError):
    """Several of a table's columns could hold the classes, and none is the clear choice."""


class SeveralLabels(UnclearLabels):
    """A table does hold labels, but not one class for each image."""


@dataclass(frozen=True)
class Columns:
    """The keys in `Table.columns` of the image, class and split columns.

    If there are several `labels`, they are one-hot columns, each named after its class.
    """

    path: str
    labels: tuple[str, ...]
    split: str | None
    note: str | None  # Says which columns were chosen, if the user did not name them.
    superseded: tuple[str, ...] = ()  # Older versions of the labels, which are ignored.


def is_usual_path_column(title: str) -> bool:
    """Returns whether `title` is a common name for a column of images."""
    return column_key(title) in _PATH_COLUMNS


def is_usual_label_column(title: str) -> bool:
    """Returns whether `title` is a common name for a column of classes."""
    return column_key(title) in _LABEL_COLUMNS


def header_rules(config: DataConfig, finder: ImageFinder) -> list[HeaderRule]:
    """Returns the rules for finding the header row, in the order in which to try them.

    The header has the columns that the settings name, or a common name for a column of images, or
    is the row above the first image.
    """

    def has_usual_name(rows: Sequence[list[str]]) -> int | None:
        names = {column_key(config.path_column), *_PATH_COLUMNS}
        fits = (sum(map(bool, row)) > 1 and names & set(map(column_key, row)) for row in rows)
        return next((position for position, fit in enumerate(fits) if fit), None)

    def lies_above_images(rows: Sequence[list[str]]) -> int | None:
        lists_image = (len(row) > 1 and any(map(finder.matches, filter(None, row))) for row in rows)
        first = next((position for position, found in enumerate(lists_image) if found), 0)
        # In a list with no header, the row above may name an image that is missing.
        is_header = first and not any(map(IMAGE_NAME.fullmatch, rows[first - 1]))
        return first - 1 if is_header else None

    named = header_with(map(column_key, (config.path_column, config.label_column)))
    return [named, has_usual_name, lies_above_images]


def find_columns(table: Table, config: DataConfig, finder: ImageFinder) -> Columns:
    """Returns the columns that the settings name, and infers those left at their defaults."""
    if not table.lines:
        raise NoLabels(f"{table.path} has no rows. List an image in each.")
    label = _named_column(table, config, "label")
    path, split = image_columns(table, config, finder)
    free = [key for key in table.columns if key not in (path, split)]
    superseded: tuple[str, ...] = ()
    if is_annotated(table):
        # A column named label may have been imported with the images, and corrected since.
        key = label if label and label != "label" else _answer_column(table, free)
        stale = {"label", *other_versions(table, key, free)} - {key}
        labels: tuple[str, ...] = (key,)
        superseded = tuple(other for other in free if other in stale)
    else:
        labels = (label,) if label else _label_columns(table, free)
    cells = spread(table.columns[labels[0]])
    if 2 * sum(bool(_MASK_FILE.fullmatch(cell)) for cell in cells) > len(cells):
        raise UserError(
            f"In {table.path}, the labels are files such as {cells[0]}: masks, and not classes. "
            "Give each image one class, in a table with the columns path and label."
        )
    taken = []
    if labels != (label,) or not _named_column(table, config, "path"):
        kind = "column" if len(labels) == 1 else "one-hot columns"
        taken.append(f"the images are in the column {table.titles[path]}")
        taken.append(f"the classes in the {kind} {_listed(table, labels)}")
    if split and not _named_column(table, config, "split"):
        taken.append(f"the splits are in the column {table.titles[split]}")
    if superseded:
        taken.append(f"the other labels in {_listed(table, superseded)} are not used")
    note = f"{table.path.name}: {', and '.join(taken)}." if taken else None
    return Columns(path, labels, split, note, superseded)


def image_columns(table: Table, config: DataConfig, finder: ImageFinder) -> tuple[str, str | None]:
    """Returns the column of images, and the column of splits if there is one."""
    path, split = (_named_column(table, config, role) for role in ("path", "split"))
    taken = (path, split, column_key(config.label_column))
    if not split and config.split_column:
        split = _split_column(table, taken, named=bool(path) and taken[-1] in table.columns)
    free = [key for key in table.columns if key not in (*taken, split, *table.nested)]
    return path or _path_column(table, free, finder), split


def one_hot_labels(table: Table, keys: Sequence[str]) -> list[list[str]]:
    """Returns, for each row, the titles of the one-hot columns that are set."""
    marks = _marks(table, keys)
    marks[np.isnan(marks).any(1)] = 0
    titles = [table.titles[key] for key in keys]
    return [[titles[i] for i in np.flatnonzero(row)] for row in marks]


def _named_column(table: Table, config: DataConfig, role: str) -> str | None:
    """Returns the column that a setting names. Only a default name may be missing."""
    name = getattr(config, f"{role}_column")
    if column_key(name) in table.columns:
        return column_key(name)
    if column_key(name) in (role, ""):
        return None
    raise UserError(
        f"{table.path} has no column {name!r}. "
        f"Give --{role}_column one of {_listed(table, list(table.columns))}."
    )


def _listed(table: Table, keys: Sequence[str]) -> str:
    shown = ", ".join(table.titles[key][:40] for key in keys[:_NAMES_SHOWN])
    return f"{shown}, ..." if len(keys) > _NAMES_SHOWN else shown


def _split_column(table: Table, taken: Collection[str | None], named: bool) -> str | None:
    """Returns a column that holds only the names of splits, if there is one.

    If its own name is unusual, or the path and label columns were `named`, it must hold both train
    and another split.
    """
    for key, cells in table.columns.items():
        splits = {SPLIT_NAMES.get(cell.casefold()) for cell in set(cells) if cell}
        is_plain = (key in _SPLIT_COLUMNS and not named) or ("train" in splits and len(splits) > 1)
        if is_plain and splits and None not in splits and key not in taken:
            return key
    return None


def _path_column(table: Table, free: Sequence[str], finder: ImageFinder) -> str:
    """Returns the column whose cells refer to the most images."""
    usual = [key for key in _PATH_COLUMNS if key in free]
    if found := [key for key in usual if finder.holds_paths(table.columns[key])]:
        return found[0]
    images = {}
    for key in free:
        cells = spread(table.columns[key])
        images[key] = {found[0] for cell in cells if (found := finder.matches(cell))}
    most = max(map(len, images.values()), default=0)
    if not most:
        if any(IMAGE_NAME.match(table.columns[key][0]) for key in table.nested):
            raise unknown_form(table.path)
        raise UserError(
            f"No column of {table.path} names an image in {finder.base}. Give --data_dir the "
            f"images' folder, and --path_column one of {_listed(table, free)}."
        )
    candidates = [key for key in free if len(images[key]) >= _MOSTLY * most]
    if preferred := [key for key in usual if key in candidates]:
        return preferred[0]
    if any(images[key] != images[candidates[0]] for key in candidates):
        raise UserError(
            f"{table.path} has images in the columns {_listed(table, candidates)}. "
            "Name one with --path_column."
        )
    return candidates[0]


def _label_columns(table: Table, free: Sequence[str]) -> tuple[str, ...]:
    free = [key for key in free if any(table.columns[key])]
    flat = [key for key in free if key not in table.nested]
    if not set(flat).isdisjoint(_LABEL_COLUMNS):
        free = flat
    else:  # Columns of lists hold boxes or the like, unless they are named like labels.
        free = [key for key in free if key in flat or key in _LABEL_COLUMNS]
    if not free:
        raise NoLabels(f"{table.path} has no labels. Add a column named label.")
    usual = [key for key in free if key in _LABEL_COLUMNS]
    one_hot = _one_hot_columns(table, free)
    findings = finding_columns(table, free)
    if one_hot and set(usual) <= set(one_hot) and not has_uncertain(table, findings):
        return one_hot
    if findings and not usual and not _are_equivalent(table, free):
        problem = SeveralLabels if has_uncertain(table, findings) else UnclearLabels
        raise problem(
            f"{table.path} has a column for each of {_listed(table, findings)}, and an image can "
            f"have only one class. Pick one, as in --label_column={findings[0]}."
        )
    # A column in which every row differs holds ids or captions.
    repeating = [key for key in free if len(set(table.columns[key])) < len(table.lines)]
    if not (usual or repeating) and len(table.lines) > _FEW_ROWS:
        raise NoLabels(
            f"{table.path} has no classes: every row differs in {_listed(table, free)}. "
            "Add a column named label."
        )
    varied = [key for key in repeating if len(set(table.columns[key]) - {""}) > 1]
    candidates = usual or varied or repeating or free
    if _are_equivalent(table, candidates):
        key = _worded(table, candidates)
        if all(map(is_source_column, candidates)):
            raise NoLabels(
                f"{table.path} has no column of classes. Add one named label, or give "
                f"--label_column={key} if that holds them."
            )
        return (key,)
    raise (SeveralLabels if usual else UnclearLabels)(
        f"{table.path} could have its classes in any of {_listed(table, candidates)}. "
        "Name one with --label_column. An image can have only one class."
    )


def _answer_column(table: Table, free: Sequence[str]) -> str:
    """Infers the column of classes in a labelling tool's export."""
    candidates = possible_answers(table, free)
    if table.unread:
        raise SeveralLabels(
            f"The answers in {table.path} are of the kind {', '.join(sorted(set(table.unread)))}, "
            "and not choices or labels. If they are the classes, give "
            f"--label_column={candidates[0]}."
        )
    if not candidates:
        raise NoLabels(f"{table.path} has no labels. Export it once the images are annotated.")
    if "label" in candidates:
        rivals = [] if table.answers else other_versions(table, "label", candidates)
        # `choice` is what Label Studio's own template for classification calls the answer.
        candidates = [key for key in candidates if key in ("label", "choice", *rivals)]
    if _are_equivalent(table, candidates):
        return _worded(table, candidates)
    cure = ", or delete the others if it is label" if "label" in candidates else ""
    raise SeveralLabels(
        f"{table.path} could have the annotators' classes in any of {_listed(table, candidates)}. "
        f"Name one with --label_column{cure}."
    )


def _worded(table: Table, keys: Sequence[str]) -> str:
    """Of equivalent columns, such as class_id and class_name, returns the one that has words."""
    return min(keys, key=lambda key: all(map(str.isdecimal, spread(table.columns[key]))))


def _are_equivalent(table: Table, keys: Sequence[str]) -> bool:
    columns = [table.columns[key] for key in keys]
    combinations = len(set(zip(*columns, strict=True)))
    return all(len(set(column)) == combinations for column in columns)


def _mark(cell: str) -> float:
    """Parses any spelling of 0 or 1. Returns NaN for anything else."""
    try:
        number = float(_TRUTH.get(cell.casefold(), cell).replace(",", "."))
    except ValueError:
        return np.nan
    return number if number in (0, 1) else np.nan


def _marks(table: Table, keys: Sequence[str]) -> np.ndarray:
    """[rows, keys] of 0, 1 and NaN."""
    columns = []
    for key in keys:
        meaning = {cell: _mark(cell) for cell in set(table.columns[key])}
        columns.append([meaning[cell] for cell in table.columns[key]])
    return np.array(columns, np.float32).T


def _one_hot_columns(table: Table, free: Sequence[str]) -> tuple[str, ...]:
    """Returns the 0/1 columns if nearly every row sets exactly one, ignoring one extra column."""
    marks = _marks(table, free)
    filled = np.array([sum(map(bool, table.columns[key])) for key in free])
    is_binary = np.isnan(marks).sum(0) <= (1 - _MOSTLY) * filled
    binary = [key for key, chosen in zip(free, is_binary, strict=True) if chosen]
    if len(binary) < 2:
        return ()
    marks = marks[:, is_binary]
    totals = marks.sum(1)
    readable = np.isfinite(totals)
    if not (totals[readable] == 1).all() and len(binary) > 2:
        for position, key in enumerate(binary):
            if ((totals - marks[:, position])[readable] == 1).all():
                return tuple(other for other in binary if other != key)
    return tuple(binary) if np.mean(totals == 1) >= _MOSTLY else ()
