"""Finds prototypes, patches that recur in a backbone's features, that correlate with a class."""

import dataclasses
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from scipy import ndimage, stats
from sklearn.decomposition import PCA

from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import Rows, slices
from shortcut_core.cues.cue import Evidence, Features, Measure, Precedence, Reading
from shortcut_core.cues.swaps import transplant_marks
from shortcut_core.cues.templates import bearing_threshold, lead, usual_match

_DIMENSIONS = 96
_STUDIED_IMAGES = 300
_BOX_SHARE = 0.22  # Of each side.
_ON_SUBJECT = 0.3
_MARK_LIKENESS = 0.72
_MARK_LEAD = 0.38
_MARK_EXTENT = 0.04  # Of the image's area.
_MARK_SPREAD = 0.2  # The least standard deviation of its position on each axis. Uniform is 0.29.


@dataclass(frozen=True)
class _Whitening:
    """Subtracts the mean patch at each position, and whitens the principal components."""

    mean: np.ndarray  # [P, D]
    projection: np.ndarray  # [D, d]

    @classmethod
    def of(cls, patches: np.ndarray, rng: np.random.Generator) -> "_Whitening":
        flat = patches.reshape(len(patches), -1, patches.shape[-1])
        mean = flat.mean(0, dtype=np.float32)
        some = (flat[rng.permutation(len(flat))[:100]] - mean).reshape(-1, mean.shape[1])
        with np.errstate(invalid="ignore"):  # Blank images have zero variance.
            axes = PCA(min(_DIMENSIONS, *some.shape), svd_solver="covariance_eigh").fit(some)
        # PCA's own whitening has no floor, and would amplify components that are only rounding
        # error.
        variances = axes.explained_variance_ + 0.01 * axes.explained_variance_.mean() + 1e-12
        return cls(mean, axes.components_.T / np.sqrt(variances))

    def __call__(self, patches: np.ndarray) -> np.ndarray:
        return (patches.reshape(len(patches), *self.mean.shape) - self.mean) @ self.projection


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)


