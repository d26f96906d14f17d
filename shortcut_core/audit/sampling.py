"""Chooses the images that the audit looks at, and deals them into folds."""

import dataclasses

import numpy as np

from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Split
from shortcut_core.data.splits.subjects import blocks, owner_attributes

FOLDS = 5
_FEWEST_OWNERS = 20
FEWEST_SAMPLED = 20  # Of a class, however many classes there are.


def sample_by_class(labels: np.ndarray, copies: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The positions of about `count` images, as evenly from each class as its size allows.

    Of an image's copies in one class only one is taken, since they are no further evidence.
    A count of 0 takes all the others.
    """
    rng = generator("audit sample", seed)
    _, distinct = np.unique(np.column_stack([copies, labels]), axis=0, return_index=True)
    turn = np.empty(len(distinct))
    for label in np.unique(labels):
        members = np.flatnonzero(labels[distinct] == label)
        turn[members] = rng.permutation(len(members))
    if count and count < len(distinct):
        distinct = distinct[turn < max(FEWEST_SAMPLED, np.sort(turn)[count])]
    return np.sort(distinct)


def independent_units(split: Split, copies: np.ndarray) -> np.ndarray:
    """A number for each image, which its copies and its patient's other images share.

    Twenty slices of one scan are no more evidence than one. A column such as `subject` that has
    only a few values is taken for a kind of image, and ties nothing together.
    """
    units = copies
    for column in owner_attributes(split):
        tied = blocks(dataclasses.replace(split, digests=units), column)
        if tied.max() + 1 >= _FEWEST_OWNERS:
            units = tied
    return units


def deal_folds(labels: np.ndarray, units: np.ndarray, seed: int) -> np.ndarray:
    """A fold for each image. Each class is dealt evenly, and a unit stays together."""
    _, first, group = np.unique(units, return_index=True, return_inverse=True)
    shuffled = generator("audit folds", seed).permutation(len(first))
    order = shuffled[np.argsort(labels[first][shuffled], kind="stable")]
    folds = np.empty(len(first), int)
    folds[order] = np.arange(len(first)) % FOLDS
    return folds[group]
