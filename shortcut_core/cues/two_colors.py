"""Measures color in images of one flat color on another, such as drawn shapes, signs and digits.

An average over such an image mostly measures the object's area, which depends on its shape. So only
the two colors themselves are measured.
"""

import numpy as np
from scipy import ndimage

from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import Rows

_LARGEST_SIDE = 96
_ROUNDS = 3
_CORE_PIXELS = 9
_EDGE = 2  # Pixels this close to the other part are ignored, as they may blend both colors.
_LAG = 2
_STUDIED_IMAGES = 100
_DISTINCT = 0.1  # The distance in chroma between two colors that nobody would confuse.
_FEWEST_COLORED = 0.25
_MAX_RESIDUAL_CHROMA = 0.02
"""The limit on `_residual_chroma` that nine images in ten must meet.

Drawn shapes stay under 0.01, even as noisy JPEGs. Photographs of leaves and of blood cells on plain
backgrounds reach 0.07.
"""


def _sampled(image: np.ndarray) -> np.ndarray:
    """Returns a small copy in [0, 1]. It skips pixels, since averaging would mix the two colors."""
    step = -(-max(image.shape[:2]) // _LARGEST_SIDE)
    return image[::step, ::step] / np.float32(255)


def _chroma(small: np.ndarray) -> np.ndarray:
    return small - small.mean(2, keepdims=True)


def _parts(small: np.ndarray) -> list[np.ndarray]:
    """Returns one or two masks [h, w], from 2-means on the first principal component of chroma."""
    smooth = ndimage.gaussian_filter(_chroma(small), (0.7, 0.7, 0))
    flat = (smooth - smooth.mean((0, 1))).reshape(-1, 3)
    along = smooth @ np.linalg.eigh(flat.T @ flat)[1][:, -1]
    upper = along > (along.min() + along.max()) / 2
    for _ in range(_ROUNDS):
        if upper.any() and not upper.all():
            upper = along > (along[upper].mean() + along[~upper].mean()) / 2
    return [part for part in (upper, ~upper) if part.any()]


def _residual_chroma(image: np.ndarray) -> float:
    """Returns the chroma variance within the parts, relative to the squared distance between them.

    It uses the covariance of pixels a few steps apart, which excludes sensor noise. It is NaN if
    the parts have about the same color.
    """
    small = _sampled(image)
    chroma, parts = _chroma(small), _parts(small)
    means = [np.median(chroma[part], 0) for part in parts]
    if (distance := np.linalg.norm(means[0] - means[-1])) < _DISTINCT:
        return np.nan
    rest = np.zeros_like(chroma)
    for part, mean in zip(parts, means, strict=True):
        inside = ndimage.binary_erosion(part, iterations=_EDGE, border_value=1)
        rest[inside] = chroma[inside] - mean
    shared = np.sum(rest[_LAG:] * rest[:-_LAG]) + np.sum(rest[:, _LAG:] * rest[:, :-_LAG])
    return float(shared / (2 * rest[..., 0].size) / distance**2)


def have_two_colors(images: Rows) -> bool:
    """Returns whether the images consist of two flat colors. One-color images are ignored."""
    some = np.sort(generator("two colors").permutation(images.shape[0])[:_STUDIED_IMAGES])
    residuals = np.array([_residual_chroma(image) for image in images[some]])
    if np.isfinite(residuals).mean() < _FEWEST_COLORED:
        return False
    return bool(np.nanquantile(residuals, 0.9) < _MAX_RESIDUAL_CHROMA)


def two_colors(image: np.ndarray) -> np.ndarray:
    """Returns an image in [0, 1] with one pixel for each part: the color deep inside that part.

    The same number of pixels is used for every part, so that the noise does not reveal its size.
    """
    small, colors = _sampled(image), []
    for part in _parts(small):
        depth = ndimage.distance_transform_edt(part).ravel()
        core = np.argsort(-depth, kind="stable")[: min(_CORE_PIXELS, part.sum())]
        colors.append(np.median(small.reshape(-1, 3)[core], 0))
    return np.array([colors])
