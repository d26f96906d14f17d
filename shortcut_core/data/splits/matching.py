"""Measures how alike two images are, from their thumbnails."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from shortcut_core.data.images.pixels import middle
from shortcut_core.data.splits.thumbnails import SIDE, View, places

# The largest changes that re-encoding or resizing can cause. Grey levels are 0 to 255.
_BLOCK = 4
_BLOCK_CHANGE = 0.03  # In the mean of any block, as a share of the image's contrast.
_PIXEL_CHANGE = 0.12  # In any pixel, as a share of the image's contrast.
_COLOR_CHANGE = 4
_NOISE_CHANGE = 0.35  # A larger change means independent noise, unless most of the noise is shared.
_RINGING = 0.006  # The noise that JPEG adds to a clean drawing, as a share of its contrast.
_MAX_RELATIVE_CHANGE = 0.35  # As a share of the difference from an unrelated image.

# Correlations of fine detail. Unrelated photographs are below the first, and copies are above the
# second.
_UNRELATED_DETAIL = 0.6
SAME_DETAIL = 0.82
_SAME_OUTLINE = 0.975  # For images without texture. Two different MNIST digits can reach 0.95.
_MIDDLE_ALLOWANCE = 0.2
# In grey levels. Detail saturates here, so faint texture counts nearly as much as an outline.
_DETAIL_KNEE = 3.0

# Shares of an image's area that are not flat. Discs and sprites cover under 0.2, and any two of
# them match after a shift or rotation. Digits cover up to 0.55, as do many products on white.
_PLAIN_SHAPE = 0.33
_TEXTURED = 0.6
_FLAT_RANGE = 5
_FAINTEST_DETAIL = 0.2  # In grey levels.
_SHARED_AREA = 0.62  # Two smooth images can correlate by chance, but over a smaller area.
_FAINTEST_ENERGY = 0.5

# Stripes, checks and gradients match themselves when shifted, and so match others of their kind.
_REPEATED_DETAIL = 0.7
_SHIFTS = (6, 13)

_LEAST_OVERLAP = 0.5
_SMOOTHING = (1.8, 0.8)
_STEPS = 3
_AFFINE_TERMS = (*(np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2), 1)
# Excludes the edge, where smoothing mixes in pixels that the original has and its crop lacks.
_INTERIOR = np.pad(np.ones((SIDE - 6, SIDE - 6), bool), 3)


@dataclass(frozen=True)
class Thumbnail:
    """An image's `grey_thumbnail` and `color_thumbnail`, as floats."""

    grey: np.ndarray
    color: np.ndarray

    def turned(self, view: View) -> "Thumbnail":
        """Returns the thumbnail with the view's flip and rotation applied."""
        return Thumbnail(view.turned(self.grey), view.turned(self.color))


@dataclass(frozen=True)
class Agreement:
    """How alike two thumbnails are after the first has been aligned with the second.

    Attributes:
      correlation: The correlation of their fine detail.
      area: The share of their area in which the detail agrees.
      transform: The affine matrix [3, 3] that aligns them.
    """

    correlation: float
    area: float
    transform: np.ndarray


def is_bare(first: Thumbnail, second: Thumbnail, third: Thumbnail | None) -> bool:
    """Returns whether both are plain shapes on a blank background, which always align well."""
    is_mostly_blank = np.median(np.abs(_band_pass(first.grey))) < _FAINTEST_DETAIL
    return bool(is_mostly_blank and _least_busy_share(first, second, third) < _PLAIN_SHAPE)


def is_same_scene(
    first: Thumbnail, view: View, second: Thumbnail, pair: Agreement, third: Thumbnail | None
) -> bool:
    """Returns whether the pair matches more closely than unrelated photographs ever do.

    A caption, noise or a slight movement is tolerated. `first` already has the view's flip and
    rotation. `third` is a similar but unrelated image, which must not match.
    """
    if pair.correlation < SAME_DETAIL:
        return False
    busy = _least_busy_share(first, second, third)
    if busy < _PLAIN_SHAPE or repeats(first.grey):
        return False
    same_colors = np.abs(first.color - second.color).max() <= 2 * _COLOR_CHANGE
    is_textured = busy >= _TEXTURED and (same_colors or pair.area >= _SHARED_AREA)
    if not is_textured and pair.correlation < _SAME_OUTLINE:
        return False
    return third is None or agreement(first, view, third).correlation < _UNRELATED_DETAIL


