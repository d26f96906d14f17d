"""Finds near-duplicate images: re-encoded, resized, rotated, flipped or cropped copies.

Candidate pairs are found from the images' lowest frequencies, and `PairJudge.is_copy` tests each.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from scipy import fft, signal
from scipy.cluster.hierarchy import DisjointSet

from shortcut_core.base.progress import bar
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import ComputedRows, DiskRows, Rows, slices, subset, write_rows
from shortcut_core.data.images.pixels import each_image
from shortcut_core.data.splits.neighbours import find_neighbours
from shortcut_core.data.splits.pairs import PairJudge
from shortcut_core.data.splits.peers import MOST_COPIES
from shortcut_core.data.splits.thumbnails import (
    COLOR_SIDE,
    SIDE,
    TURNS,
    UPRIGHT,
    VIEWS,
    View,
    color_thumbnail,
    grey_thumbnail,
    places,
)

VERSION = 2
"""Part of the key of cached results. Raise it when the search would find other copies."""

_SMALLEST_SIDE = 16  # Smaller images have too few pixels to tell a copy from a look-alike.
_FREQUENCIES = 8
_MOST_IN_MEMORY = 250_000  # Images. Their thumbnails and signatures take about 400 MB.
_INT16_SCALE = 2**15 - 1
_TAPER = 0.3  # The share of a side that is faded out, since a slight crop changes the edges most.
_MIN_SIMILARITY = 0.75  # The minimum cosine similarity of a candidate pair's signatures.
_MAX_DISTANCE_RATIO = (
    0.5  # A pair's maximum distance, as a share of the usual neighbour's distance.
)
_TRIES = 2  # Failed pairs allowed for an image in a round, for rotated and for cropped views.

Proposal = tuple[int, View, int, int]
"""An image, a view of it, the image that is most like that view, and its usual neighbour."""


def find_copies(images: Rows, digests: np.ndarray) -> np.ndarray:
    """Returns a set number for each image. Two images have the same number if they are copies."""
    _, first, original = np.unique(digests, return_index=True, return_inverse=True)
    if len(first) < 2 or min(images.shape[1:3]) < _SMALLEST_SIDE:
        return original
    order = np.argsort(first)
    distinct = subset(images, first[order])
    with tempfile.TemporaryDirectory() as scratch:
        sets = _copy_sets(distinct, *_thumbnails(distinct, Path(scratch, "thumbnails.npy")))
    return np.unique(sets[np.argsort(order)], return_inverse=True)[1][original]


def _thumbnails(images: Rows, scratch: Path) -> tuple[Rows, np.ndarray]:
    """Returns the grey and the colour thumbnails. Many grey ones are kept in the file `scratch`."""
    count = images.shape[0]
    colors = np.empty((count, COLOR_SIDE, COLOR_SIDE, 3), np.uint8)

    def greys() -> Iterator[np.ndarray]:
        for index, image in enumerate(bar(each_image(images), "Looking for copies", count)):
            colors[index] = color_thumbnail(image)
            yield grey_thumbnail(image)

    if count <= _MOST_IN_MEMORY:
        return np.fromiter(greys(), np.dtype((np.uint8, (SIDE, SIDE))), count), colors
    write_rows(scratch, (grey[None] for grey in greys()))
    return DiskRows(scratch), colors


def _copy_sets(images: Rows, greys: Rows, colors: np.ndarray) -> np.ndarray:
    """Merges each image with its nearest copy, and repeats for the sets that grew."""
    count = images.shape[0]
    roots = pending = np.arange(count)
    signatures = _signatures(greys, pending, UPRIGHT)
    judge = PairJudge(images, greys, colors)
    sets = DisjointSet()  # Of the images in any candidate pair.

    def may_join(one: int, other: int) -> bool:
        """Stops a chain of images, each like the next, from merging into one large set."""
        if sets.subset_size(one) + sets.subset_size(other) <= MOST_COPIES:
            return True
        first, second = sets[one], sets[other]
        views = np.concatenate([_signatures(greys, np.array([first]), view)[:] for view in VIEWS])
        view = VIEWS[np.argmax(views @ signatures[second])]
        return judge.share_their_detail(first, view, second)

    refused: set[tuple[int, View, int]] = set()
    while len(pending):
        failures: Counter[tuple[int, bool]] = Counter()
        joined = []
        proposals = _proposals(greys, signatures, pending, roots)
        for index in sorted({end for one, _, other, _ in proposals for end in (one, other)}):
            sets.add(index)
        for one, view, other, usual in bar(proposals, "Checking copies"):
            attempt = one, view in TURNS
            if sets.connected(one, other) or failures[attempt] == _TRIES:
                continue
            is_new = (one, view, other) not in refused
            if is_new and judge.is_copy(one, view, other, usual) and may_join(one, other):
                sets.merge(one, other)
                joined.append(one)
            else:
                refused.add((one, view, other))
                failures[attempt] += 1
        roots = np.arange(count)
        roots[list(sets)] = [sets[index] for index in sets]
        pending = np.flatnonzero(np.isin(roots, roots[joined]))
    return roots


def _proposals(
    greys: Rows, signatures: Rows, pending: np.ndarray, roots: np.ndarray
) -> list[Proposal]:
    """Returns candidate pairs from different sets that are unusually alike, most alike first."""
    rng = generator("copies", len(pending))
    proposals: list[Proposal] = []
    similarities: list[float] = []
    for view in bar(VIEWS, "Comparing images"):
        found = find_neighbours(
            _signatures(greys, pending, view),
            signatures,
            roots[pending],
            roots,
            _MIN_SIMILARITY,
            rng,
        )
        stands_out = 1 - found.similarity < _MAX_DISTANCE_RATIO * (1 - found.usual_similarity)
        for row in np.flatnonzero(stands_out & (found.nearest >= 0)):
            proposals.append((pending[row], view, found.nearest[row], found.usual[row]))
            similarities.append(found.similarity[row])
    return [proposals[row] for row in np.argsort(np.negative(similarities), kind="stable")]


def _signatures(greys: Rows, positions: np.ndarray, view: View) -> Rows:
    """Returns the lowest frequencies of a view of the thumbnails, as float32 unit vectors.

    Many are stored in 16 bits, which changes a cosine by less than 0.0001.
    """
    is_many = len(positions) > _MOST_IN_MEMORY
    stored = np.empty((len(positions), _FREQUENCIES**2), np.int16 if is_many else np.float32)
    for part in slices(len(positions), 4096):
        low = greys[positions[part]].reshape(-1, SIDE * SIDE).astype(np.float32) @ _projection(view)
        low /= np.linalg.norm(low, axis=1, keepdims=True) + 1
        stored[part] = np.rint(low * _INT16_SCALE) if is_many else low
    if is_many:
        return ComputedRows(stored.shape, lambda rows: stored[rows] * np.float32(1 / _INT16_SCALE))
    return stored


@cache
def _projection(view: View) -> np.ndarray:
    """Returns the matrix that applies a view and extracts its low frequencies, rescaled equally."""
    order = np.arange(_FREQUENCIES)
    waves = fft.dct(np.eye(SIDE), norm="ortho")[:, :_FREQUENCIES]
    fade = signal.windows.tukey(SIDE + 2, _TAPER)[1:-1, None]
    frequencies = np.kron(fade * waves, fade * waves) * np.sqrt(order[:, None] + order).ravel()
    window = np.kron(fade, fade)
    frequencies -= window * frequencies.sum(0) / window.sum()  # Cancels overall brightness.
    inside = np.clip(places(view.transform), 0, SIDE - 1)
    rows, columns = np.maximum(0, 1 - np.abs(inside[..., None] - np.arange(SIDE)))
    bilinear = (rows[:, :, None] * columns[:, None, :]).reshape(SIDE * SIDE, -1)
    origins = view.turned(np.arange(SIDE * SIDE).reshape(SIDE, SIDE)).ravel()
    return (bilinear.T @ frequencies)[np.argsort(origins)].astype(np.float32)
