"""The 15 corruptions of Hendrycks and Dietterich (2019).

Each function takes float32 images [N, H, W, C] in [0, 1], a random generator and one severity's
constants. docs/reference/corruptions.md says where they differ from the official sets.
"""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from shortcut_core.data.corruptions.constants import constants_for
from shortcut_core.data.images.reading import to_pillow

Rng = np.random.Generator


def _to_bytes(images: np.ndarray) -> np.ndarray:
    """Truncates to uint8, as the benchmark does. The small offset keeps unchanged pixels exact."""
    return (np.clip(images, 0, 1) * 255 + 1e-3).astype(np.uint8)


def gaussian_noise(images: np.ndarray, rng: Rng, deviation: float) -> np.ndarray:
    """Adds normal noise to every value."""
    return images + deviation * rng.standard_normal(images.shape, np.float32)


def shot_noise(images: np.ndarray, rng: Rng, photons: float) -> np.ndarray:
    """Draws every value from a Poisson distribution around it."""
    return rng.poisson(images * photons) / photons


def impulse_noise(images: np.ndarray, rng: Rng, fraction: float) -> np.ndarray:
    """Sets some values to black or white."""
    draws = rng.random(images.shape, np.float32)
    return np.where(draws < fraction, draws < fraction / 2, images)


def defocus_blur(images: np.ndarray, rng: Rng, radius: float, sigma: float) -> np.ndarray:
    """Blurs with a disc."""
    reach = int(radius) + 1
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    disc = (x * x + y * y <= radius**2).astype(float)
    kernel = ndimage.gaussian_filter(disc / disc.sum(), sigma, radius=1, mode="constant")
    return ndimage.correlate(images, kernel[None, :, :, None], mode="mirror")


