"""Finds each vector's nearest neighbour without comparing all pairs.

Random projection trees (Dasgupta and Freund, 2008) divide the vectors into leaves, and only vectors
in one leaf are compared. scikit-learn's trees are exact, which makes them nearly quadratic in 64
dimensions.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shortcut_core.base.rows import Rows, in_parts, subset

_TREES = 4
_LEAF = 512
_BRANCH = 8192  # A branch of this many vectors is copied out, and then fits the processor's cache.
_MIN_USUAL_RANK = 12
_USUAL_RANK_SHARE = 0.1


@dataclass(frozen=True)
class Neighbours:
    """For each query, the position and cosine similarity of two neighbours, or -1 for none.

    `nearest` is the most similar vector. `usual` is the vector 10% of the way down the ranking of
    those compared, which shows how similar unrelated images are to this query.
    """

    nearest: np.ndarray
    similarity: np.ndarray
    usual: np.ndarray
    usual_similarity: np.ndarray


def find_neighbours(
    queries: Rows,
    vectors: Rows,
    query_sets: np.ndarray,
    vector_sets: np.ndarray,
    least: float,
    rng: np.random.Generator,
) -> Neighbours:
    """Finds unit vectors' neighbours outside their own set, with a similarity above `least`."""
    count, total = queries.shape[0], vectors.shape[0]
    found = Neighbours(
        np.full(count, -1), np.full(count, least, np.float32), np.full(count, -1), -np.ones(count)
    )
    trees, leaf = (1, total) if total <= _TREES * _LEAF else (_TREES, _LEAF)
    for _ in range(trees):
        for query_rows, vector_rows, similarity in _compared(queries, vectors, leaf, rng):
            similarity[query_sets[query_rows, None] == vector_sets[vector_rows]] = -np.inf
            _record(found, query_rows, vector_rows, similarity)
    return found


def _compared(
    queries: Rows, vectors: Rows, leaf: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yields the positions of the queries and the vectors in each leaf, and their similarities."""

    def divided(some: Rows, others: Rows, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        whole = np.arange(some.shape[0]), np.arange(others.shape[0])
        return _leaves(some, others, *whole, size, rng)

    for query_rows, vector_rows in divided(queries, vectors, _BRANCH):
        some, others = queries[query_rows], vectors[vector_rows]
        for rows, columns in divided(some, others, leaf):
            yield query_rows[rows], vector_rows[columns], some[rows] @ others[columns].T


def _leaves(
    queries: Rows,
    vectors: Rows,
    query_rows: np.ndarray,
    vector_rows: np.ndarray,
    leaf: int,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the positions of the queries and of the vectors in each leaf of one tree."""
    if not len(query_rows):
        return
    if len(vector_rows) <= leaf:
        yield query_rows, vector_rows
        return
    one, other = vectors[rng.choice(vector_rows, 2, replace=False)]
    direction = one - other
    heights = _heights(vectors, vector_rows, direction)
    order, half = np.argsort(heights, kind="stable"), len(vector_rows) // 2
    low = _heights(queries, query_rows, direction) < heights[order[half - 1 : half + 1]].mean()
    yield from _leaves(queries, vectors, query_rows[low], vector_rows[order[:half]], leaf, rng)
    yield from _leaves(queries, vectors, query_rows[~low], vector_rows[order[half:]], leaf, rng)


def _heights(vectors: Rows, rows: np.ndarray, direction: np.ndarray) -> np.ndarray:
    return in_parts(lambda part: part @ direction, subset(vectors, rows))


def _record(
    found: Neighbours, query_rows: np.ndarray, vector_rows: np.ndarray, similarity: np.ndarray
) -> None:
    """Keeps the neighbours from one leaf that are nearer than those found so far."""
    nearer = similarity.max(1) > found.similarity[query_rows]
    query_rows, similarity = query_rows[nearer], similarity[nearer]
    found.nearest[query_rows] = vector_rows[similarity.argmax(1)]
    found.similarity[query_rows] = similarity.max(1)
    rank = max(_MIN_USUAL_RANK, int(_USUAL_RANK_SHARE * len(vector_rows)))
    if rank < len(vector_rows):
        usual = np.argpartition(-similarity, rank, axis=1)[:, rank]
        usual_similarity = similarity[np.arange(len(query_rows)), usual]
        found.usual[query_rows] = np.where(np.isfinite(usual_similarity), vector_rows[usual], -1)
        found.usual_similarity[query_rows] = np.maximum(usual_similarity, -1)
