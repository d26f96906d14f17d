"""Measures the residual of an image after other images are aligned with it and subtracted.

Parts in a fixture share most of their detail, and neighbouring wafers of one ingot share even their
grain. In such data a copy is recognised by a residual near zero, which is only what resampling and
compression change.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from shortcut_core.data.images.reading import to_pillow
from shortcut_core.data.splits import thumbnails

SIDE = 64
_SMOOTHING = 0.7  # In pixels. It hides the aliasing that resizing leaves along thin lines.
_TEXTURE_SCALE = 2.0
_MARGIN = 2  # Resizing treats the outermost pixels differently in a picture and in its crop.
_TONE_DEGREE = 3
_STEPS = 6
_CONVERGED_PIXELS = 0.05  # Alignment stops when a step moves no pixel further than this.
_LEAST_OVERLAP = 0.4
_CENTRE = (SIDE - 1) / 2
_OFFSETS = np.mgrid[:SIDE, :SIDE].reshape(2, -1) - _CENTRE
_GRID = np.vstack([_OFFSETS, np.ones(SIDE * SIDE)])


@dataclass(frozen=True)
class Residual:
    """Statistics in grey levels, over the area where the images overlap.

    Attributes:
      spread: The standard deviation of the residual.
      typical: The median magnitude of the residual.
      contrast: The standard deviation of the image itself.
      texture: The median size of the image's fine detail. It is near 0 for a plain shape.
    """

    spread: float
    typical: float
    contrast: float
    texture: float


def close_up(image: np.ndarray) -> np.ndarray:
    """Returns the luma as floats [SIDE, SIDE], slightly smoothed."""
    grey = to_pillow(image).convert("F").resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    return ndimage.gaussian_filter(np.asarray(grey, float), _SMOOTHING)


def residual(target: np.ndarray, others: Sequence[tuple[np.ndarray, np.ndarray]]) -> Residual:
    """Regresses `target` on other close-ups, allowing for changes of brightness and sharpness.

    Each of `others` is a close-up and the affine transform that roughly aligns its thumbnail with
    the target's. One that overlaps too little of the target is ignored.
    """
    motions = [slope.ravel() * arm for slope in np.gradient(target) for arm in _GRID]
    blurs = [ndimage.correlate1d(target, [1, -2, 1], axis).ravel() for axis in (0, 1)]
    allowed = np.stack([*motions, *blurs, np.ones(target.size)], -1)
    values, seen, tones = target.ravel(), _is_inside(_OFFSETS), []
    for other, transform in others:
        tone, inside = _aligned(other, transform, values, allowed)
        if np.mean(seen & inside) >= _LEAST_OVERLAP:
            seen = seen & inside
            tones.append(tone)
    values = values[seen]
    left = values - values.mean()
    if tones:
        design = np.hstack([allowed, *tones])[seen]
        left = values - design @ _least_squares(design, values)
    fine = (target - ndimage.gaussian_filter(target, _TEXTURE_SCALE)).ravel()[seen]
    return Residual(left.std(), np.median(np.abs(left)), values.std(), np.median(np.abs(fine)))


def _aligned(
    moving: np.ndarray, transform: np.ndarray, target: np.ndarray, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Aligns `moving` with `target` to a fraction of a pixel, by the Lucas-Kanade method.

    Returns powers of the aligned image [pixels, degree], from which a tone curve can be fitted, and
    a mask of the pixels that it covers.
    """
    transform = transform.copy()
    transform[:2, 2] *= SIDE / thumbnails.SIDE
    spline = ndimage.spline_filter(moving / 128 - 1)
    for _ in range(_STEPS):
        offsets = transform[:2] @ _GRID
        warped = ndimage.map_coordinates(spline, offsets + _CENTRE, mode="mirror", prefilter=False)
        tone = np.vander(warped, _TONE_DEGREE + 1)[:, :-1]
        inside = _is_inside(offsets) & _is_inside(_OFFSETS)
        step = _least_squares(np.hstack([allowed, tone])[inside], target[inside])[:6].reshape(2, 3)
        if np.max(np.abs(step) @ [_CENTRE, _CENTRE, 1]) < _CONVERGED_PIXELS:
            break
        transform += transform[:, :2] @ step
    return tone, inside


def _is_inside(offsets: np.ndarray) -> np.ndarray:
    return np.asarray((np.abs(offsets) <= _CENTRE - _MARGIN).all(0))


def _least_squares(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Solves least squares with a small ridge, so that a blank image does not make it singular."""
    return np.linalg.solve(design.T @ design + 1e-4 * np.eye(design.shape[1]), design.T @ values)
