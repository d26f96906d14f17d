"""`quality`: blur, noise, compression, upscaling and periodic patterns.

Resizing hides all of these, so they are measured on a crop of the original file.
"""

import io
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from PIL import Image
from scipy import fft, ndimage

from shortcut_core.base.progress import bar
from shortcut_core.cues.cue import Cue, Evidence, Measure, NotMeasurable, Precedence, Reading
from shortcut_core.cues.swaps import pairwise
from shortcut_core.data.images.pixels import (
    MIDDLE_SHARE,
    beyond,
    each_image,
    intensity,
    middle,
    to_bytes,
)
from shortcut_core.data.images.reading import BrokenImage, quiet_decoders, read_original, to_pillow

SMALLEST_SIDE = 16
_CROP = 256
_BLOCK = 8  # JPEG's.
_BANDS = np.array([0.02, 0.07, 0.14, 0.22, 0.32, 0.45, 0.71])  # Cycles a pixel.
_PEAK = 4.5  # How far a line of the spectrum stands above its neighbours, as a natural logarithm.
_SMEAR_SIDE = 40  # In less, the direction of a few strokes would pass for a smear.
_GRID = 0.05
_JPEG_QUALITIES = (5, 8, 12, 20, 30, 50)
_SHARP = ("are sharper or grainier", "are blurrier")

MEASURES = (
    Measure("coarse_detail", *_SHARP, usual=-2.2),
    Measure("medium_detail", *_SHARP, usual=-3.5),
    Measure("fine_detail", *_SHARP, usual=-4.6),
    Measure("finest_detail", *_SHARP, usual=-5.7),
    Measure("fall_off", "are sharper or grainier", "are blurrier or were enlarged", usual=-1.1),
    Measure("edge_sharpness", "have harder edges", "are blurrier", usual=0.9),
    Measure("noise", "are noisier", "are smoother", usual=1.0),
    Measure("color_noise", "have more color noise"),
    Measure("speckles", "are speckled"),
    Measure("blockiness", "show JPEG's blocks"),
    Measure("grid", "show a grid, from compression or enlargement"),
    Measure("periodic", "carry a periodic pattern"),
    Measure("smear", "are smeared in one direction"),
    Measure("banding", "use few distinct tones"),
)


