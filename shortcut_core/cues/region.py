"""`region`: a mark that is always in the same position, such as a logo, a date stamp or a patch.

When a class's images are averaged, the fine detail of the scenes cancels and that of a fixed mark
remains (Dekel et al., 2017). A stamp whose text changes shows as a position that always has much
detail.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from shortcut_core.base.rows import Rows, subset
from shortcut_core.cues.background import ring
from shortcut_core.cues.cue import Cue, Evidence, Measure, Precedence, Reading, Swap
from shortcut_core.cues.places import is_one_place, place_of
from shortcut_core.cues.swaps import blend_inside, blended, copy_inside, pairwise
from shortcut_core.data.images.pixels import (
    bounding_box,
    detail,
    each_image,
    in_threads,
    measure_each,
    to_bytes,
)

_SHARE_OF_PEAK = 0.25
_SMALL_AREA = 0.12
_WIDE_BOX = 0.4
_SMALLEST_SPREAD_SIDE = 65
_CRISP = 0.15
_BUSY_WEIGHT = 2.0
_SHOWN_IMAGES = 100


@dataclass(frozen=True)
class _Filter:
    """A matched filter: weights for some entries of an image's `_fields`, and the mark's mask."""

    entries: np.ndarray
    weights: np.ndarray
    offset: float
    mask: np.ndarray
    # The share of the evidence from identical pixels, as opposed to mere detail.
    signed_share: float
    crispness: float  # The share of the classes' mean difference that is in its finest detail.

    def score(self, fields: np.ndarray) -> float:
        """Returns about 0 for the other classes, and 1 on average for this class."""
        return float(fields.ravel()[self.entries] @ self.weights - self.offset)


@dataclass(frozen=True)
class _Moments:
    """The count, sum and sum of squares of some images' `_fields`."""

    count: int
    total: np.ndarray
    squares: np.ndarray

    def minus(self, other: "_Moments") -> "_Moments":
        return _Moments(
            self.count - other.count, self.total - other.total, self.squares - other.squares
        )

    @property
    def mean(self) -> np.ndarray:
        return self.total / self.count

    @property
    def variance(self) -> np.ndarray:
        return self.squares / self.count - self.mean**2


def _fields(image: np.ndarray) -> np.ndarray:
    """Returns the image's fine detail, plus a channel of its magnitude relative to the mean."""
    signed = detail(image)
    busy = np.abs(signed).max(0)
    return np.concatenate([signed, _BUSY_WEIGHT * (busy - busy.mean())[None]])


def _moments(images: Rows, chosen: np.ndarray) -> _Moments:
    shape = (images.shape[3] + 1, *images.shape[1:3])
    total, squares = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for fields in in_threads(_fields, each_image(subset(images, np.flatnonzero(chosen)))):
        total += fields
        squares += fields**2
    return _Moments(int(chosen.sum()), total, squares)


def _summed(parts: list[_Moments]) -> _Moments:
    return _Moments(
        sum(part.count for part in parts),
        np.sum([part.total for part in parts], axis=0),
        np.sum([part.squares for part in parts], axis=0),
    )


def _crispness(own: _Moments, rest: _Moments, mask: np.ndarray) -> float:
    difference = (own.mean - rest.mean)[:-1]
    finest = difference - ndimage.uniform_filter(difference, (1, 3, 3))
    by_chance = 0.3 * (own.variance / own.count + rest.variance / rest.count)[:-1]
    return float((finest**2 - by_chance)[:, mask].sum() / ((difference**2)[:, mask].sum() + 1e-9))


