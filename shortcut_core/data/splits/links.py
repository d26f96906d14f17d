"""Merges sets of images, given pairs of images that belong together."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def linked(sets: np.ndarray, pairs: np.ndarray | Sequence[tuple[int, int]]) -> np.ndarray:
    """Merges the two sets of each pair of images. Returns each image's set number [N], below N."""
    one, other = sets[np.array(pairs, int).reshape(-1, 2)].T
    links = coo_array((np.ones(len(one)), (one, other)), (len(sets), len(sets)))
    return connected_components(links, directed=False)[1][sets]
