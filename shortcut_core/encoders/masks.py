"""Segments the subject of each image from an encoder's patch features, without labels.

The first guess at the subject is the patches that are near the centre and unlike those at the
image's edge. A linear discriminant is fitted to those guesses over many images, and then refitted
to its own predictions, so it learns what this dataset's subjects look like.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage, stats

from shortcut_core.base.rows import Rows, slices

STUDIED_IMAGES = 150
_ROUNDS = 2
_CENTRE_PULL = 0.7  # The percentile rank that a patch at the middle of a side must exceed.
# The ridge, in units of the mean variance. With less, only a part of the subject is learned, such
# as heads.
_SHRINKAGE = 30.0
_NEAREST_AT_EDGE = 6
_SMOOTHING = 0.6  # In patches.
_SMALLEST_PART = 0.3  # Of the largest part's weight.


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)


def _smoothed(scores: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(scores, (0, _SMOOTHING, _SMOOTHING), mode="nearest")


def otsu_threshold(values: np.ndarray) -> float:
    """Returns the threshold that maximises the between-class variance (Otsu, 1979)."""
    ordered = np.sort(values, None).astype(float)
    below, sums = np.arange(1, len(ordered)), np.cumsum(ordered)[:-1]
    above = len(ordered) - below
    return float(
        ordered[np.argmax(below * above * (sums / below - (ordered.sum() - sums) / above) ** 2)]
    )


def _unlike_the_edge(units: np.ndarray) -> np.ndarray:
    """Returns how unlike its nearest edge patches each patch is, [n, h, w], excluding itself."""
    at_edge = np.ones(units.shape[1:3], bool)
    at_edge[1:-1, 1:-1] = False
    cosines = units.reshape(len(units), -1, units.shape[3]) @ units[:, at_edge].transpose(0, 2, 1)
    nearest = np.sort(cosines, -1)[..., -_NEAREST_AT_EDGE - 1 : -1]
    return -nearest.mean(-1).reshape(units.shape[:3])


def _first_guess(units: np.ndarray) -> np.ndarray:
    unlike = _smoothed(_unlike_the_edge(units))
    ranks = stats.rankdata(unlike.reshape(len(unlike), -1), axis=1).reshape(unlike.shape)
    rows, columns = np.ogrid[-1 : 1 : unlike.shape[1] * 1j, -1 : 1 : unlike.shape[2] * 1j]
    return ranks / unlike[0].size + 0.05 > _CENTRE_PULL * np.hypot(rows, columns)


def _main_parts(mask: np.ndarray, scores: np.ndarray) -> np.ndarray:
    parts, count = ndimage.label(mask)
    if not count:
        return mask
    weights = ndimage.sum_labels(scores - scores.min(), parts, np.arange(1, count + 1))
    kept = np.isin(parts, 1 + np.flatnonzero(weights >= _SMALLEST_PART * weights.max()))
    return ndimage.binary_fill_holes(kept)


class SubjectMasks:
    """Predicts subject masks for the images that it was fitted to, and for similar ones.

    Args:
      patches: Returns the patch features of some uint8 images, [N, h, w, D].
      images: A sample of about STUDIED_IMAGES of the dataset's images, to fit on.
    """

    def __init__(self, patches: Callable[[Rows], Rows], images: Rows) -> None:
        self._patches = patches
        studied = patches(images)[:].astype(np.float32)
        self._mean = studied.mean((0, 1, 2))
        units = _unit(studied - self._mean)
        rows = units.reshape(-1, units.shape[-1])
        covariance = rows.T @ rows / len(rows)
        covariance += np.eye(len(covariance)) * (_SHRINKAGE * covariance.diagonal().mean() + 1e-9)
        guess = _first_guess(units)
        for _ in range(_ROUNDS):
            centred = (guess - guess.mean()).ravel().astype(np.float32)
            self._direction = np.linalg.solve(covariance, rows.T @ centred).astype(np.float32)
            scores = _smoothed(units @ self._direction)
            self._threshold = otsu_threshold(scores)
            guess = scores > self._threshold

    def grids(self, images: Rows) -> np.ndarray:
        """Returns whether each patch shows the subject, [N, h, w]."""
        patches, grids = self._patches(images), []
        for part in slices(images.shape[0], 64):
            for scores in _smoothed(_unit(patches[part] - self._mean) @ self._direction):
                # The image's threshold finds a faint subject, and the dataset's finds one that
                # fills the image.
                grids.append(
                    _main_parts(scores > min(self._threshold, otsu_threshold(scores)), scores)
                )
        return np.array(grids)

    def __call__(self, images: Rows, margin: float = 0.0) -> np.ndarray:
        """Returns pixel masks, [N, H, W]. A `margin` of 1 grows them by half a patch."""
        size = images.shape[2], images.shape[1]
        enlarged = (
            Image.fromarray(grid.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)
            for grid in self.grids(images)
        )
        return np.array([np.asarray(mask) > 0.5 * (1 - margin) for mask in enlarged])