def _best_patches(units: np.ndarray, prototypes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Matches every prototype in every image.

    Returns three [n, K] arrays: the best cosine, the best patch's index, and the share of the
    image's patches that reach half of that cosine.
    """
    cosines, places, extents = [], [], []
    for part in slices(len(units), 32):
        similarity = prototypes @ units[part].transpose(0, 2, 1)
        places.append(similarity.argmax(2))
        cosines.append(np.take_along_axis(similarity, places[-1][..., None], 2)[..., 0])
        extents.append(np.mean(similarity > cosines[-1][..., None] / 2, axis=2, dtype=np.float32))
    return np.vstack(cosines), np.vstack(places), np.vstack(extents)


def _prototypes(whitened: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Finds recurring patches without using labels.

    The prototypes start as each image's most unusual patch and one random patch. Each is then
    repeatedly replaced by the mean of its best matches in the images.
    """
    units, rows = _unit(whitened), np.arange(len(whitened))
    unusual = np.linalg.norm(whitened, axis=-1).argmax(1)
    at_random = rng.integers(units.shape[1], size=len(rows))
    prototypes = np.vstack([units[rows, unusual], units[rows, at_random]])
    for _ in range(3):
        cosines, places, _ = _best_patches(units, prototypes)
        nearest = np.argsort(-cosines, axis=0)[: max(5, len(rows) // 10)]
        prototypes = _unit(units[nearest, np.take_along_axis(places, nearest, 0)].mean(0))
    return prototypes


def _boxes(places: np.ndarray, grid: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Returns a box in pixels around each patch, shifted to lie inside the image."""
    sides = np.array(shape[:2])
    size = np.maximum(1, np.rint(_BOX_SHARE * sides))
    centres = (np.column_stack(np.unravel_index(places, grid)) + 0.5) * sides / grid
    corners = np.clip(np.rint(centres - size / 2), 0, sides - size)
    return np.hstack([corners, corners + size]).astype(int)


@dataclass(frozen=True)
class _Finder:
    """Looks for one prototype in new images."""

    features: Features
    whitening: _Whitening
    prototype: np.ndarray
    threshold: float  # An image has the prototype if its cosine is above this.

    def matches(self, images: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Returns the cosine [n] of each image's best match, and the match's box."""
        patches = self.features.patches(images)
        cosines, places, _ = _best_patches(_unit(self.whitening(patches[:])), self.prototype[None])
        return cosines[:, 0], _boxes(places[:, 0], patches.shape[1:3], images.shape[1:])

    def cosines(self, images: np.ndarray) -> np.ndarray:
        return self.matches(images)[0][:, None]

    def masks(self, images: np.ndarray) -> np.ndarray:
        masks = np.zeros(images.shape[:3], bool)
        for mask, cosine, box in zip(masks, *self.matches(images), strict=True):
            top, left, bottom, right = box
            mask[top:bottom, left:right] = cosine > self.threshold
        return masks

    def swap(self, images: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Pastes the donor's best match over the image's own, or in a corner if it has none."""
        swapped = images.copy()
        cosines, own_boxes = self.matches(images)
        has_own = cosines > self.threshold
        for index, (top, left, bottom, right) in enumerate(self.matches(donors)[1]):
            patch = donors[index, top:bottom, left:right]
            room = np.subtract(images.shape[1:3], patch.shape[:2])
            row, column = own_boxes[index, :2] if has_own[index] else room * rng.integers(2, size=2)
            swapped[index, row : row + patch.shape[0], column : column + patch.shape[1]] = patch
        return swapped


def _most_predictive(ranks: np.ndarray, own: np.ndarray, rest: np.ndarray) -> int:
    """Returns the prototype that best separates `own` from `rest`. Cubing upweights top ranks."""
    if not own.any() or not rest.any():
        return 0
    return int(np.argmax((ranks[own] ** 3).mean(0) - (ranks[rest] ** 3).mean(0)))


@dataclass(frozen=True)
class _Matches:
    """The best match of every prototype in every image."""

    whitening: _Whitening
    prototypes: np.ndarray  # [K, d]
    grid: tuple[int, ...]
    cosines: np.ndarray  # [n, K]
    places: np.ndarray  # [n, K]
    is_mark: np.ndarray  # [K]


# `overlay` and `concept` share these matches.
_MATCHES: WeakKeyDictionary[Evidence, _Matches] = WeakKeyDictionary()


def _look_like_marks(
    cosines: np.ndarray, places: np.ndarray, extents: np.ndarray, grid: tuple[int, ...]
) -> np.ndarray:
    """Returns a mask of the prototypes that are small, consistent, and scattered over the image.

    Parts of a subject stay nearer to the centre, and backgrounds cover more area. No labels are
    used.
    """
    best = np.argsort(-cosines, axis=0)[: max(12, len(cosines) // 12)]
    rows, columns = np.unravel_index(np.take_along_axis(places, best, 0), grid)
    spread = np.minimum(rows.std(0) / grid[0], columns.std(0) / grid[1])
    likeness, extent = (np.median(np.take_along_axis(v, best, 0), 0) for v in (cosines, extents))
    return (likeness >= _MARK_LIKENESS) & (extent <= _MARK_EXTENT) & (spread >= _MARK_SPREAD)


def _match_prototypes(evidence: Evidence, features: Features) -> _Matches:
    split, rng = evidence.split, generator("concept", evidence.seed)
    patches = features.patches(split.images)
    studied = patches[np.sort(rng.permutation(len(split))[:_STUDIED_IMAGES])]
    whitening = _Whitening.of(studied, rng)
    prototypes = _prototypes(
        np.vstack([whitening(studied[part]) for part in slices(len(studied), 32)]), rng
    )
    parts = [
        _best_patches(_unit(whitening(patches[part])), prototypes)
        for part in slices(len(split), 64)
    ]
    cosines, places, extents = (np.vstack(columns) for columns in zip(*parts, strict=True))
    grid = patches.shape[1:3]
    is_mark = _look_like_marks(cosines, places, extents, grid)
    return _Matches(whitening, prototypes, grid, cosines, places, is_mark)


def _on_subject(subjects: np.ndarray, survey: _Matches) -> np.ndarray:
    """Returns whether each prototype's best match in each image touches the subject, [n, K]."""
    wider = ndimage.binary_dilation(subjects, np.ones((1, 3, 3), bool))
    places = np.unravel_index(survey.places, survey.grid)
    rows, columns = (
        ((place + 0.5) * side / own).astype(int)
        for place, side, own in zip(places, subjects.shape[1:], survey.grid, strict=True)
    )
    return wider[np.arange(len(wider))[:, None], rows, columns]


def patch_readings(
    evidence: Evidence,
    features: Features,
    *,
    marks: bool,
    phrase: str,
    precedence: Precedence,
    subjects: np.ndarray | None = None,
) -> list[Reading]:
    """Returns a reading for the prototype that best predicts each class, scored out of fold.

    With `marks`, the prototype must look like a mark, and must match the class far better than it
    matches other classes. With `subjects`, which are masks [n, h, w], its best matches must lie
    outside the subjects.
    """
    if evidence not in _MATCHES:
        _MATCHES[evidence] = _match_prototypes(evidence, features)
    survey, split = _MATCHES[evidence], evidence.split
    offered = np.flatnonzero(survey.is_mark) if marks else np.arange(len(survey.prototypes))
    if subjects is not None:
        touches = _on_subject(subjects, survey)
        clearest = np.argsort(-survey.cosines, axis=0)[: len(split) // 2]
        offered = offered[np.take_along_axis(touches, clearest, 0).mean(0)[offered] < _ON_SUBJECT]
        # A match on the subject is evidence neither way.
        cosines = np.where(touches, np.median(survey.cosines, 0), survey.cosines)
        survey = dataclasses.replace(survey, cosines=cosines)
    if not len(offered):
        return []
    ranks = ((stats.rankdata(survey.cosines[:, offered], axis=0) - 1) / len(split)).astype(
        np.float32
    )
    readings = []
    for label in np.unique(split.labels):
        own, values = split.labels == label, np.empty(len(split), np.float32)
        for fold in np.unique(evidence.folds):
            held = evidence.folds == fold
            values[held] = ranks[held, _most_predictive(ranks, own & ~held, ~own & ~held)]
        best = offered[_most_predictive(ranks, own, ~own)]
        cosines = survey.cosines[:, best]
        elsewhere = usual_match(cosines[~own])
        if marks and lead(cosines[own], elsewhere) < _MARK_LEAD:
            continue
        threshold = bearing_threshold(cosines[own], elsewhere)
        finder = _Finder(features, survey.whitening, survey.prototypes[best], threshold)
        readings.append(
            Reading(
                (Measure(f"patch_of_{evidence.classes[label]}", phrase),),
                values[:, None],
                precedence,
                about=(int(label),),
                swap=finder.swap,
                test_edits=(transplant_marks(finder.masks),),
                remeasure=finder.cosines,
                boxes=_boxes(survey.places[:, best], survey.grid, split.images.shape[1:]),
                clearest=cosines,
            )
        )
    return readings
