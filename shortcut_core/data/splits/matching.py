"""Decides from their thumbnails whether two images show the same picture.

Two digits, sprites or X-rays can be very alike without being copies. So a pair is also held
against a third image, which shows how alike unrelated images are in this data.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from shortcut_core.data.images.pixels import middle
from shortcut_core.data.splits.thumbnails import SIDE, UPRIGHT, View, places

# What saving again or resizing may change. Grey levels run to 255.
_BLOCK = 4
_BLOCK_CHANGE = 0.03  # Of the image's contrast, in the mean of any block.
_PIXEL_CHANGE = 0.12  # Likewise, in any pixel.
_COLOR_CHANGE = 4
_GRAIN_CHANGE = 0.35  # More than this is noise of each image's own, unless most grain is shared.
_RINGING = 0.006  # Of the contrast: the grain that JPEG adds to a clean drawing.
_NEARER = 0.35  # The change, as a share of the difference from the third image.

# Correlations of detail. Unrelated photographs stay under the first, and copies pass the second.
_UNRELATED_DETAIL = 0.6
_SAME_DETAIL = 0.82
_SAME_OUTLINE = 0.975  # Without texture. Two MNIST digits reach 0.95.
_MIDDLE_ALLOWANCE = 0.2
_DETAIL_KNEE = 3.0  # In grey levels, so that faint texture counts nearly as much as an outline.

# Shares of an image's area that are not flat. Discs and sprites cover under 0.2, and any of them
# is another one moved or turned. Digits cover up to 0.55, as do many products on white.
_PLAIN_SHAPE = 0.33
_TEXTURED = 0.6
_FLAT_RANGE = 5
_SHARED_AREA = 0.62  # Two smooth images can correlate by chance, in less of their area.
_FAINTEST_ENERGY = 0.5

# Stripes, checks and gradients match themselves when shifted, and so match others of their kind.
_REPEATED_DETAIL = 0.7
_SHIFTS = (6, 13)

_LEAST_OVERLAP = 0.5
_SMOOTHING = (1.8, 0.8)
_STEPS = 3
_OFFSETS = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2


@dataclass(frozen=True)
class Thumbnail:
    """An image's `grey_thumbnail` and `color_thumbnail`, as floats."""

    grey: np.ndarray
    color: np.ndarray


@dataclass(frozen=True)
class _Agreement:
    """The correlation of two aligned images' detail, and the share of the area that has it too."""

    correlation: float
    area: float


def is_saved_again(
    first: Thumbnail, view: View, second: Thumbnail, third: Thumbnail | None
) -> bool:
    """As `is_copy`, for a picture that was at most resized and compressed."""
    return view == UPRIGHT and _is_unchanged(first, second, third)


def is_copy(first: Thumbnail, view: View, second: Thumbnail, third: Thumbnail | None) -> bool:
    """Whether `second` is about that view of `first`. `third` is unrelated, and like them both."""
    if is_saved_again(first, view, second, third):
        return True
    first = Thumbnail(view.turned(first.grey), view.turned(first.color))
    busy = min(_busy_share(first, third), _busy_share(second, third))
    if busy < _PLAIN_SHAPE or _repeats(first.grey):
        return False
    pair = _agreement(first, view, second)
    same_colors = np.abs(first.color - second.color).max() <= 2 * _COLOR_CHANGE
    is_textured = busy >= _TEXTURED and (same_colors or pair.area >= _SHARED_AREA)
    if pair.correlation < (_SAME_DETAIL if is_textured else _SAME_OUTLINE):
        return False
    return third is None or _agreement(first, view, third).correlation < _UNRELATED_DETAIL


