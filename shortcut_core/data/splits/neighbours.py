"""Finds each vector's nearest neighbour without comparing all pairs.

Random projection trees (Dasgupta and Freund, 2008) cut the vectors into leaves, within which all
are compared. scikit-learn's trees are exact, and so near quadratic in 64 dimensions.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_TREES = 4
_LEAF = 512
_FEWEST_IN_CROWD = 12
_CROWD_SHARE = 0.1


@dataclass(frozen=True)
class Neighbours:
    """For each query, the position and cosine similarity of two vectors. -1 where there is none.

    The `usual` one is a tenth of the way down from the `nearest`, among those that were compared.
    It shows how alike unrelated images are around this one.
    """

    nearest: np.ndarray
    similarity: np.ndarray
    usual: np.ndarray
    usual_similarity: np.ndarray


def find_neighbours(
    queries: np.ndarray,
    vectors: np.ndarray,
    query_sets: np.ndarray,
    vector_sets: np.ndarray,
    least: float,
    rng: np.random.Generator,
) -> Neighbours:
    """Neighbours of unit vectors, outside the query's own set and above `least` in similarity."""
    count = len(queries)
    found = Neighbours(
        np.full(count, -1), np.full(count, least, np.float32), np.full(count, -1), -np.ones(count)
    )
    trees, leaf = (1, len(vectors)) if len(vectors) <= _TREES * _LEAF else (_TREES, _LEAF)
    for _ in range(trees):
        whole = np.arange(count), np.arange(len(vectors))
        for asking, held in _leaves(queries, vectors, *whole, leaf, rng):
            similarity = queries[asking] @ vectors[held].T
            similarity[query_sets[asking, None] == vector_sets[held]] = -np.inf
            _record(found, asking, held, similarity)
    return found


def _leaves(
    queries: np.ndarray,
    vectors: np.ndarray,
    asking: np.ndarray,
    held: np.ndarray,
    leaf: int,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The positions of the queries and of the vectors in each leaf of one tree."""
    if not len(asking):
        return
    if len(held) <= leaf:
        yield asking, held
        return
    one, other = vectors[rng.choice(held, 2, replace=False)]
    direction = one - other
    heights = vectors[held] @ direction
    order, half = np.argsort(heights, kind="stable"), len(held) // 2
    low = queries[asking] @ direction < heights[order[half - 1 : half + 1]].mean()
    yield from _leaves(queries, vectors, asking[low], held[order[:half]], leaf, rng)
    yield from _leaves(queries, vectors, asking[~low], held[order[half:]], leaf, rng)


def _record(
    found: Neighbours, asking: np.ndarray, held: np.ndarray, similarity: np.ndarray
) -> None:
    """Keeps the neighbours from one leaf that are nearer than those found so far."""
    nearer = similarity.max(1) > found.similarity[asking]
    asking, similarity = asking[nearer], similarity[nearer]
    found.nearest[asking] = held[similarity.argmax(1)]
    found.similarity[asking] = similarity.max(1)
    rank = max(_FEWEST_IN_CROWD, int(_CROWD_SHARE * len(held)))
    if rank < len(held):
        usual = np.argpartition(-similarity, rank, axis=1)[:, rank]
        usual_similarity = similarity[np.arange(len(asking)), usual]
        found.usual[asking] = np.where(np.isfinite(usual_similarity), held[usual], -1)
        found.usual_similarity[asking] = np.maximum(usual_similarity, -1)