def glass_blur(images: np.ndarray, rng: Rng, sigma: float, reach: int, passes: int) -> np.ndarray:
    """Moves pixels a little way at random, between two blurs."""

    def blur(values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(values, sigma, axes=(1, 2), mode="nearest")

    count, height, width, _ = images.shape
    pixels, each = _to_bytes(blur(images)), np.arange(count)
    for _ in range(passes):
        for y in range(height - reach, reach, -1):
            offsets = rng.integers(-reach, reach, (width + 1, 2, count))
            for x in range(width - reach, reach, -1):
                pixels[:, y, x] = pixels[each, y + offsets[x, 0], x + offsets[x, 1]]
    return blur(pixels / np.float32(255))


def line_blur(images: np.ndarray, degrees: np.ndarray, radius: int, sigma: float) -> np.ndarray:
    """ImageMagick's one-sided, Gaussian-weighted motion blur, with one angle per image."""
    count, height, width, channels = images.shape
    weights = np.exp(-(np.arange(2 * radius + 1, dtype=np.float32) ** 2) / (2 * sigma**2))
    flat, starts = images.reshape(-1, channels), np.arange(count)[:, None, None] * height * width
    blurred = np.zeros_like(images)
    for step, weight in enumerate(weights[weights > 1e-4]):
        down, across = (
            np.ceil(step * f(np.radians(degrees)) - 0.5).astype(int) for f in (np.sin, np.cos)
        )
        rows = np.clip(np.arange(height) + down[:, None], 0, height - 1)
        columns = np.clip(np.arange(width) + across[:, None], 0, width - 1)
        blurred += weight * flat.take(starts + rows[:, :, None] * width + columns[:, None, :], 0)
    return blurred / weights.sum()


def motion_blur(images: np.ndarray, rng: Rng, radius: int, sigma: float) -> np.ndarray:
    """Blurs along a line."""
    return line_blur(images, rng.uniform(-45, 45, len(images)), radius, sigma)


def centre_zoom(images: np.ndarray, factor: float) -> np.ndarray:
    """Enlarges the middle bilinearly. That is linear, so each axis is one matrix product."""

    def matrix(side: int) -> np.ndarray:
        kept = int(np.ceil(side / factor))
        start = (side - kept) // 2
        enlarged = ndimage.zoom(
            np.eye(side, dtype=np.float32)[start : start + kept],
            (factor, 1),
            order=1,
            mode="nearest",
        )
        return enlarged[(len(enlarged) - side) // 2 :][:side]

    planes = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    return (matrix(images.shape[1]) @ planes @ matrix(images.shape[2]).T).transpose(0, 2, 3, 1)


def zoom_blur(images: np.ndarray, rng: Rng, zooms: int) -> np.ndarray:
    """Averages the image with enlarged copies of it."""
    return sum((centre_zoom(images, 1 + 0.01 * n) for n in range(zooms)), images) / (zooms + 1)


def snow(images: np.ndarray, rng: Rng, *constants: Any) -> np.ndarray:
    """Adds streaks of white, and pales the image."""
    mean, deviation, zoom, threshold, radius, sigma, kept = constants
    flakes = centre_zoom(rng.normal(mean, deviation, (*images.shape[:3], 1)), zoom)
    flakes = _to_bytes(np.where(flakes < threshold, 0, flakes)) / np.float32(255)
    flakes = line_blur(flakes, rng.uniform(-135, -45, len(images)), radius, sigma)
    luma = images if images.shape[3] == 1 else images @ np.array([[0.299], [0.587], [0.114]])
    whitened = kept * images + (1 - kept) * np.maximum(images, 1.5 * luma + 0.5)
    return whitened + flakes + flakes[:, ::-1, ::-1]


def _height_maps(shape: tuple[int, ...], rng: Rng, decay: float) -> np.ndarray:
    """Wrap-around diamond-square fractals in [0, 1], shaped [N, H, W, 1]."""
    count, height, width = shape[:3]
    maps, amplitude = np.zeros((count, 1, 1)), 100.0**2
    while maps.shape[1] < max(height, width, 2):
        noise = rng.uniform(-amplitude, amplitude, (3, *maps.shape))
        right, below = maps + np.roll(maps, -1, 2), maps + np.roll(maps, -1, 1)
        centres = (right + np.roll(right, -1, 1)) / 4 + noise[0]
        finer = np.empty((count, 2 * maps.shape[1], 2 * maps.shape[2]))
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = maps, centres
        finer[:, ::2, 1::2] = (right + centres + np.roll(centres, 1, 1)) / 4 + noise[1]
        finer[:, 1::2, ::2] = (below + centres + np.roll(centres, 1, 2)) / 4 + noise[2]
        maps, amplitude = finer, amplitude / decay**2
    maps = maps - maps.min((1, 2), keepdims=True)
    return (maps / maps.max((1, 2), keepdims=True))[:, :height, :width, None]


def frost(images: np.ndarray, rng: Rng, image_weight: float, frost_weight: float) -> np.ndarray:
    """The benchmark adds photographs of frost. This adds pale blue veins from a rough fractal."""
    veins = (1 - np.abs(2 * _height_maps(images.shape, rng, 1.1) - 1)) ** 3
    ice = 0.3 + 0.35 * veins + 0.3 * _height_maps(images.shape, rng, 1.6)
    tint = np.array([0.85, 0.95, 1.0] if images.shape[3] == 3 else [0.93])
    return image_weight * images + frost_weight * ice * tint


def fog(images: np.ndarray, rng: Rng, strength: float, decay: float) -> np.ndarray:
    """Adds a fractal haze."""
    peak = images.max((1, 2, 3), keepdims=True)
    return (images + strength * _height_maps(images.shape, rng, decay)) * peak / (peak + strength)


def brightness(images: np.ndarray, rng: Rng, added: float) -> np.ndarray:
    """Raises the HSV value, which scales a pixel's channels equally and turns black into grey."""
    value = images.max(3, keepdims=True)
    hue = np.divide(images, value, out=np.ones_like(images), where=value > 0)
    return hue * np.minimum(value + added, 1)


def contrast(images: np.ndarray, rng: Rng, factor: float) -> np.ndarray:
    """Moves every value towards the image's mean."""
    means = images.mean((1, 2), keepdims=True)
    return means + factor * (images - means)


def _resampled(images: np.ndarray, sources: np.ndarray, mode: Any) -> np.ndarray:
    """Reads each image bilinearly at its own (row, column) coordinates, `sources` [N, 2, H, W]."""
    planes = [
        [ndimage.map_coordinates(plane, where, order=1, mode=mode) for plane in image]
        for image, where in zip(images.transpose(0, 3, 1, 2), sources, strict=True)
    ]
    return np.array(planes).transpose(0, 2, 3, 1)


def elastic_transform(
    images: np.ndarray, rng: Rng, amplitude: float, sigma: float, jitter: float
) -> np.ndarray:
    """Warps the image by a smooth random field."""
    count, height, width, _ = images.shape
    side, grid = min(height, width), np.indices((height, width))
    anchors = np.array([height // 2, width // 2]) + max(1, side // 3) * np.array(
        [[1, 1], [1, -1], [-1, -1]]
    )
    moved = anchors + rng.uniform(-jitter * side, jitter * side, (count, 3, 2))
    backwards = np.linalg.solve(np.dstack([moved, np.ones((count, 3))]), anchors)
    homogeneous = np.concatenate([grid, np.ones((1, height, width))])
    warped = _resampled(images, np.einsum("nij,ihw->njhw", backwards, homogeneous), "mirror")
    if not amplitude:
        return warped
    field = rng.uniform(-1, 1, (count, 2, height, width))
    field = ndimage.gaussian_filter(field, sigma * side, axes=(2, 3), truncate=3)
    return _resampled(warped, grid + amplitude * side * field, "reflect")


def _with_pillow(images: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    changed = [np.asarray(change(to_pillow(image))) for image in _to_bytes(images)]
    return np.reshape(changed, images.shape) / np.float32(255)


def pixelate(images: np.ndarray, rng: Rng, factor: float) -> np.ndarray:
    """Shrinks the image, and enlarges it again."""
    small = max(1, int(images.shape[2] * factor)), max(1, int(images.shape[1] * factor))
    box = Image.Resampling.BOX
    return _with_pillow(images, lambda image: image.resize(small, box).resize(image.size, box))


def jpeg_compression(images: np.ndarray, rng: Rng, quality: int) -> np.ndarray:
    """Saves the image as a JPEG of low quality."""

    def round_trip(image: Image.Image) -> Image.Image:
        stored = io.BytesIO()
        image.save(stored, "JPEG", quality=quality)
        return Image.open(stored)

    return _with_pillow(images, round_trip)


_FUNCTIONS: list[Callable[..., np.ndarray]] = [
    gaussian_noise,
    shot_noise,
    impulse_noise,
    defocus_blur,
    glass_blur,
    motion_blur,
    zoom_blur,
    snow,
    frost,
    fog,
    brightness,
    contrast,
    elastic_transform,
    pixelate,
    jpeg_compression,
]
CORRUPTIONS = {function.__name__: function for function in _FUNCTIONS}
SEVERITIES = (1, 2, 3, 4, 5)


def corrupt(images: np.ndarray, name: str, severity: int, rng: Rng) -> np.ndarray:
    """Corrupts uint8 images [N, H, W, 1 or 3] at a severity from 1 to 5."""
    constants = (values[severity - 1] for values in constants_for(images.shape[1:])[1][name])
    return _to_bytes(CORRUPTIONS[name](images / np.float32(255), rng, *constants))