def _is_unchanged(first: Thumbnail, second: Thumbnail, third: Thumbnail | None) -> bool:
    """Whether they differ by no more than saving again or resizing would make them."""
    if np.abs(first.color - second.color).max() > _COLOR_CHANGE:
        return False
    change = first.grey - second.grey
    blocks = change.reshape(SIDE // _BLOCK, _BLOCK, -1, _BLOCK).mean((1, 3))
    for changes, share in ((blocks, _BLOCK_CHANGE), (change, _PIXEL_CHANGE)):
        if np.abs(changes).max() > 1 + share * np.ptp(first.grey):
            return False
    grain = min(_grain(first.grey), _grain(second.grey))
    ringing = _RINGING * np.ptp(first.grey) if grain <= _GRAIN_CHANGE else 0
    if _grain(change) > max(_GRAIN_CHANGE, grain / 2, ringing):
        return False
    return third is None or bool(change.std() < _NEARER * (first.grey - third.grey).std())


def _grain(grey: np.ndarray) -> float:
    """How far a typical pixel is from its neighbours."""
    return float(np.median(np.abs(grey - ndimage.uniform_filter(grey, 3))))


def _busy_share(image: Thumbnail, third: Thumbnail | None) -> float:
    """The share of the area that is not flat. Faint noise and a common backdrop count as flat."""
    own = ndimage.gaussian_filter(image.grey - (third.grey if third else 0), _SMOOTHING[-1])
    ranges = [ndimage.morphological_gradient(grey, 3) for grey in (image.grey, own)]
    return float(np.mean(np.minimum(*ranges) > _FLAT_RANGE))


def _repeats(grey: np.ndarray) -> bool:
    """Whether the detail correlates with itself at some shift."""
    detail = np.tanh(_band(grey) / _DETAIL_KNEE)
    power = np.abs(fft.rfft2(detail, (2 * SIDE, 2 * SIDE))) ** 2
    down, across = np.abs(np.mgrid[-SIDE:SIDE, -SIDE:SIDE])
    distance = np.hypot(down, across)
    shifts = (_SHIFTS[0] <= distance) & (distance <= _SHIFTS[1])
    overlap = ((SIDE - down) * (SIDE - across))[shifts]
    covariance = fft.fftshift(fft.irfft2(power))[shifts] / overlap
    return bool(covariance.max() >= _REPEATED_DETAIL * np.mean(detail**2))


def _warped(grey: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """The view that `transform` takes. NaN where it falls outside."""
    values = ndimage.map_coordinates(grey, places(transform), order=1, cval=np.nan)
    return values.reshape(SIDE, SIDE)


def _alignment(moving: np.ndarray, fixed: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Refines the transform that lays `moving` on `fixed`, by Lucas and Kanade's method."""
    for sigma in _SMOOTHING:
        source, target = (ndimage.gaussian_filter(grey, sigma) for grey in (moving, fixed))
        source *= (target.std() + 1) / (source.std() + 1)
        motions = [slope * arm for slope in np.gradient(target) for arm in (*_OFFSETS, 1)]
        design = np.stack([*motions, target, np.ones_like(target)], -1)
        for _ in range(_STEPS):
            error = target - _warped(source, transform)
            seen = np.isfinite(error)
            rows = design[seen]
            step = np.linalg.solve(rows.T @ rows + np.eye(rows.shape[1]), rows.T @ error[seen])
            transform = transform + transform[:, :2] @ step[:6].reshape(2, 3)
    return transform


def _agreement(first: Thumbnail, view: View, second: Thumbnail) -> _Agreement:
    """Lays the first on the second, and compares their detail.

    A frame or a caption that both have could make up most of it, so the middle must agree too.
    """
    aligned = _warped(first.grey, _alignment(first.grey, second.grey, view.transform))
    inside = np.isfinite(aligned)
    if inside.mean() < _LEAST_OVERLAP:
        return _Agreement(0.0, 0.0)
    seen = ndimage.minimum_filter(inside, 5)
    bands = _band(np.nan_to_num(aligned)), _band(second.grey)
    one, other = (seen * np.tanh(band / _DETAIL_KNEE) for band in bands)
    inner = _correlation(middle(one), middle(other))
    shared = ndimage.uniform_filter(2 * bands[0] * bands[1], 3)
    energy = ndimage.uniform_filter(bands[0] ** 2 + bands[1] ** 2, 3) + _FAINTEST_ENERGY
    return _Agreement(
        correlation=min(_correlation(one, other), inner + _MIDDLE_ALLOWANCE),
        area=float(np.sum(seen & (shared > _UNRELATED_DETAIL * energy)) / max(1, seen.sum())),
    )


def _band(grey: np.ndarray) -> np.ndarray:
    """The detail: what is finer than five pixels, less the finest noise."""
    return ndimage.gaussian_filter(grey, 0.6) - ndimage.uniform_filter(grey, 5)


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    blank = 1e-3 * one.size  # Two blank areas agree.
    product = np.linalg.norm(one) * np.linalg.norm(other)
    return float((np.sum(one * other) + blank) / (product + blank))
