"""Runs a function over many images, a batch at a time."""

from collections.abc import Callable

import numpy as np

from shortcut_core.devices import Batch
from shortcut_core.rows import Rows, prefetched, slices
from shortcut_core.stages import Workspace


def unit_range(pixels: np.ndarray) -> np.ndarray:
    return pixels / np.float32(255)


def inference_batch_size(shape: tuple[int, ...]) -> int:
    return int(np.clip(2**18 // (shape[0] * shape[1]), 8, 256))


def map_images(
    workspace: Workspace, function: Callable[[Batch], np.ndarray], images: Rows, **columns: Rows
) -> np.ndarray:
    """Applies a row-wise function to batches of `images`, in [0, 1], and any other `columns`."""

    def batch(part: slice) -> Batch:
        return {"images": unit_range(images[part]), **{k: v[part] for k, v in columns.items()}}

    parts = slices(images.shape[0], inference_batch_size(images.shape[1:]))
    with workspace.timed("inference"):
        return np.concatenate([function(rows) for rows in prefetched(batch, parts)])