@lru_cache(maxsize=8)
def _frequencies(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The frequency of each coefficient of a real FFT, and a window to take it through."""
    frequency = np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1]))
    window = np.outer(np.hanning(shape[0] + 2)[1:-1], np.hanning(shape[1] + 2)[1:-1])
    return frequency, window.astype(np.float32)


def _power(grey: np.ndarray) -> np.ndarray:
    """The power spectrum, with a floor at the noise of rounding to whole grey levels."""
    window = _frequencies(grey.shape)[1]
    return np.abs(fft.rfft2((grey - grey.mean()) * window)) ** 2 / (window**2).sum() + 0.05


def _band_levels(power: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The logarithm of the mean power in each of _BANDS, against the lowest band's."""
    band = np.digitize(_frequencies(shape)[0], _BANDS).ravel()
    sums, counts = (np.bincount(band, w, len(_BANDS) + 1)[1:-1] for w in (power.ravel(), None))
    levels = np.log((sums + 0.05) / np.maximum(counts, 1))
    return levels - levels[0]


def _peaks(power: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """How far each frequency stands above its neighbours in both directions.

    A straight edge makes a ridge in the spectrum, and only a repeating pattern makes a point.
    """
    level = np.log(power)
    along = ndimage.uniform_filter1d(level, 21, axis=0, mode="wrap")
    across = ndimage.uniform_filter1d(level, 21, axis=1, mode="mirror")
    return np.where(_frequencies(shape)[0] > 0.035, level - np.maximum(along, across), 0)


def _noise(plane: np.ndarray) -> float:
    """The deviation of the noise in the calmer blocks, by Immerkaer's (1996) filter."""
    residual = np.abs(np.diff(np.diff(plane, 2, axis=0), 2, axis=1)) * np.sqrt(np.pi / 2) / 6
    size = max(1, min(_BLOCK, min(residual.shape) // 6))
    rows, columns = (side // size for side in residual.shape)
    blocks = residual[: rows * size, : columns * size].reshape(rows, size, columns, size)
    return float(np.percentile(blocks.mean((1, 3)), 25))


def _step_profiles(grey: np.ndarray) -> list[np.ndarray]:
    """The mean step between neighbouring rows, and columns, with strong edges clipped."""
    return [np.minimum(np.abs(np.diff(grey, axis=axis)), 6).mean(1 - axis) for axis in (0, 1)]


def _blockiness(profiles: list[np.ndarray]) -> float:
    on_grid = sum(profile[_BLOCK - 1 :: _BLOCK].sum() for profile in profiles)
    count = sum(len(profile[_BLOCK - 1 :: _BLOCK]) for profile in profiles)
    if not count:
        return 0.0
    return float(np.log((on_grid / count + 0.1) / (np.concatenate(profiles).mean() + 0.1)))


def _grid(profiles: list[np.ndarray]) -> float:
    """How strongly the steps repeat, at any period. It survives resizing, as blocks do not."""
    depths = []
    for profile in profiles:
        spectrum = np.abs(fft.rfft(profile - profile.mean(), 4 * len(profile)))
        depths.append(spectrum[len(spectrum) // 8 :].max() / (profile.sum() + 0.1 * len(profile)))
    return float(min(depths))


def _smear(grey: np.ndarray) -> float:
    """How much more fine detail there is in the best of four directions than in the worst."""
    centre = 2 * grey[1:-1, 1:-1]
    pairs = (
        (grey[:-2, 1:-1] + grey[2:, 1:-1], grey[1:-1, :-2] + grey[1:-1, 2:]),
        (grey[:-2, :-2] + grey[2:, 2:], grey[:-2, 2:] + grey[2:, :-2]),
    )
    energies = np.log([[np.mean((ends - centre) ** 2) + 1 for ends in pair] for pair in pairs])
    return float(np.abs(energies[:, 0] - energies[:, 1]).max())


def _speckles(grey: np.ndarray) -> float:
    """The share of pixels that are far above, or far below, all four neighbours."""
    around = np.stack([grey[:-2, 1:-1], grey[2:, 1:-1], grey[1:-1, :-2], grey[1:-1, 2:]])
    centre = grey[1:-1, 1:-1]
    return float(np.mean((centre > around.max(0) + 40) | (centre < around.min(0) - 40)))


def _banding(image: np.ndarray) -> float:
    """How rough the histogram is between its extremes, from 0 to about 2."""
    counts = np.bincount(image.ravel(), minlength=256)[8:-8].astype(float)
    counts = np.minimum(counts, 0.1 * counts.sum())
    return float(np.abs(counts - ndimage.uniform_filter1d(counts, 17)).sum() / (counts.sum() + 1))


def _measure(image: np.ndarray) -> list[float]:
    grey = intensity(image)
    power, profiles = _power(grey), _step_profiles(grey)
    levels = _band_levels(power, grey.shape)
    bends, slopes = (
        sum(np.mean(np.square(np.square(np.diff(grey, order, axis)))) for axis in (0, 1))
        for order in (2, 1)
    )
    return [
        *levels[1:5],
        levels[4] - levels[3],
        (bends / (slopes + 1)) ** 0.25,
        beyond(_noise(grey), 0.5),
        beyond(_noise(image[..., 0].astype(np.float32) - image[..., -1]), 1.0),
        beyond(_speckles(grey), 0.001),
        beyond(_blockiness(profiles), 0.03),
        _grid(profiles),
        max(_peaks(power, grey.shape).max(), _PEAK - 1),
        _smear(grey) if min(grey.shape) >= _SMEAR_SIDE else 0,
        beyond(_banding(image), 0.4),
    ]


def _crop(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """About this much of the middle, in whole blocks of JPEG's grid."""
    height, width = height // _BLOCK * _BLOCK, width // _BLOCK * _BLOCK
    top = max(0, image.shape[0] - height) // 2 // _BLOCK * _BLOCK
    left = max(0, image.shape[1] - width) // 2 // _BLOCK * _BLOCK
    return image[top : top + height, left : left + width]


def _originals(evidence: Evidence) -> Iterator[np.ndarray]:
    """Each image at its full size, where it has a file and that is not tiny."""
    paths = evidence.split.names
    for index, image in enumerate(each_image(evidence.split.images)):
        try:
            original = image if paths is None else read_original(paths[index], evidence.grey_ranges)
        except BrokenImage as problem:
            raise NotMeasurable(f"An image's file could not be read again: {problem}.") from None
        yield original if min(original.shape[:2]) >= SMALLEST_SIDE else image


def _compressed(image: np.ndarray, quality: int) -> np.ndarray:
    buffer = io.BytesIO()
    to_pillow(image).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer)).reshape(image.shape)


def _swap_one(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Takes the donor's fall-off of detail, its periodic patterns, its noise and its blocks."""
    own, wanted = intensity(image), intensity(donor)
    shape, powers = own.shape, (_power(own), _power(wanted))
    extra_noise = np.sqrt(max(0.0, _noise(wanted) ** 2 - _noise(own) ** 2))
    gains = np.exp((_band_levels(powers[1], shape) - _band_levels(powers[0], shape)) / 2)
    gains = np.minimum(gains, 1 if extra_noise > 2 else 2)
    gain = np.interp(_frequencies(shape)[0], (_BANDS[:-1] + _BANDS[1:]) / 2, gains)
    peaks = np.maximum(_peaks(powers[0], shape), _peaks(powers[1], shape)) > _PEAK
    spectrum = np.where(
        ndimage.maximum_filter(peaks, 5, mode=("wrap", "constant"))[..., None],
        fft.rfft2(donor.astype(np.float32), axes=(0, 1)),
        fft.rfft2(image.astype(np.float32), axes=(0, 1)) * gain[..., None].astype(np.float32),
    )
    swapped = fft.irfft2(spectrum, shape, axes=(0, 1))
    swapped += extra_noise * rng.standard_normal((*shape, 1), np.float32)
    own_tint, tint = (_noise(p[..., 0].astype(np.float32) - p[..., -1]) for p in (image, donor))
    if tint > own_tint + 1:
        grain = rng.standard_normal(image.shape, np.float32) * tint / np.sqrt(2)
        swapped += grain - grain.mean(-1, keepdims=True)
    swapped = to_bytes(swapped)
    grid = _grid(_step_profiles(wanted))
    if grid < _grid(_step_profiles(own)) + _GRID:
        return swapped
    versions = [_compressed(swapped, quality) for quality in _JPEG_QUALITIES]
    return min(versions, key=lambda v: abs(_grid(_step_profiles(intensity(v))) - grid))


def measure(evidence: Evidence) -> list[Reading]:
    """The spectrum, the noise and the traces of a pixel grid, at the file's own resolution."""
    split = evidence.split
    if min(split.images.shape[1:3]) < SMALLEST_SIDE:
        raise NotMeasurable(f"Images under {SMALLEST_SIDE} px are too small to show blur or noise.")

    def of_originals(share: float) -> np.ndarray:
        rows = []
        with quiet_decoders():
            for image in bar(_originals(evidence), "Measuring quality", len(split)):
                sides = np.clip(middle(image, share).shape[:2], SMALLEST_SIDE, _CROP)
                rows.append(_measure(_crop(image, *sides)))
        return np.array(rows, np.float32)

    return [
        Reading(
            MEASURES,
            of_originals(1.0),
            Precedence.QUALITY,
            middle=lambda: of_originals(MIDDLE_SHARE),
            swap=pairwise(_swap_one),
        )
    ]


CUE = Cue(
    name="quality",
    summary="Blur, noise, compression, upscaling, periodic patterns",
    noun="the image quality",
    advice="This usually means that the classes came from different devices or were saved "
    "differently. Collect each class from each source, or degrade all images alike.",
    measure=measure,
)
