"""Tests from the images whether a column identifies subjects, such as slides or camera bursts.

A column identifies subjects if it has many values, each mostly of one class, and images with the
same value are more alike than other images of their class. A model could then score well by
recognising the subject. A hospital column fails because it has too few values, and a random batch
number fails because its images are no more alike than any others.
"""

import numpy as np
from scipy import stats
from scipy.sparse import coo_array
from scipy.spatial.distance import cdist

from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import subset
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.pixels import each_image
from shortcut_core.data.splits.looks import look

_FEWEST_VALUES = 8
_FEWEST_PER_CLASS = 3  # With fewer, a class could not have a subject in each split.
_MIN_KAPPA = 0.25  # Cohen's kappa of a value's labels. With two classes, 75% are in one.
_PAIRS = 300
_PAIRS_PER_CLASS = 100
# The mean share of other images that a pair's partner must be nearer than. Chance is 0.5.
_MIN_MEAN_RANK = 0.6
_SIGNIFICANCE_LEVEL = 1e-3


def names_subjects(
    values: np.ndarray, images: Split, origins: np.ndarray, sources: np.ndarray
) -> bool:
    """Returns whether the images show that the column's values identify subjects.

    Args:
      values: Each image's value as text, or "" if it has none.
      images: All the images.
      origins: For each image, the index of the user's split that it is in.
      sources: Each image's source, as known so far. The images of a source are alike in any case,
        so only one of each is tested.
    """
    known = np.flatnonzero(values != "")
    known = known[np.unique(sources[known], return_index=True)[1]]
    _, subjects, sizes = np.unique(values[known], return_inverse=True, return_counts=True)
    labels = images.labels[known]
    if np.sum(sizes > 1) < _FEWEST_VALUES or len(sizes) < _FEWEST_PER_CLASS * len(set(labels)):
        return False
    if _label_agreement(subjects, labels) < _MIN_KAPPA:
        return False
    pairs = _pairs(subjects, labels)
    if len(pairs) < _FEWEST_VALUES:
        return False
    shown = pairs.ravel()
    cells = (labels * (origins.max() + 1) + origins[known])[shown]
    looks = _descriptors(images, known[shown])
    level = _SIGNIFICANCE_LEVEL / len(looks)
    return any(_pairs_are_closer(vectors, subjects[shown], cells, level) for vectors in looks)


def _label_agreement(subjects: np.ndarray, labels: np.ndarray) -> float:
    """Returns the chance-corrected rate at which two images of a subject share a label."""
    counts = coo_array((np.ones(len(labels)), (subjects, labels))).tocsr()
    sizes = np.bincount(subjects)[subjects]
    shared = sizes > 1
    same = np.mean((counts[subjects[shared], labels[shared]] - 1) / (sizes[shared] - 1))
    chance = np.sum((np.bincount(labels) / len(labels)) ** 2)
    return float((same - chance) / (1 - chance)) if chance < 1 else 0.0


def _pairs(subjects: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Samples disjoint pairs [P, 2] of images with the same subject and class.

    Pairs are taken from one class at a time. Even with many classes, each pair then has other
    images of its class to be compared with.
    """
    rng = generator("subject pairs")
    order = np.lexsort((rng.random(len(labels)), subjects, labels))
    kinds = labels[order].astype(np.int64) * len(labels) + subjects[order]
    place = np.arange(len(order)) - np.searchsorted(kinds, kinds)
    seconds = rng.permutation(np.flatnonzero(place % 2))
    # One pair of each subject comes first.
    seconds = seconds[np.argsort(place[seconds], kind="stable")]
    classes = labels[order[seconds]]
    commonest = np.argsort(-np.bincount(classes, minlength=1), kind="stable")
    taken = np.concatenate([seconds[classes == label][:_PAIRS_PER_CLASS] for label in commonest])
    return np.column_stack([order[taken - 1], order[taken]])[:_PAIRS]


def _descriptors(images: Split, positions: np.ndarray) -> list[np.ndarray]:
    """Returns five descriptors of the images: layout, palette, tint, exposure and noise."""
    rows = []
    for image in each_image(subset(images.images, positions)):
        seen, color = look(image), image.mean((0, 1))
        grain = np.abs(np.diff(image.astype(np.int16), axis=0)).mean()
        rows.append(
            (seen.layout.ravel(), seen.palette, color - color.mean(), [color.mean()], [grain])
        )
    return [np.array(column) for column in zip(*rows, strict=True)]


def _pairs_are_closer(
    vectors: np.ndarray, subjects: np.ndarray, cells: np.ndarray, level: float
) -> bool:
    """Returns whether the images of a pair are nearer to each other than to other subjects' images.

    Rows 2i and 2i + 1 are a pair. The other images have the same class and split (`cells`) as the
    second of the pair. Under the null hypothesis that image's rank among them is uniform, so the
    mean rank is approximately normal.
    """
    distances = cdist(vectors[::2], vectors).round(6)  # So that equal distances compare equal.
    ranks = []
    for row, first in enumerate(range(0, len(vectors), 2)):
        others = distances[row, (cells == cells[first + 1]) & (subjects != subjects[first])]
        if len(others):
            ranks.append((1 + np.mean(np.sign(others - distances[row, first + 1]))) / 2)
    if not ranks:
        return False
    error = max(float(np.std(ranks)), 12**-0.5) / np.sqrt(len(ranks))
    return bool(
        np.mean(ranks) >= _MIN_MEAN_RANK and stats.norm.sf(np.mean(ranks), 0.5, error) < level
    )
