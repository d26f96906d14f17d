"""Chooses the images that the audit looks at, and divides them into folds."""

import numpy as np

from shortcut_core.base.randomness import generator
from shortcut_core.data.balancing import one_of_each, turns

FOLDS = 5
FEWEST_SAMPLED = 20  # Of a class, however many classes there are.


def sample_by_class(labels: np.ndarray, copies: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The positions of about `count` images, taken as evenly from the classes as their sizes allow.

    Of an image's copies in one class only one is taken, since they add no evidence. A count of 0
    takes every distinct image.
    """
    distinct = one_of_each(labels, copies)
    if count and count < len(distinct):
        turn = turns(labels[distinct], generator("audit sample", seed))
        distinct = distinct[turn < max(FEWEST_SAMPLED, np.sort(turn)[count])]
    return np.sort(distinct)


def deal_folds(labels: np.ndarray, sources: np.ndarray, seed: int) -> np.ndarray:
    """A fold for each image, stratified by class. Images of one source share a fold.

    scikit-learn's StratifiedGroupKFold does the same, but takes 4 s for 20,000 images.
    """
    _, first, group = np.unique(sources, return_index=True, return_inverse=True)
    shuffled = generator("audit folds", seed).permutation(len(first))
    order = shuffled[np.argsort(labels[first][shuffled], kind="stable")]
    folds = np.empty(len(first), int)
    folds[order] = np.arange(len(first)) % FOLDS
    return folds[group]
