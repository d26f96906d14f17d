"""Reads a pandas DataFrame that has a row for each image."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.arrays import as_pixels, assemble
from shortcut_core.data.cache import cache_folder
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.spelling import column_key
from shortcut_core.data.tables.columns import is_usual_label_column
from shortcut_core.data.tables.image_finder import IMAGE_NAME
from shortcut_core.data.tables.manifest import stated_split

NAME = "DataFrame"
_COLUMNS_SHOWN = 12


def _first_value(column: pd.Series) -> Any:
    return next(iter(column.dropna()), None)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_image(value: Any) -> bool:
    if _is_path(value):
        return bool(IMAGE_NAME.fullmatch(os.fspath(value)))
    return isinstance(value, Image.Image) or len(getattr(value, "shape", ())) in (2, 3)


def _named_column(frame: pd.DataFrame, config: DataConfig, role: str) -> Any:
    """The column that --ROLE_column names. Only a setting left at its default may name none."""
    if frame.empty:
        raise UserError(f"The {NAME} is empty. Give it a row for each image.")
    titles = {column_key(str(title)): title for title in frame.columns}
    if len(titles) < len(frame.columns):
        raise UserError(f"Two columns of the {NAME} have the same name. Rename one.")
    wanted = column_key(getattr(config, f"{role}_column"))
    if wanted not in titles and wanted not in (role, ""):
        raise _no_column(frame, role, f"has no column {wanted!r}")
    return titles.get(wanted)


def _no_column(frame: pd.DataFrame, role: str, problem: str) -> UserError:
    titles = ", ".join(map(str, frame.columns[:_COLUMNS_SHOWN]))
    return UserError(f"The {NAME} {problem}. Give {role}_column one of {titles}.")


def _image_column(frame: pd.DataFrame, config: DataConfig) -> Any:
    """The column that --path_column names, or else the only one that holds images."""
    if (named := _named_column(frame, config, "path")) is not None:
        return named
    found = [title for title in frame.columns if _is_image(_first_value(frame[title]))]
    if len(found) != 1:
        count = "several columns" if found else "no column"
        raise _no_column(frame, "path", f"has {count} of image paths or arrays")
    return found[0]


def _label_column(frame: pd.DataFrame, config: DataConfig) -> Any:
    """The column that --label_column names, or else the only one with a name such as `class`."""
    if (named := _named_column(frame, config, "label")) is not None:
        return named
    found = [title for title in frame.columns if is_usual_label_column(str(title))]
    if len(found) != 1:
        raise _no_column(frame, "label", "has no column named label")
    return found[0]


def _absolute_paths(column: pd.Series, config: DataConfig) -> list[str]:
    """Relative paths start at --data_dir, or at the working folder. A missing path is empty."""
    base = Path(config.data_dir).expanduser()
    return [os.path.abspath(base / cell) if _is_path(cell) else "" for cell in column]


def _as_text(column: pd.Series) -> np.ndarray:
    """The cells as a CSV would hold them. A missing cell is empty."""
    return np.where(column.isna(), "", column.to_numpy(object).astype(str))


def frame_images(frame: pd.DataFrame, config: DataConfig) -> np.ndarray | list[str]:
    """The frame's images without their labels: uint8 [N, H, W, C], or a list of paths."""
    column = frame[_image_column(frame, config)]
    if _is_path(_first_value(column)):
        return _absolute_paths(column, config)
    return as_pixels(list(column))


def read_frame(frame: pd.DataFrame, config: DataConfig) -> Dataset | Mapping[str, str]:
    """A frame of arrays as a dataset, or for a frame of paths, the settings that read it.

    Paths are saved in the cache as a manifest. The files can then be decoded later, at the size
    that the run's model needs, exactly as if the user had given that manifest.
    """
    images, labels = _image_column(frame, config), _label_column(frame, config)
    split = _named_column(frame, config, "split")
    attributes = {
        str(title): _as_text(frame[title])
        for title in frame.columns
        if title not in (images, labels, split)
        and pd.api.types.is_scalar(_first_value(frame[title]))
    }
    splits = np.full(len(frame), "train")
    if split is not None:
        cells = zip(frame.index, _as_text(frame[split]).tolist(), strict=True)
        splits = np.array([stated_split(cell, f"Row {row} of the {NAME}") for row, cell in cells])
    held = frame_images(frame, config)
    if isinstance(held, list):
        columns = {str(images): held, str(labels): _as_text(frame[labels].convert_dtypes())}
        columns |= {} if split is None else {str(split): splits}
        path = _cached_manifest(pd.DataFrame(columns | attributes), config)
        return {"dataset": str(path), "path_column": str(images), "label_column": str(labels)}
    parts = {}
    for name in dict.fromkeys(splits.tolist()):
        rows = splits == name
        own = {title: values[rows] for title, values in attributes.items()}
        parts[name] = (held if rows.all() else held[rows], frame[labels].to_numpy()[rows], own)
    return assemble(NAME, parts)


def _cached_manifest(table: pd.DataFrame, config: DataConfig) -> Path:
    text = table.to_csv(index=False, lineterminator="\n")
    path = cache_folder(config).absolute() / "tables" / files.digest(text) / f"{NAME}.csv"
    with files.atomic_write(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")
    return path
