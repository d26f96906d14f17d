"""Edits that give an image the blur, noise, compression or fine marks of a donor image."""

import io

import numpy as np
from PIL import Image, ImageFilter
from scipy import fft, ndimage

from shortcut_core.cues.quality.measures import (
    BANDS,
    PEAK,
    band_levels,
    frequencies,
    grid_depth,
    noise_level,
    peak_heights,
    power_spectrum,
    step_profiles,
)
from shortcut_core.cues.swaps import pairwise
from shortcut_core.data.images.pixels import intensity, to_bytes
from shortcut_core.data.images.reading import to_pillow

_GRID = 0.05
_JPEG_QUALITIES = (5, 8, 12, 20, 30, 50)
_MEDIAN_SIDE = 112
_MEDIAN_WINDOW = 5


def compressed(image: np.ndarray, quality: int) -> np.ndarray:
    """Returns the image after JPEG compression."""
    buffer = io.BytesIO()
    to_pillow(image).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer)).reshape(image.shape)


def _swap_one(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives the image the donor's sharpness, periodic patterns, noise and JPEG blocks."""
    own, wanted = intensity(image), intensity(donor)
    shape, powers = own.shape, (power_spectrum(own), power_spectrum(wanted))
    extra_noise = np.sqrt(max(0.0, noise_level(wanted) ** 2 - noise_level(own) ** 2))
    gains = np.exp((band_levels(powers[1], shape) - band_levels(powers[0], shape)) / 2)
    gains = np.minimum(gains, 1 if extra_noise > 2 else 2)
    gain = np.interp(frequencies(shape)[0], (BANDS[:-1] + BANDS[1:]) / 2, gains)
    peaks = np.maximum(peak_heights(powers[0], shape), peak_heights(powers[1], shape)) > PEAK
    spectrum = np.where(
        ndimage.maximum_filter(peaks, 5, mode=("wrap", "constant"))[..., None],
        fft.rfft2(donor.astype(np.float32), axes=(0, 1)),
        fft.rfft2(image.astype(np.float32), axes=(0, 1)) * gain[..., None].astype(np.float32),
    )
    swapped = fft.irfft2(spectrum, shape, axes=(0, 1))
    swapped += extra_noise * rng.standard_normal((*shape, 1), np.float32)
    own_tint, tint = (
        noise_level(p[..., 0].astype(np.float32) - p[..., -1]) for p in (image, donor)
    )
    if tint > own_tint + 1:
        grain = rng.standard_normal(image.shape, np.float32) * tint / np.sqrt(2)
        swapped += grain - grain.mean(-1, keepdims=True)
    return _with_blocks(to_bytes(swapped), own, wanted)


def _with_blocks(swapped: np.ndarray, own: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Compresses an edited image if the donor (`wanted`) is blockier than the original (`own`)."""
    grid = grid_depth(step_profiles(wanted))
    if grid < grid_depth(step_profiles(own)) + _GRID:
        return swapped
    versions = [compressed(swapped, quality) for quality in _JPEG_QUALITIES]
    return min(versions, key=lambda v: abs(grid_depth(step_profiles(intensity(v))) - grid))


def _with_fine_marks(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Adds what a median filter takes out of the donor: lines, specks and lettering."""
    whole = to_pillow(donor)
    small = whole.copy()
    small.thumbnail((_MEDIAN_SIDE, _MEDIAN_SIDE), Image.Resampling.BOX)
    smooth = small.filter(ImageFilter.MedianFilter(_MEDIAN_WINDOW))
    smooth = smooth.resize(whole.size, Image.Resampling.BILINEAR)
    return image.astype(np.float32) + donor - np.asarray(smooth).reshape(donor.shape)


def _blurred_like(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Applies the Gaussian blur that reduces the image's detail to the donor's in every band."""
    own, wanted = (
        band_levels(power_spectrum(intensity(p)), image.shape[:2]) for p in (image, donor)
    )
    squared = np.square((BANDS[:-1] + BANDS[1:]) / 2)
    variance = np.max((own - wanted)[1:4] / (4 * np.pi**2 * (squared[1:4] - squared[0])))
    deviation = np.sqrt(max(0.0, variance))
    return ndimage.gaussian_filter(image.astype(np.float32), (deviation, deviation, 0))


def _grained_like(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Denoises the image if it is noisier than the donor, then adds noise to the donor's level."""
    wanted = noise_level(intensity(donor))
    if noise_level(intensity(image)) > 1.5 * wanted + 0.5:
        image = _median(image)
    missing = np.sqrt(max(0.0, wanted**2 - noise_level(intensity(image)) ** 2))
    return image + missing * np.sqrt(3) * rng.uniform(-1, 1, (*image.shape[:2], 1))


def _median(image: np.ndarray) -> np.ndarray:
    return np.asarray(to_pillow(image).filter(ImageFilter.MedianFilter(3))).reshape(image.shape)


def _with_finest_detail(
    image: np.ndarray, donor: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Replaces the finest detail with noise that has the donor's spectrum and JPEG blocks.

    Randomising the phases keeps the donor's noise and gratings, but removes its shapes, such as a
    crack.
    """
    coarse, donors = (
        ndimage.gaussian_filter(p.astype(np.float32), (1.5, 1.5, 0)) for p in (image, donor)
    )
    shape = image.shape[:2]
    phases = np.exp(1j * np.angle(fft.rfft2(rng.standard_normal(shape))))[..., None]
    grain = fft.irfft2(fft.rfft2(donor - donors, axes=(0, 1)) * phases, shape, axes=(0, 1))
    return _with_blocks(to_bytes(coarse + grain), intensity(image), intensity(donor))


SWAP = pairwise(_swap_one)
FINE_MARKS = pairwise(_with_fine_marks)
"""A swap for marks that differ in every image, such as hairs, which are measured as detail."""
TEST_EDITS = tuple(map(pairwise, (_blurred_like, _grained_like, _with_finest_detail)))
