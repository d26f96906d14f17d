"""Distinguishes a difference in image quality from a difference in what the images show.

A plus sign has more edge than a disc, and red on grey has less contrast than green, so their
spectra differ even with no blur. As a control, each image is redrawn with its own shapes and
colours but with one common quality. Any difference that remains between the redrawn classes is due
to their content.
"""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from shortcut_core.cues.quality.edits import compressed
from shortcut_core.cues.quality.measures import MEASURES, PERIODIC, measure_quality
from shortcut_core.data.images.pixels import in_threads, resized, to_bytes
from shortcut_core.data.images.reading import to_pillow

_EDGE_WINDOW = 9  # In pixels of the doubled image.
_EDGE_CONTRAST = 24  # Grey levels. A smaller step is left smooth.
_USUAL_JPEG = 75
_NOISE_BY_CONTENT = 0.05  # Edges and clipping move an estimate of noise by about this share.
_TIMES_CONTENT = 2.0  # A redrawing is not exact, so a real difference must be this much larger.


def _with_hard_edges(image: np.ndarray) -> np.ndarray:
    """The image at twice its size, with every edge made a step."""
    height, width, channels = image.shape
    smooth = to_pillow(image).filter(ImageFilter.GaussianBlur(0.8))
    doubled = np.asarray(smooth.resize((2 * width, 2 * height), Image.Resampling.BILINEAR))
    doubled = doubled.reshape(2 * height, 2 * width, channels)
    window = (_EDGE_WINDOW, _EDGE_WINDOW, 1)
    low, high = ndimage.minimum_filter(doubled, window), ndimage.maximum_filter(doubled, window)
    nearer = np.where(doubled - low < high - doubled, low, high)
    return np.where(high - low > _EDGE_CONTRAST, nearer, doubled)


def _redrawn(
    sharp: np.ndarray, noise: float, color_noise: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Halves `sharp` three ways: with hard edges, anti-aliased, and anti-aliased as JPEG."""
    height, width, channels = sharp[::2, ::2].shape
    grain = color_noise / np.sqrt(2) * rng.standard_normal((height, width, channels), np.float32)
    grain += noise * rng.standard_normal((height, width, 1)) - grain.mean(-1, keepdims=True)
    hard, soft = to_bytes(sharp[::2, ::2] + grain), to_bytes(resized(sharp, height, width) + grain)
    return [hard, soft, compressed(soft, _USUAL_JPEG)]


def _class_gaps(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the distance of each class's mean from the other images' mean, [classes, ...]."""
    return np.abs(
        [values[labels == c].mean(0) - values[labels != c].mean(0) for c in np.unique(labels)]
    )


def set_by_content(
    images: Iterable[np.ndarray], values: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns a mask of the MEASURES whose class differences are explained by content alone.

    The periodic measure is never masked. A periodic pattern survives redrawing, and that measure
    already ignores shapes.
    """
    noises = np.isin([measure.name for measure in MEASURES], ["noise", "color_noise"])
    usual = np.median(values, 0)
    noise, color_noise = usual[noises]
    sharpened = in_threads(_with_hard_edges, images)
    drawn = (one for sharp in sharpened for one in _redrawn(sharp, noise, color_noise, rng))
    measured = np.array(list(in_threads(measure_quality, drawn)))
    controls = measured.reshape(len(labels), -1, len(MEASURES))
    by_content = _class_gaps(controls, labels).max((0, 1))
    by_content[noises] += _NOISE_BY_CONTENT * usual[noises]
    is_content = _class_gaps(values, labels).max(0) < _TIMES_CONTENT * by_content
    return is_content & [measure is not PERIODIC for measure in MEASURES]