def _fit(own: _Moments, rest: _Moments) -> _Filter | None:
    """Fits a matched filter to the positions where a class has structure that the others lack."""
    if min(own.count, rest.count) < 2:
        return None
    own_mean, rest_mean = own.mean, rest.mean
    difference = own_mean - rest_mean
    variance = (own.variance + rest.variance) / 2 + 0.01
    excess = difference**2 / variance - (1 / own.count + 1 / rest.count)
    # Structure that only the other classes have is their mark, so it is ignored.
    theirs = np.abs(own_mean) < 0.5 * np.abs(rest_mean)
    theirs[-1] = (difference[-1] < 0) | (own_mean[-1] < -0.5 * rest_mean[-1])
    excess[theirs] = np.minimum(excess[theirs], 0)
    window = max(2, round(min(difference.shape[1:]) / 32))
    energy = ndimage.uniform_filter(excess.sum(0), window, mode="constant")
    if energy.max() <= 0:
        return None
    mask = energy >= _SHARE_OF_PEAK * energy.max()
    entries = np.flatnonzero(mask & (excess > 0))
    if not len(entries):
        return None
    weights = (difference / variance).ravel()[entries]
    weights /= weights @ difference.ravel()[entries]
    evidence = np.maximum(excess[:, mask], 0).sum(1)
    offset = float(weights @ rest_mean.ravel()[entries])
    signed_share = float(evidence[:-1].sum() / evidence.sum())
    return _Filter(entries, weights, offset, mask, signed_share, _crispness(own, rest, mask))


def _is_spread(mask: np.ndarray) -> bool:
    parts = ndimage.find_objects(ndimage.label(ndimage.binary_dilation(mask, iterations=2))[0])
    return bool(mask.mean() > _SMALL_AREA) or sum(mask[p].size for p in parts) > (
        _WIDE_BOX * mask.size
    )


def _is_inner(mask: np.ndarray) -> bool:
    return bool(ring(*mask.shape)[mask].mean() < 0.5)


def _is_mark(found: _Filter) -> bool:
    """Returns whether a filter has found a mark, and not a part of aligned subjects.

    Aligned subjects, such as digits or faces, also differ in fixed positions. But no two are
    identical, so their mean is blurry, and they differ in many positions. A pattern that is spread
    over the image counts as a mark only if the image is large and the pixels are identical.
    """
    is_small = min(found.mask.shape) < _SMALLEST_SPREAD_SIDE
    if (is_small or _is_inner(found.mask)) and found.crispness < _CRISP:
        return False
    if not _is_spread(found.mask):
        return True
    return not is_small and found.signed_share > 0.5


def _varies_in_shape(marked: Rows, others: Rows, mask: np.ndarray) -> bool:
    """Returns whether the marked images differ from one another more than their mean stands out.

    An added mark has the same pixels in every image, so it adds no variance. Cracks or lesions that
    lie in one position also leave a trace in the mean, but each has a shape of its own.
    """
    own, rest = (_moments(images, np.ones(images.shape[0], bool)) for images in (marked, others))
    near = ndimage.binary_dilation(mask, iterations=round(2 * np.sqrt(mask.sum())))
    added = (own.variance - rest.variance)[:-1].sum(0)
    added -= max(0, np.median(added))  # One class may have more texture everywhere.
    shared = (np.square(own.mean - rest.mean) - own.variance / own.count)[:-1].sum(0)
    return bool(added[near].sum() > shared[near].sum())


