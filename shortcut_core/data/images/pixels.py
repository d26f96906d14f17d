"""Small image operations on uint8 pixels."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from PIL import Image, ImageFilter

from shortcut_core.base.resources import usable_cores
from shortcut_core.base.rows import Rows, chunks
from shortcut_core.data.images.reading import to_pillow

T = TypeVar("T")

THUMBNAIL_SIDE = 48
MIDDLE_SHARE = 0.4
_IMAGES_PER_CORE = 8
_THUMBNAILS_AT_ONCE = 32
_FEWEST_VALUES_FOR_THREADS = 40_000  # For less, NumPy holds the interpreter lock most of the time.
_DETAIL_RADIUS = 3
_DETAIL_KNEE = 10.0  # In grey levels. Detail saturates for edges stronger than this.

# Opponent colors: intensity, red against blue, and green against both.
_OPPONENTS = np.array([[1, 1, 1], [1.5, 0, -1.5], [-0.75, 1.5, -0.75]], np.float32) / 3


def each_image(images: Rows) -> Iterator[np.ndarray]:
    """Yields the images one by one, reading a few megabytes at a time."""
    for part in chunks(images):
        yield from part


def in_threads(function: Callable[[np.ndarray], T], images: Iterable[np.ndarray]) -> Iterator[T]:
    """Yields `function` of each image, in order. Large images are shared among the cores."""
    remaining, cores = iter(images), usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        while some := list(itertools.islice(remaining, _IMAGES_PER_CORE * cores)):
            is_large = some[0].size >= _FEWEST_VALUES_FOR_THREADS
            yield from pool.map(function, some) if is_large else map(function, some)


def measure_each(images: Rows, measure: Callable[[np.ndarray], Sequence[float]]) -> np.ndarray:
    """Applies `measure` to every image, and returns [N, k]."""
    return np.array(list(in_threads(measure, each_image(images))), np.float32)


def measure_reduced(
    images: Rows,
    reduce: Callable[[np.ndarray], np.ndarray],
    measure: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Reduces every image, as to a thumbnail, and measures batches of the results. Returns [N, k].

    On so few pixels, a call for each image would spend most of its time in Python.
    """
    rows: list[np.ndarray] = []
    for _, alike in itertools.groupby(in_threads(reduce, each_image(images)), np.shape):
        while batch := list(itertools.islice(alike, _THUMBNAILS_AT_ONCE)):
            rows.extend(measure(np.stack(batch)))
    return np.array(rows, np.float32)


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Rounds values in 0..255 to uint8."""
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resizes a uint8 image by area averaging."""
    if image.shape[:2] == (height, width):
        return image
    smaller = to_pillow(image).resize((width, height), Image.Resampling.BOX)
    return np.asarray(smaller).reshape(height, width, -1)


def thumbnail(image: np.ndarray) -> np.ndarray:
    """Returns a float copy in [0, 1] that is too small to show blur or noise."""
    height, width = (min(side, THUMBNAIL_SIDE) for side in image.shape[:2])
    return resized(image, height, width).astype(np.float32) / 255


def middle(image: np.ndarray, share: float = MIDDLE_SHARE) -> np.ndarray:
    """Crops the central `share` of an image's height and width."""
    top, left = (int(side * (1 - share) / 2) for side in image.shape[:2])
    return image[top : image.shape[0] - top, left : image.shape[1] - left]


def intensity(image: np.ndarray) -> np.ndarray:
    """The mean of the channels, as float32 [H, W]."""
    channels = image.shape[-1]
    return image.astype(np.float32) @ np.full(channels, 1 / channels, np.float32)


def detail(image: np.ndarray) -> np.ndarray:
    """Returns fine detail, [C, H, W]: each pixel minus its local mean, squashed into (-1, 1).

    Squashing gives a faint watermark and a bold edge similar values, so a mark looks the same in
    every image, whatever lies under it.
    """
    around = np.asarray(to_pillow(image).filter(ImageFilter.BoxBlur(_DETAIL_RADIUS)))
    residual = (image.astype(np.float32) - around.reshape(image.shape)).reshape(-1, image.shape[-1])
    residual = _OPPONENTS @ residual.T if image.shape[-1] == 3 else residual.T
    residual = residual.reshape(-1, *image.shape[:2])
    return residual / (np.abs(residual) + _DETAIL_KNEE)


def bounding_box(mask: np.ndarray) -> tuple[int, int, int, int]:
    """Top, left, bottom and right of the set pixels. Bottom and right are exclusive."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    return int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1


def beyond(value: float, tolerance: float) -> float:
    """Returns 0 for a value within `tolerance` of 0, so invisible differences are not findings."""
    return float(value) if abs(value) > tolerance else 0.0


def each_beyond(values: np.ndarray, tolerance: float) -> np.ndarray:
    """`beyond` for an array."""
    return np.where(np.abs(values) > tolerance, values, 0)
