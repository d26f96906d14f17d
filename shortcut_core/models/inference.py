"""Runs a function over many images, a batch at a time."""

from collections.abc import Callable

import numpy as np

from shortcut_core.devices import Batch, Devices
from shortcut_core.rows import ComputedRows, Rows, prefetched, slices

_FEATURE_BATCH = 1024


def unit_range(pixels: np.ndarray) -> np.ndarray:
    """uint8 pixels as float32 in [0, 1]."""
    return pixels / np.float32(255)


def inference_batch_size(shape: tuple[int, ...]) -> int:
    """How many inputs of this shape, images or feature vectors, go through a network at once."""
    if len(shape) == 1:
        return _FEATURE_BATCH
    return int(np.clip(2**18 // (shape[0] * shape[1]), 8, 256))


def map_rows(
    devices: Devices, function: Callable[[Batch], np.ndarray], inputs: Rows, **columns: Rows
) -> np.ndarray:
    """Applies a row-wise function to batches that hold `inputs`, as `images`, and any `columns`."""

    def batch(part: slice) -> Batch:
        return {"images": inputs[part], **{name: rows[part] for name, rows in columns.items()}}

    parts = slices(inputs.shape[0], inference_batch_size(inputs.shape[1:]))
    with devices.stopwatch.timed("inference"):
        return np.concatenate([function(rows) for rows in prefetched(batch, parts)])


def map_images(
    devices: Devices, function: Callable[[Batch], np.ndarray], images: Rows, **columns: Rows
) -> np.ndarray:
    """As `map_rows`, for uint8 images, which the function is given in [0, 1]."""
    inputs = ComputedRows(images.shape, lambda asked: unit_range(images[asked]))
    return map_rows(devices, function, inputs, **columns)