def _restyled(
    mask: np.ndarray, images: Rows, scores: np.ndarray, score: Callable[[np.ndarray], list[float]]
) -> Swap:
    """Gives the pixels in `mask` the mean and spread they have in images with the donor's mark.

    This reproduces an opaque or a faint mark without copying the donor's own pixels. With a mask
    this scattered, those pixels could include the donor's subject.
    """

    def mark_of(values: np.ndarray) -> np.ndarray:
        return np.where(values.max(-1) > 0.5, values.argmax(-1), -1)

    @cache
    def moments(mark: int) -> tuple[np.ndarray, np.ndarray]:
        members = np.flatnonzero(mark_of(scores) == mark)
        pixels = images[(members if len(members) else np.arange(len(scores)))[:_SHOWN_IMAGES]]
        return pixels.mean(0, np.float32), pixels.std(0, np.float32) + 1

    def edit(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        (mean, spread), (new_mean, new_spread) = (
            moments(int(mark_of(np.array(score(picture))))) for picture in (image, donor)
        )
        return blended(image, new_mean + (image - mean) * new_spread / spread, mask)

    return pairwise(edit)


def _same_places(masks: dict[int, np.ndarray]) -> list[list[int]]:
    """Groups the classes whose marks overlap, as when one patch has a pattern for each class."""
    groups: list[list[int]] = []
    for label, mask in masks.items():
        for group in groups:
            first = masks[group[0]]
            if (first & mask).sum() >= 0.3 * max(first.sum(), mask.sum()):
                group.append(label)
                break
        else:
            groups.append([label])
    return groups


def _reading(
    evidence: Evidence, labels: list[int], marks: dict[int, _Filter], scores: np.ndarray
) -> Reading:
    split = evidence.split
    found = np.any([marks[label].mask for label in labels], axis=0)
    reach = max(1, round(min(found.shape) / 75))
    mask = ndimage.binary_dilation(found, np.ones((3, 3), bool), reach)
    spread = _is_spread(found)
    if not spread:
        mask = ndimage.binary_fill_holes(mask)
    members = np.flatnonzero(split.labels == labels[0])
    clearest = members[np.argsort(-scores[members, 0])[: min(_SHOWN_IMAGES, len(members) // 3 + 1)]]
    top, left, bottom, right = bounding_box(mask)
    phrase = f"carry a fixed mark {'across the picture' if spread else place_of(found)}"

    def score(image: np.ndarray) -> list[float]:
        fields = _fields(image)
        return [marks[label].score(fields) for label in labels]

    if not spread and is_one_place(found):
        # A stamp whose text changes varies too, but is not put on the subject.
        others = np.flatnonzero(~np.isin(split.labels, labels))[:_SHOWN_IMAGES]
        sides = subset(split.images, clearest), subset(split.images, others)
        may_be_subject = _is_inner(found) and len(others) and _varies_in_shape(*sides, found)
        precedence = Precedence.VARYING_MARK if may_be_subject else Precedence.FIXED_MARK
        test_edit = blend_inside(ndimage.binary_fill_holes(found))
    else:
        precedence = Precedence.SPREAD_MARK
        test_edit = _restyled(found, split.images, scores, score)
    return Reading(
        tuple(Measure(f"mark_of_{evidence.classes[label]}", phrase) for label in labels),
        scores,
        precedence,
        about=tuple(labels),
        swap=copy_inside(mask),
        test_edits=(test_edit,),
        remeasure=lambda edited: measure_each(edited, score),
        mask=mask,
        picture=to_bytes(split.images[np.sort(clearest)][:, top:bottom, left:right].mean(0)),
    )


def measure(evidence: Evidence) -> list[Reading]:
    """Fits a filter for each class, and scores each fold with the filter from the others."""
    images, labels, folds = evidence.split.images, evidence.split.labels, evidence.folds
    fold_sums = [_moments(images, folds == fold) for fold in range(folds.max() + 1)]
    everything = _summed(fold_sums)
    marks, filters = {}, {}
    for label in map(int, np.unique(labels)):
        own_sums = [
            _moments(images, (labels == label) & (folds == f)) for f in range(len(fold_sums))
        ]
        own = _summed(own_sums)
        whole = _fit(own, everything.minus(own))
        if whole is None or not _is_mark(whole):
            continue
        marks[label] = whole
        filters[label] = [
            _fit(own.minus(own_sum), everything.minus(fold_sum).minus(own.minus(own_sum)))
            for own_sum, fold_sum in zip(own_sums, fold_sums, strict=True)
        ]
    if not marks:
        return []
    scores = {label: np.zeros(len(labels), np.float32) for label in marks}
    for index, fields in enumerate(in_threads(_fields, each_image(images))):
        for label, by_fold in filters.items():
            if (fitted := by_fold[folds[index]]) is not None:
                scores[label][index] = fitted.score(fields)
    return [
        _reading(evidence, group, marks, np.column_stack([scores[label] for label in group]))
        for group in _same_places({label: mark.mask for label, mark in marks.items()})
    ]


CUE = Cue(
    name="region",
    summary="A mark that is always in the same position, such as a logo, a date stamp or a patch",
    noun="a fixed-position mark",
    advice=(
        "Unless the mark is part of the subject, cover that position in every image of every "
        "class, or collect images without the mark."
    ),
    measure=measure,
)
