"""Runs a function over many images, a batch at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from shortcut_core.base.resources import usable_cores
from shortcut_core.base.rows import ComputedRows, Rows, prefetched, slices
from shortcut_core.runtime.devices import Batch, Devices

_FEATURE_BATCH = 1024


def unit_range(pixels: np.ndarray) -> np.ndarray:
    """Converts uint8 pixels to float32 in [0, 1]."""
    return pixels / np.float32(255)


def inference_batch_size(shape: tuple[int, ...]) -> int:
    """Returns the inference batch size for images or feature vectors of this shape."""
    if len(shape) == 1:
        return _FEATURE_BATCH
    return int(np.clip(2**18 // (shape[0] * shape[1]), 8, 256))


def at_one_length(
    devices: Devices, function: Callable[[Batch], Any], length: int
) -> Callable[[Batch], Any]:
    """Under XLA, pads each batch to `length` rows, since XLA compiles again for every length."""
    if not devices.xla:
        return function

    def call(batch: Batch) -> Any:
        count = len(next(iter(batch.values())))
        if count in (0, length):
            return function(batch)
        padded = {name: rows[np.arange(length) % count] for name, rows in batch.items()}
        return tf.nest.map_structure(lambda rows: rows[:count], function(padded))

    return call


def in_shards(
    devices: Devices, function: Callable[[Batch], Any], rows: int
) -> Callable[[Batch], Any]:
    """Wraps a row-wise function of NumPy arrays, to take a large batch in shards of `rows`.

    On a single CPU device the shards run in parallel threads, which keeps every core busy between
    a network's short operations. Otherwise they run in turn.
    """
    function, threads, is_traced = at_one_length(devices, function, rows), usable_cores(), False

    def call(batch: Batch) -> Any:
        nonlocal is_traced
        parts = slices(len(next(iter(batch.values()))), rows)
        shards = [{name: values[part] for name, values in batch.items()} for part in parts]
        found = []
        while shards and not (devices.is_one_cpu and is_traced):
            found.append(function(shards.pop(0)))
            is_traced = True
        with ThreadPoolExecutor(threads) as pool:
            found += pool.map(function, shards)
        return tf.nest.map_structure(lambda *values: np.concatenate(values), *found)

    return call


def map_rows(
    devices: Devices, function: Callable[[Batch], np.ndarray], inputs: Rows, **columns: Rows
) -> np.ndarray:
    """Applies a row-wise function in batches, which hold `inputs` as `images`, and `columns`."""

    def batch(part: slice) -> Batch:
        return {"images": inputs[part], **{name: rows[part] for name, rows in columns.items()}}

    size = inference_batch_size(inputs.shape[1:])
    parts, function = slices(inputs.shape[0], size), at_one_length(devices, function, size)
    with devices.stopwatch.timed("inference"):
        return np.concatenate([function(rows) for rows in prefetched(batch, parts)])


def map_images(
    devices: Devices, function: Callable[[Batch], np.ndarray], images: Rows, **columns: Rows
) -> np.ndarray:
    """Like `map_rows`, but converts uint8 images to [0, 1] first."""
    inputs = ComputedRows(images.shape, lambda asked: unit_range(images[asked]))
    return map_rows(devices, function, inputs, **columns)
