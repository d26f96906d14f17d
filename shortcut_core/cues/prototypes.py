"""Patches that recur in a backbone's features, and those of them that go with a class."""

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
_MARK_SPREAD = 0.2  # The deviation of its place along both sides. An even scatter has 0.29.


@dataclass(frozen=True)
class _Whitening:
    """Centres each place's patches, and gives every main direction the same variance."""

    mean: np.ndarray  # [P, D]
    projection: np.ndarray  # [D, d]

    @classmethod
    def of(cls, patches: np.ndarray, rng: np.random.Generator) -> "_Whitening":
        flat = patches.reshape(len(patches), -1, patches.shape[-1])
        mean = flat.mean(0, dtype=np.float32)
        some = (flat[rng.permutation(len(flat))[:100]] - mean).reshape(-1, mean.shape[1])
        with np.errstate(invalid="ignore"):  # Blank images have no variance to share out.
            axes = PCA(min(_DIMENSIONS, *some.shape), svd_solver="covariance_eigh").fit(some)
        # PCA's own whitening has no floor, and would blow up directions that hold only rounding.
        variances = axes.explained_variance_ + 0.01 * axes.explained_variance_.mean() + 1e-12
        return cls(mean, axes.components_.T / np.sqrt(variances))

    def __call__(self, patches: np.ndarray) -> np.ndarray:
        return (patches.reshape(len(patches), *self.mean.shape) - self.mean) @ self.projection


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)


def _best_patches(units: np.ndarray, prototypes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each prototype's best cosine in each image, its patch, and the share that come near it."""
    cosines, places, extents = [], [], []
    for part in slices(len(units), 32):
        similarity = prototypes @ units[part].transpose(0, 2, 1)
        places.append(similarity.argmax(2))
        cosines.append(np.take_along_axis(similarity, places[-1][..., None], 2)[..., 0])
        extents.append(np.mean(similarity > cosines[-1][..., None] / 2, axis=2, dtype=np.float32))
    return np.vstack(cosines), np.vstack(places), np.vstack(extents)


def _prototypes(whitened: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Recurring patches, found without labels.

    Each image offers its most unusual patch and a random one. Each of those then moves to the
    mean of its best matches in other images.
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
    """A box in pixels around each patch, moved inside the image."""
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
    threshold: float  # The cosine above which an image has it.

    def matches(self, images: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The cosine of each image's best match, [n], and its box."""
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
        """Pastes the donor's best match over the image's own, or if it has none, in a corner."""
        swapped = images.copy()
        cosines, own_boxes = self.matches(images)
        has_own = cosines > self.threshold
        for index, (top, left, bottom, right) in enumerate(self.matches(donors)[1]):
            patch = donors[index, top:bottom, left:right]
            room = np.subtract(images.shape[1:3], patch.shape[:2])
            row, column = own_boxes[index, :2] if has_own[index] else room * rng.integers(2, size=2)
            swapped[index, row : row + patch.shape[0], column : column + patch.shape[1]] = patch
        return swapped


def _most_telling(ranks: np.ndarray, own: np.ndarray, rest: np.ndarray) -> int:
    """The prototype whose best matches lie most in one class. Cubes stress the very best."""
    if not own.any() or not rest.any():
        return 0
    return int(np.argmax((ranks[own] ** 3).mean(0) - (ranks[rest] ** 3).mean(0)))


@dataclass(frozen=True)
class _Survey:
    """Where every prototype matches best in every image."""

    whitening: _Whitening
    prototypes: np.ndarray  # [K, d]
    grid: tuple[int, ...]
    cosines: np.ndarray  # [n, K]
    places: np.ndarray  # [n, K]
    is_mark: np.ndarray  # [K]


# `overlay` and `concept` share one survey.
_SURVEYS: WeakKeyDictionary[Evidence, _Survey] = WeakKeyDictionary()


def _look_like_marks(
    cosines: np.ndarray, places: np.ndarray, extents: np.ndarray, grid: tuple[int, ...]
) -> np.ndarray:
    """Which prototypes are small, much the same each time, and anywhere in the picture.

    Parts of a subject keep nearer the middle, and surroundings cover more. No label is used.
    """
    best = np.argsort(-cosines, axis=0)[: max(12, len(cosines) // 12)]
    rows, columns = np.unravel_index(np.take_along_axis(places, best, 0), grid)
    spread = np.minimum(rows.std(0) / grid[0], columns.std(0) / grid[1])
    likeness, extent = (np.median(np.take_along_axis(v, best, 0), 0) for v in (cosines, extents))
    return (likeness >= _MARK_LIKENESS) & (extent <= _MARK_EXTENT) & (spread >= _MARK_SPREAD)


def _survey(evidence: Evidence, features: Features) -> _Survey:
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
    return _Survey(whitening, prototypes, grid, cosines, places, is_mark)


def _on_subject(subjects: np.ndarray, survey: _Survey) -> np.ndarray:
    """Whether each prototype's best match in each image touches the subject, [n, K]."""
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
    """For each class, the prototype that tells it best. Each fold's is chosen on the others.

    With `marks`, it must look like a mark, and nothing in the other classes may come near it.
    With `subjects`, a grid of masks [n, h, w], its best matches must lie beside them.
    """
    if evidence not in _SURVEYS:
        _SURVEYS[evidence] = _survey(evidence, features)
    survey, split = _SURVEYS[evidence], evidence.split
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
            values[held] = ranks[held, _most_telling(ranks, own & ~held, ~own & ~held)]
        best = offered[_most_telling(ranks, own, ~own)]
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
