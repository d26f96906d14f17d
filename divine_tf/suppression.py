"""Ways to remove pixels from images. A pixel is an index into the flattened H * W positions."""

from collections.abc import Sequence

import numpy as np

from shortcut_core.base.rows import ComputedRows, Rows


def pixel_count(shape: Sequence[int], percent: float) -> int:
    """k, the number of pixels that one round suppresses in an image of shape (H, W, C)."""
    return max(1, round(shape[0] * shape[1] * percent / 100))


def suppress(images: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Equation 7: a copy of `images` [N, H, W, C] with every channel of `pixels` [N, k] at zero."""
    flat = images.reshape(len(images), -1, images.shape[3]).copy()
    flat[np.arange(len(images))[:, None], pixels] = 0
    return flat.reshape(images.shape)


def suppressed_rows(images: Rows, pixels: Rows) -> Rows:
    """A suppressed set X_s, computed lazily."""
    return ComputedRows(images.shape, lambda asked: suppress(images[asked], pixels[asked]))


def dense_map(pixels: np.ndarray, values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Equation 8: disjoint sparse maps, `values` [N, k, C] at `pixels` [N, k], as [N, H, W, C]."""
    dense = np.zeros((len(pixels), shape[0] * shape[1], shape[2]), values.dtype)
    dense[np.arange(len(pixels))[:, None], pixels] = values
    return dense.reshape(-1, *shape)


def suppress_at_random(images: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Section 3.4: zeroes exactly `count` random pixels of each image."""
    draws = rng.random((len(images), images.shape[1] * images.shape[2]), np.float32)
    return suppress(images, np.argpartition(draws, count - 1, axis=1)[:, :count])


def remove_intensity(
    images: np.ndarray, amounts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Label-free suppression: zeroes random pixels until `amounts` [N] of intensity is gone."""
    flat = images.reshape(len(images), -1, images.shape[3])
    order = rng.random(flat.shape[:2], np.float32).argsort(1)
    intensity = np.take_along_axis(flat.sum(2, dtype=np.int64), order, 1)
    # A pixel is zeroed if that brings the total removed nearer to the amount.
    is_zeroed = np.cumsum(intensity, 1) - intensity / 2 < amounts[:, None]
    removed = np.zeros_like(is_zeroed)
    np.put_along_axis(removed, order, is_zeroed, 1)
    return np.where(removed[..., None], 0, flat).reshape(images.shape)
