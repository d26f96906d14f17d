"""Takes the forms in which the Python API is given images: arrays, DataFrames and tf.data."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.config.words import WordsConfig
from shortcut_core.data import arrays
from shortcut_core.data.dataset import Dataset

_READING = ("path_column", "label_column", "split_column", "data_dir", "cache_dir")


def is_frame(value: Any) -> bool:
    """Whether it is a pandas DataFrame. Importing pandas to ask would slow every command."""
    return hasattr(value, "iloc") and hasattr(value, "columns")


def _reading(chosen: Mapping[str, Any]) -> DataConfig:
    return DataConfig(**{name: chosen[name] for name in _READING if name in chosen})


def data_in_memory(data: Any, chosen: Mapping[str, Any]) -> tuple[Dataset | None, dict[str, Any]]:
    """Returns the Dataset if `data` is in memory, and the user's settings with `dataset` set."""
    if data is None:
        return None, dict(chosen)
    if isinstance(data, str | os.PathLike):
        return None, {**chosen, "dataset": os.fspath(data)}
    if isinstance(data, Dataset):
        return data, {**chosen, "dataset": data.name}
    if isinstance(data, tuple) and len(data) in (2, 3):
        dataset = arrays.from_arrays(*data)
    elif hasattr(data, "element_spec"):
        dataset = arrays.from_tf_data(data, cache_dir=_reading(chosen).cache_dir)
    elif is_frame(data):
        from shortcut_core.data.frames import read_frame

        read = read_frame(data, _reading(chosen))
        if not isinstance(read, Dataset):
            return None, {**chosen, **read}
        dataset = read
    else:
        raise UserError(
            "Data must be a name, a path, (images, labels), (images, labels, conditions), a pandas "
            f"DataFrame, a tf.data.Dataset or a Dataset, not a value of type {type(data).__name__}."
        )
    names = WordsConfig(class_names=chosen.get("class_names", ())).class_names
    if len(set(names)) == len(names) == len(dataset.classes) and "=" not in "".join(names):
        dataset = with_named_classes(dataset, names)
    return dataset, {**chosen, "dataset": dataset.name}


def with_named_classes(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """If the labels are whole numbers that are positions in `names`, gives them those names.

    Any other dataset is returned as it is, as is one whose labels already are among the names.
    """
    by_position = {str(position): name for position, name in enumerate(names)}
    if set(dataset.classes) <= set(names) or not set(dataset.classes) <= set(by_position):
        return dataset
    return dataclasses.replace(
        dataset, classes=tuple(map(by_position.__getitem__, dataset.classes))
    )


def images_in_memory(images: Any, chosen: Mapping[str, Any]) -> np.ndarray | list[str]:
    """Images without labels: uint8 [N, H, W, C], or a list of paths if they were given as such.

    `images` is an array, a sequence of arrays or paths, a DataFrame or a tf.data.Dataset.
    """
    if is_frame(images):
        from shortcut_core.data.frames import frame_images

        return frame_images(images, _reading(chosen))
    if hasattr(images, "element_spec"):
        elements = arrays.unbatched(images).as_numpy_iterator()
        return arrays.as_pixels([arrays.image_of(element) for element in elements])
    if isinstance(images, str | os.PathLike):
        return [os.fspath(images)]
    if isinstance(images, Iterable) and getattr(images, "ndim", 1) == 1:
        images = list(images)
        if all(isinstance(item, str | os.PathLike) for item in images):
            return list(map(os.fspath, images))
    return arrays.as_pixels(images)
