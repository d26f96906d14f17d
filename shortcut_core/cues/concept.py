"""`concept`: any other recurring patch that goes with a class, found in a backbone's features."""

from dataclasses import dataclass

import numpy as np

from shortcut_core.cues.cue import (
    Cue,
    Evidence,
    Features,
    Measure,
    NotMeasurable,
    Precedence,
    Reading,
    Swap,
)
from shortcut_core.randomness import generator
from shortcut_core.rows import Rows, slices

_DIMENSIONS = 96
_STUDIED_IMAGES = 300
_BOX_SHARE = 0.22  # Of each side.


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
        variances, directions = np.linalg.eigh(some.T @ some / len(some))
        variances, directions = np.abs(variances[-_DIMENSIONS:]), directions[:, -_DIMENSIONS:]
        return cls(mean, directions / np.sqrt(variances + 0.01 * variances.mean() + 1e-12))

    def __call__(self, patches: np.ndarray) -> np.ndarray:
        return (patches.reshape(len(patches), *self.mean.shape) - self.mean) @ self.projection


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)


def _best_patches(units: np.ndarray, prototypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each prototype's best cosine in each image, [n, K], and the patch that has it."""
    cosines, places = [], []
    for part in slices(len(units), 32):
        similarity = prototypes @ units[part].transpose(0, 2, 1)
        places.append(similarity.argmax(2))
        cosines.append(np.take_along_axis(similarity, places[-1][..., None], 2)[..., 0])
    return np.vstack(cosines), np.vstack(places)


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
        cosines, places = _best_patches(units, prototypes)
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


def _swap(
    features: Features, whitening: _Whitening, prototype: np.ndarray, threshold: float
) -> Swap:
    def sightings(images: Rows) -> tuple[np.ndarray, np.ndarray]:
        patches = features.patches(images)
        cosines, places = _best_patches(_unit(whitening(patches[:])), prototype[None])
        return cosines[:, 0] > threshold, _boxes(places[:, 0], patches.shape[1:3], images.shape[1:])

    def swap(images: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Pastes the donor's best match over the image's own, or if it has none, in a corner."""
        swapped = images.copy()
        has_own, own_boxes = sightings(images)
        for index, (top, left, bottom, right) in enumerate(sightings(donors)[1]):
            patch = donors[index, top:bottom, left:right]
            room = np.subtract(images.shape[1:3], patch.shape[:2])
            row, column = own_boxes[index, :2] if has_own[index] else room * rng.integers(2, size=2)
            swapped[index, row : row + patch.shape[0], column : column + patch.shape[1]] = patch
        return swapped

    return swap


def _most_telling(ranks: np.ndarray, own: np.ndarray, rest: np.ndarray) -> int:
    """The prototype whose best matches lie most in one class. Cubes stress the very best."""
    if not own.any() or not rest.any():
        return 0
    return int(np.argmax((ranks[own] ** 3).mean(0) - (ranks[rest] ** 3).mean(0)))


def measure(evidence: Evidence) -> list[Reading]:
    """For each class, the prototype that tells it best. Each fold's is chosen on the others."""
    if evidence.features is None:
        raise NotMeasurable("Looking for recurring patches needs a pretrained --backbone.")
    split, rng = evidence.split, generator("concept", evidence.seed)
    patches = evidence.features.patches(split.images)
    studied = patches[np.sort(rng.permutation(len(split))[:_STUDIED_IMAGES])]
    whitening = _Whitening.of(studied, rng)
    prototypes = _prototypes(
        np.vstack([whitening(studied[part]) for part in slices(len(studied), 32)]), rng
    )
    parts = [
        _best_patches(_unit(whitening(patches[part])), prototypes)
        for part in slices(len(split), 64)
    ]
    cosines, places = (np.vstack(columns) for columns in zip(*parts, strict=True))
    ranks = (cosines.argsort(0).argsort(0) / len(split)).astype(np.float32)
    readings = []
    for label in np.unique(split.labels):
        own, values = split.labels == label, np.empty(len(split), np.float32)
        for fold in np.unique(evidence.folds):
            held = evidence.folds == fold
            values[held] = ranks[held, _most_telling(ranks, own & ~held, ~own & ~held)]
        best = _most_telling(ranks, own, ~own)
        threshold = float(np.percentile(cosines[~own, best], 90))
        name = f"patch_of_{evidence.classes[label]}"
        readings.append(
            Reading(
                (Measure(name, "share a recurring patch, which may be the subject itself"),),
                values[:, None],
                Precedence.CONCEPT,
                about=(int(label),),
                swap=_swap(evidence.features, whitening, prototypes[best], threshold),
                boxes=_boxes(places[:, best], patches.shape[1:3], split.images.shape[1:]),
                clearest=cosines[:, best],
            )
        )
    return readings


CUE = Cue(
    name="concept",
    summary="Any other recurring patch that goes with a class",
    noun="a recurring patch",
    advice="Look at the crops. If they show the subject, all is well. If they show something that "
    "only comes with it, collect images of the class without that, and of the others with it.",
    measure=measure,
    needs="a backbone",
)
