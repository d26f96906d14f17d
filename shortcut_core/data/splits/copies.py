"""Finds the images that are the same or nearly so: recompressed, resized, mirrored or trimmed.

Low frequencies propose pairs. A pair counts if, once aligned, the fine detail agrees too.
"""

import numpy as np
from scipy import fft, ndimage
from scipy.cluster.hierarchy import DisjointSet

from shortcut_core.base.progress import bar
from shortcut_core.base.rows import Rows, slices, subset
from shortcut_core.data.images.pixels import each_image, intensity, middle, resized

_FREQUENCIES = 8
_NEIGHBOURS = 4
_CROWD = 12  # The rank of the neighbour that shows how alike unrelated images are here.
_PROPOSED = 0.75
_STANDS_OUT = 0.6
_SIDE = 64
_SAME_DETAIL = 0.9
_SAME_SMALL_DETAIL = 0.985
_MIDDLE_ALLOWANCE = 0.2
_SIMILARITIES_AT_ONCE = 1 << 22


def _signature(image: np.ndarray) -> np.ndarray:
    """The lowest frequencies, weighted to count about equally, as a unit vector."""
    small = intensity(resized(image, 2 * _FREQUENCIES, 2 * _FREQUENCIES))
    order = np.arange(_FREQUENCIES, dtype=np.float32)
    low = fft.dctn(small, norm="ortho")[:_FREQUENCIES, :_FREQUENCIES]
    low *= np.sqrt(order[:, None] + order)
    return low.ravel() / (np.linalg.norm(low) + 1)


def _proposals(signatures: np.ndarray) -> list[tuple[int, int, bool]]:
    """Pairs far more alike than their neighbours are, and whether one is mirrored."""
    count = len(signatures)
    mirror = np.tile((-1) ** np.arange(_FREQUENCIES), _FREQUENCIES).astype(np.float32)
    both = np.vstack([signatures, signatures * mirror]).T
    crowd = min(_CROWD, 2 * count - 2)
    pairs = set()
    for part in bar(slices(count, max(1, _SIMILARITIES_AT_ONCE // count)), "Comparing images"):
        similarity = signatures[part] @ both
        rows = np.arange(len(similarity))
        similarity[rows, rows + part.start] = similarity[rows, rows + part.start + count] = -1
        for row in np.flatnonzero(similarity.max(1) > _PROPOSED):
            nearest = np.flatnonzero(similarity[row] > _PROPOSED - 0.3)
            nearest = nearest[np.argsort(-similarity[row, nearest])[:crowd]]
            usual = similarity[row, nearest[-1]] if len(nearest) == crowd else _PROPOSED - 0.3
            needed = max(_PROPOSED, min(0.998, 1 - _STANDS_OUT * (1 - usual)))
            for column in nearest[:_NEIGHBOURS]:
                if similarity[row, column] > needed:
                    first, second = sorted((int(row + part.start), int(column % count)))
                    pairs.add((first, second, bool(column >= count)))
    return sorted(pairs)


def _aligned(moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """`moving`, shifted and stretched onto `fixed` by Lucas and Kanade's method. NaN outside."""
    grid = np.mgrid[:_SIDE, :_SIDE] - (_SIDE - 1) / 2
    shift, stretch = np.zeros((2, 1, 1)), np.zeros((2, 1, 1))

    def warped(image: np.ndarray) -> np.ndarray:
        places = grid * (1 + stretch) + shift + (_SIDE - 1) / 2
        return ndimage.map_coordinates(image, places, order=1, cval=np.nan)

    for sigma in (3, 1.2):
        source, target = (ndimage.gaussian_filter(image, sigma) for image in (moving, fixed))
        slopes = np.array(np.gradient(target))
        design = np.stack([*slopes, *(slopes * grid), target, np.ones_like(target)], -1)
        for _ in range(3):
            error = target - warped(source)
            seen = np.isfinite(error)
            step = np.linalg.lstsq(design[seen], error[seen], rcond=None)[0]
            shift = np.clip(shift + step[:2, None, None], -_SIDE / 6, _SIDE / 6)
            stretch = np.clip(stretch + step[2:4, None, None], -0.25, 0.25)
    return warped(moving)


def _detail_agreement(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two grey images' fine detail, where neither is NaN.

    A frame or a caption that both have could make up most of it, so the middle must agree too.
    """
    seen = ndimage.minimum_filter(np.isfinite(first), 5)
    one, other = (
        seen * np.tanh((ndimage.uniform_filter(image, 2) - ndimage.uniform_filter(image, 5)) / 0.3)
        for image in (np.nan_to_num(first), second)
    )
    whole = np.sum(one * other) / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-6)
    one, other = middle(one), middle(other)
    blank = 1e-5 * one.size  # Two blank middles agree.
    inner = (np.sum(one * other) + blank) / (np.linalg.norm(one) * np.linalg.norm(other) + blank)
    return float(min(whole, inner + _MIDDLE_ALLOWANCE))


def is_copy(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two uint8 images of one shape show the same picture."""
    is_small = min(first.shape[:2]) < _SIDE
    greys = [intensity(i if is_small else resized(i, _SIDE, _SIDE)) for i in (first, second)]
    one, other = ((grey - grey.mean()) / (grey.std() + 1) for grey in greys)
    if is_small:
        # Two digits or sprites can be very alike without being copies.
        return _detail_agreement(one, other) >= _SAME_SMALL_DETAIL
    if _detail_agreement(one, other) >= _SAME_DETAIL:
        return True
    return _detail_agreement(_aligned(one, other), other) >= _SAME_DETAIL


def find_copies(images: Rows, digests: np.ndarray) -> np.ndarray:
    """A number for each image, which it shares with its copies and with no other."""
    _, first, original = np.unique(digests, return_index=True, return_inverse=True)
    order = np.argsort(first)
    distinct = subset(images, first[order])
    sets = DisjointSet(range(len(first)))
    if len(first) > 1:
        signatures = np.array([_signature(image) for image in each_image(distinct)])
        for one, other, mirrored in bar(_proposals(signatures), "Checking copies"):
            if sets.connected(one, other):
                continue
            image, candidate = distinct[np.array([one, other])]
            if is_copy(image, np.ascontiguousarray(candidate[:, ::-1]) if mirrored else candidate):
                sets.merge(one, other)
    roots = np.array([sets[position] for position in np.argsort(order).tolist()])
    return np.unique(roots, return_inverse=True)[1][original]
