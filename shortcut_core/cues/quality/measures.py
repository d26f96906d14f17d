"""Measures of blur, noise, compression, upscaling and periodic patterns in one image."""

from functools import lru_cache

import numpy as np
from scipy import fft, ndimage

from shortcut_core.cues.cue import Measure
from shortcut_core.data.images.pixels import beyond, intensity

BLOCK = 8  # The side of a JPEG block.
BANDS = np.array([0.02, 0.07, 0.14, 0.22, 0.32, 0.45, 0.71])  # In cycles per pixel.
PEAK = 2.0  # The least height of a spectral peak over its neighbours, as a natural logarithm.
_PEAK_WIDTH, _PEAK_REACH = 2, 10  # In steps of frequency.
_SMEAR_SIDE = 40  # In a smaller image, the direction of a few strokes would look like motion blur.
_SHARP = ("are sharper or grainier", "are blurrier")

PERIODIC = Measure("periodic", "carry a periodic pattern")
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
    Measure("blockiness", "show JPEG block artefacts"),
    Measure("grid", "show a grid, from compression or enlargement"),
    PERIODIC,
    Measure("smear", "are smeared in one direction"),
    Measure("banding", "use few distinct tones"),
)


@lru_cache(maxsize=8)
def frequencies(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the frequency of each coefficient of a real FFT, and a Hann window for the image."""
    frequency = np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1]))
    window = np.outer(np.hanning(shape[0] + 2)[1:-1], np.hanning(shape[1] + 2)[1:-1])
    return frequency, window.astype(np.float32)


def power_spectrum(grey: np.ndarray) -> np.ndarray:
    """Returns the power spectrum, with a floor at the noise of rounding to whole grey levels."""
    window = frequencies(grey.shape)[1]
    return np.abs(fft.rfft2((grey - grey.mean()) * window)) ** 2 / (window**2).sum() + 0.05


def band_levels(power: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns the log mean power in each of BANDS, relative to the lowest band."""
    band = np.digitize(frequencies(shape)[0], BANDS).ravel()
    sums, counts = (np.bincount(band, w, len(BANDS) + 1)[1:-1] for w in (power.ravel(), None))
    levels = np.log((sums + 0.05) / np.maximum(counts, 1))
    return levels - levels[0]


def peak_heights(power: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns each frequency's log power minus the maximum in a square ring around it.

    The edges of a shape make ridges and ripples in the spectrum, which cross any such ring. Only a
    periodic pattern makes an isolated peak.
    """
    frequency, level = frequencies(shape)[0], np.log(power)
    reach = min(_PEAK_REACH, max(6, min(shape) // 12 * 2))
    band = np.digitize(frequency, BANDS).ravel()
    counts = np.bincount(band)
    middles, usual = (
        np.bincount(band, v.ravel())[counts > 0] / counts[counts > 0] for v in (frequency, level)
    )
    level -= np.interp(frequency, middles, usual)  # Otherwise the low frequencies would dominate.
    # A real FFT holds half of the spectrum. Extend it at both ends by its point symmetry.
    turned = np.roll(level[::-1], 1, axis=0)
    beyond_end = turned[:, ::-1][:, 1 - shape[1] % 2 :][:, :reach]
    whole = np.hstack([turned[:, 1 : reach + 1][:, ::-1], level, beyond_end])
    thickness, offset = reach - _PEAK_WIDTH - 1, (reach + _PEAK_WIDTH) // 2
    sides = []
    for axis, size in enumerate([(thickness, 2 * reach + 1), (2 * reach + 1, thickness)]):
        strips = ndimage.maximum_filter(whole, size, mode=("wrap", "nearest"))
        sides += [np.roll(strips, offset, axis), np.roll(strips, -offset, axis)]
    ring = np.max(sides, axis=0)[:, reach : reach + level.shape[1]]
    return np.where(frequency > 0.035, level - ring, 0)


def noise_level(plane: np.ndarray) -> float:
    """Estimates the noise's standard deviation in the flatter blocks (Immerkaer, 1996)."""
    residual = np.abs(np.diff(np.diff(plane, 2, axis=0), 2, axis=1)) * np.sqrt(np.pi / 2) / 6
    size = max(1, min(BLOCK, min(residual.shape) // 6))
    rows, columns = (side // size for side in residual.shape)
    blocks = residual[: rows * size, : columns * size].reshape(rows, size, columns, size)
    return float(np.percentile(blocks.mean((1, 3)), 25))


def step_profiles(grey: np.ndarray) -> list[np.ndarray]:
    """Returns the mean difference between adjacent rows, and columns, with strong edges clipped."""
    return [np.minimum(np.abs(np.diff(grey, axis=axis)), 6).mean(1 - axis) for axis in (0, 1)]


def _blockiness(profiles: list[np.ndarray]) -> float:
    on_grid = sum(profile[BLOCK - 1 :: BLOCK].sum() for profile in profiles)
    count = sum(len(profile[BLOCK - 1 :: BLOCK]) for profile in profiles)
    if not count:
        return 0.0
    return float(np.log((on_grid / count + 0.1) / (np.concatenate(profiles).mean() + 0.1)))


def grid_depth(profiles: list[np.ndarray]) -> float:
    """Measures how periodic the profiles are. Unlike blockiness, this survives resizing."""
    depths = []
    for profile in profiles:
        spectrum = np.abs(fft.rfft(profile - profile.mean(), 4 * len(profile)))
        depths.append(spectrum[len(spectrum) // 8 :].max() / (profile.sum() + 0.1 * len(profile)))
    return float(min(depths))


def _smear(grey: np.ndarray) -> float:
    """Measures motion blur: the largest log ratio of detail between perpendicular directions."""
    centre = 2 * grey[1:-1, 1:-1]
    pairs = (
        (grey[:-2, 1:-1] + grey[2:, 1:-1], grey[1:-1, :-2] + grey[1:-1, 2:]),
        (grey[:-2, :-2] + grey[2:, 2:], grey[:-2, 2:] + grey[2:, :-2]),
    )
    energies = np.log([[np.mean((ends - centre) ** 2) + 1 for ends in pair] for pair in pairs])
    return float(np.abs(energies[:, 0] - energies[:, 1]).max())


def _speckles(grey: np.ndarray) -> float:
    """Returns the share of pixels that are far above, or far below, all four neighbours."""
    around = np.stack([grey[:-2, 1:-1], grey[2:, 1:-1], grey[1:-1, :-2], grey[1:-1, 2:]])
    centre = grey[1:-1, 1:-1]
    return float(np.mean((centre > around.max(0) + 40) | (centre < around.min(0) - 40)))


def _banding(image: np.ndarray) -> float:
    """Measures how jagged the histogram is, ignoring its ends, from 0 to about 2."""
    counts = np.bincount(image.ravel(), minlength=256)[8:-8].astype(float)
    counts = np.minimum(counts, 0.1 * counts.sum())
    return float(np.abs(counts - ndimage.uniform_filter1d(counts, 17)).sum() / (counts.sum() + 1))


def measure_quality(image: np.ndarray) -> list[float]:
    """Returns one image's values of MEASURES."""
    grey = intensity(image)
    power, profiles = power_spectrum(grey), step_profiles(grey)
    levels = band_levels(power, grey.shape)
    bends, slopes = (
        sum(np.mean(np.square(np.square(np.diff(grey, order, axis)))) for axis in (0, 1))
        for order in (2, 1)
    )
    return [
        *levels[1:5],
        levels[4] - levels[3],
        (bends / (slopes + 1)) ** 0.25,
        beyond(noise_level(grey), 0.5),
        beyond(noise_level(image[..., 0].astype(np.float32) - image[..., -1]), 1.0),
        beyond(_speckles(grey), 0.001),
        beyond(_blockiness(profiles), 0.03),
        grid_depth(profiles),
        beyond(max(0, peak_heights(power, grey.shape).max()), PEAK),
        _smear(grey) if min(grey.shape) >= _SMEAR_SIDE else 0,
        beyond(_banding(image), 0.4),
    ]
