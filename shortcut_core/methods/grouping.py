"""Numbers the groups that methods train on, and scores the worst of them."""

from collections.abc import Sequence

import numpy as np

from shortcut_core.data.dataset import Split


def group_numbers(split: Split, attributes: Sequence[str]) -> np.ndarray:
    """A number from 0 for each image, shared by those of one class with the same attributes.

    An attribute that the split lacks, as when only test images have it, divides nothing.
    """
    columns = [split.attributes[name] for name in attributes if name in split.attributes]
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    cells = np.stack([split.labels, *codes], 1)
    return np.unique(cells, axis=0, return_inverse=True)[1].reshape(-1)


def balancing_weights(groups: np.ndarray) -> np.ndarray:
    """A weight for each image, under which every group counts as 1."""
    return 1 / np.bincount(groups)[groups]


def worst_accuracy(logits: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    """The lowest accuracy in any group, however small."""
    right = logits.argmax(1) == labels
    return float(min(right[groups == group].mean() for group in np.unique(groups)))