def differ_in_grain_only(first: Thumbnail, second: Thumbnail) -> bool:
    """Returns whether the images differ only by noise, with no visibly different color or spot."""
    if np.abs(first.color - second.color).max() > _COLOR_CHANGE:
        return False
    change = first.grey - second.grey
    blocks = change.reshape(SIDE // _BLOCK, _BLOCK, -1, _BLOCK).mean((1, 3))
    limits = ((blocks, _BLOCK_CHANGE), (change, _PIXEL_CHANGE))
    return all(np.abs(part).max() <= 1 + share * np.ptp(first.grey) for part, share in limits)


def is_unchanged(first: Thumbnail, second: Thumbnail, third: Thumbnail | None) -> bool:
    """Returns whether the images differ by no more than re-encoding or resizing would cause."""
    if not differ_in_grain_only(first, second):
        return False
    change = first.grey - second.grey
    grain = min(_noise_level(first.grey), _noise_level(second.grey))
    ringing = _RINGING * np.ptp(first.grey) if grain <= _NOISE_CHANGE else 0
    if _noise_level(change) > max(_NOISE_CHANGE, grain / 2, ringing):
        return False
    return third is None or bool(
        change.std() < _MAX_RELATIVE_CHANGE * (first.grey - third.grey).std()
    )


def _noise_level(grey: np.ndarray) -> float:
    """Estimates the noise level as the median difference between a pixel and its local mean."""
    return float(np.median(np.abs(grey - ndimage.uniform_filter(grey, 3))))


def _least_busy_share(first: Thumbnail, second: Thumbnail, third: Thumbnail | None) -> float:
    return min(_busy_share(first, third), _busy_share(second, third))


def _busy_share(image: Thumbnail, third: Thumbnail | None) -> float:
    """Returns the share of the area that is not flat.

    Faint noise counts as flat, and so does a background that `third` has too.
    """
    own = ndimage.gaussian_filter(image.grey - (third.grey if third else 0), _SMOOTHING[-1])
    ranges = [ndimage.morphological_gradient(grey, 3) for grey in (image.grey, own)]
    return float(np.mean(np.minimum(*ranges) > _FLAT_RANGE))


def repeats(grey: np.ndarray) -> bool:
    """Returns whether the fine detail is periodic: whether it correlates with a shift of itself."""
    fine = detail(grey)
    power = np.abs(fft.rfft2(fine, (2 * SIDE, 2 * SIDE))) ** 2
    down, across = np.abs(np.mgrid[-SIDE:SIDE, -SIDE:SIDE])
    distance = np.hypot(down, across)
    shifts = (_SHIFTS[0] <= distance) & (distance <= _SHIFTS[1])
    overlap = ((SIDE - down) * (SIDE - across))[shifts]
    covariance = fft.fftshift(fft.irfft2(power))[shifts] / overlap
    return bool(covariance.max() >= _REPEATED_DETAIL * np.mean(fine**2))


def _warped(grey: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Applies an affine transform. Pixels that come from outside the image are NaN."""
    values = ndimage.map_coordinates(grey, places(transform), order=1, cval=np.nan)
    return values.reshape(SIDE, SIDE)


def _alignment(moving: np.ndarray, fixed: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Refines the transform that aligns `moving` with `fixed`, by the Lucas-Kanade method."""
    for sigma in _SMOOTHING:
        source, target = (ndimage.gaussian_filter(grey, sigma) for grey in (moving, fixed))
        motions = np.stack(
            [slope * arm for slope in np.gradient(target) for arm in _AFFINE_TERMS], -1
        )
        for _ in range(_STEPS):
            warped = _warped(source, transform)
            seen = np.isfinite(warped) & _INTERIOR
            rows = np.column_stack([motions[seen], warped[seen], np.ones(seen.sum())])
            step = np.linalg.solve(rows.T @ rows + np.eye(rows.shape[1]), rows.T @ target[seen])
            transform = transform + transform[:, :2] @ step[:6].reshape(2, 3)
    return transform


def agreement(first: Thumbnail, view: View, second: Thumbnail) -> Agreement:
    """Aligns `first`, already flipped and rotated, with `second`, and compares their detail.

    A shared frame or caption could account for most of the correlation, so the centres of the
    images must correlate too.
    """
    transform = _alignment(first.grey, second.grey, view.transform)
    aligned = _warped(first.grey, transform)
    inside = np.isfinite(aligned)
    if inside.mean() < _LEAST_OVERLAP:
        return Agreement(0.0, 0.0, transform)
    seen = ndimage.minimum_filter(inside, 5)
    bands = _band_pass(np.nan_to_num(aligned)), _band_pass(second.grey)
    one, other = (seen * np.tanh(band / _DETAIL_KNEE) for band in bands)
    inner = _correlation(middle(one), middle(other))
    shared = ndimage.uniform_filter(2 * bands[0] * bands[1], 3)
    energy = ndimage.uniform_filter(bands[0] ** 2 + bands[1] ** 2, 3) + _FAINTEST_ENERGY
    return Agreement(
        correlation=min(_correlation(one, other), inner + _MIDDLE_ALLOWANCE),
        area=float(np.sum(seen & (shared > _UNRELATED_DETAIL * energy)) / max(1, seen.sum())),
        transform=transform,
    )


def detail(grey: np.ndarray) -> np.ndarray:
    """Returns a thumbnail's fine detail, squashed into (-1, 1)."""
    return np.asarray(np.tanh(_band_pass(grey) / _DETAIL_KNEE))


def _band_pass(grey: np.ndarray) -> np.ndarray:
    """Keeps structure that is finer than five pixels, without the finest noise."""
    return ndimage.gaussian_filter(grey, 0.6) - ndimage.uniform_filter(grey, 5)


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    blank = 1e-3 * one.size  # Two blank areas agree.
    product = np.linalg.norm(one) * np.linalg.norm(other)
    return float((np.sum(one * other) + blank) / (product + blank))
