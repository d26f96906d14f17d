"""Coarse image descriptors, for testing whether the images of one subject are alike."""

from dataclasses import dataclass

import numpy as np

from shortcut_core.data.splits.thumbnails import TURNS, grey_thumbnail


@dataclass(frozen=True)
class Look:
    """Two unit vectors: an image's grey thumbnail (`layout`) and color histogram (`palette`)."""

    layout: np.ndarray
    palette: np.ndarray


def look(image: np.ndarray) -> Look:
    """Returns the descriptors of a uint8 image."""
    layout = grey_thumbnail(image).astype(np.float32)
    layout -= layout.mean()
    levels = 8 if image.shape[-1] == 3 else 32
    step = max(1, min(image.shape[:2]) // 64)
    channels = image[::step, ::step].reshape(-1, image.shape[-1]).T // (256 // levels)
    bins = np.ravel_multi_index(tuple(channels), (levels,) * len(channels))
    counts = np.bincount(bins, minlength=levels ** len(channels))
    return Look(layout / (np.linalg.norm(layout) + 1), np.sqrt(counts / counts.sum()))


def likeness(one: Look, others: list[Look]) -> np.ndarray:
    """Returns the cosine similarities [others, 2] of the layouts and of the palettes.

    Layouts are compared in the flip and rotation that matches best. The result is rounded, so that
    equal similarities compare equal.
    """
    turned = np.stack([view.turned(one.layout).ravel() for view in TURNS])
    layouts = np.stack([other.layout.ravel() for other in others]) @ turned.T
    palettes = np.stack([other.palette for other in others]) @ one.palette
    return np.column_stack([layouts.max(1), palettes]).round(4)
