"""Runs a function over many images, a batch at a time."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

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


def in_shards(
    devices: Devices, function: Callable[[Batch], Any], cpu_rows: int, other_rows: int
) -> Callable[[Batch], Any]:
    """Wraps a row-wise function of NumPy arrays, so that it takes a large batch in shards.

    On a single CPU device, shards of `cpu_rows` run in parallel threads, which keeps every core
    busy between a network's short operations. Otherwise shards of `other_rows` run in turn.
    """
    is_one_cpu, is_traced = devices.replicas == 1 and "CPU" in devices.names[0], False

    def call(batch: Batch) -> Any:
        nonlocal is_traced
        parts = slices(len(next(iter(batch.values()))), cpu_rows if is_one_cpu else other_rows)
        shards = [{name: rows[part] for name, rows in batch.items()} for part in parts]
        found = []
        while shards and not (is_one_cpu and is_traced):
            found.append(function(shards.pop(0)))
            is_traced = True
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            found += pool.map(function, shards)
        return tf.nest.map_structure(lambda *rows: np.concatenate(rows), *found)

    return call


def map_rows(
    devices: Devices, function: Callable[[Batch], np.ndarray], inputs: Rows, **columns: Rows
) -> np.ndarray:
    """Applies a row-wise function in batches, which hold `inputs` as `images`, and `columns`."""

    def batch(part: slice) -> Batch:
        return {"images": inputs[part], **{name: rows[part] for name, rows in columns.items()}}

    parts = slices(inputs.shape[0], inference_batch_size(inputs.shape[1:]))
    with devices.stopwatch.timed("inference"):
        return np.concatenate([function(rows) for rows in prefetched(batch, parts)])


def map_images(
    devices: Devices, function: Callable[[Batch], np.ndarray], images: Rows, **columns: Rows
) -> np.ndarray:
    """Like `map_rows`, but converts uint8 images to [0, 1] first."""
    inputs = ComputedRows(images.shape, lambda asked: unit_range(images[asked]))
    return map_rows(devices, function, inputs, **columns)
