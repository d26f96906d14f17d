"""Fits many heads that differ in how hard they resist the shortcut, and cross-validates them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import optimize
from scipy.special import log_softmax
from sklearn.utils.extmath import randomized_svd

from shortcut_core.audit.sampling import deal_folds
from shortcut_core.base.progress import bar
from shortcut_core.data.splits.carving import sample_positions
from shortcut_core.methods.last_layer import Head
from shortcut_tools.repair.exceptions import Weighted
from shortcut_tools.repair.scoring import (
    expected_accuracies,
    margins,
    robustness,
    small_groups_pooled,
)
from shortcut_tools.repair.steady_head import Swapped, fit_head, movement

EXPONENTS = (0.0, 0.5, 1.0, 1.5)
STEADINESSES = (0.0, 0.0003, 0.003, 0.03, 0.3)
RIDGES = (0.002, 0.03, 0.5)
AVERAGED = 6
WEAKEST_RIDGE = 0.0001
DISCOUNTS = (0.0, 0.2, 0.4, 0.6)
"""These two widen the search when real images judge it. Swapped ones would not tell them apart."""
_MOST_FEATURES = 768
_SEARCHED_IMAGES = 6000
_MOST_WORK = 3e7  # Images times features times classes, summed over the folds that are scored.

Entry = tuple[float, float, float, float]
"""The first four fields of a Candidate."""


@dataclass(frozen=True)
class Candidate:
    """One head's settings and its cross-validated figures. The fields are keys of results.json.

    Attributes:
      exponent: The images' weights are raised to it. 1 balances the groups, and 0 does nothing.
      steadiness: The weight of the penalty on what swaps move.
      ridge: The weight of the penalty on the head's size.
      discount: The share of a blunt head's answer that is taken away. That head goes by the
        classes' mean features, and so by the shortcut.
      accuracy: On the training images as they are.
      score: On the worst groups, real and swapped.
    """

    exponent: float
    steadiness: float
    ridge: float
    discount: float
    accuracy: float
    score: float


@dataclass(frozen=True)
class Search:
    """The mean of the best heads, those heads, and the best of the heads that resist nothing."""

    head: Head
    chosen: Sequence[Candidate]
    plain: Candidate


def _reducer(features: np.ndarray, swaps: Sequence[Swapped], seed: int) -> Head:
    """Centres features and gives them a mean variance of 1. Of very many, it keeps the main axes.

    They share one scale, since giving each its own would magnify the ones that seldom fire.
    """
    mean, width = features.mean(0), features.shape[1]
    if width <= _MOST_FEATURES:
        axes = np.eye(width, dtype=features.dtype)
    else:
        rows = np.vstack([features[:: 1 + len(features) // 2000], *(s.features for s in swaps)])
        axes = randomized_svd(rows - mean, _MOST_FEATURES, n_iter=2, random_state=seed)[2].T
    weights = axes / np.sqrt(features.var(0).sum() / axes.shape[1] + 1e-12)
    return Head(weights, -mean @ weights)


def _heads(
    features: np.ndarray,
    data: Weighted,
    swaps: Sequence[Swapped],
    known: np.ndarray,
    grid: Sequence[Entry],
    classes: int,
) -> Iterator[Head]:
    """A head for each entry of the grid, from the `known` images and their swaps alone."""
    labels = data.train.labels
    moved, axes = np.linalg.eigh(
        movement(features, labels, [swap.take(known[swap.hosts]) for swap in swaps])
    )
    turned = features[known] @ axes

    @cache
    def fitted(exponent: float, steadiness: float, ridge: float) -> Head:
        penalties = steadiness * np.maximum(moved, 0) + ridge
        head = fit_head(turned, labels[known], data.weights[known] ** exponent, penalties, classes)
        return Head(axes @ head.weights, head.bias)

    for *settings, discount in grid:
        head = fitted(*settings)
        if discount:
            blunt = fitted(0.0, 0.0, max(RIDGES))
            share = discount * _spread(head, features[known]) / _spread(blunt, features[known])
            head = Head(head.weights - share * blunt.weights, head.bias - share * blunt.bias)
        yield head


def _spread(head: Head, features: np.ndarray) -> float:
    return float(head.logits(features).std(0).mean()) + 1e-9


def _grid(has_swaps: bool, by_real_images: bool) -> list[Entry]:
    steadinesses = STEADINESSES if has_swaps else (0.0,)
    if by_real_images:
        return list(itertools.product(EXPONENTS, steadinesses, (WEAKEST_RIDGE, *RIDGES), DISCOUNTS))
    return list(itertools.product(EXPONENTS, steadinesses, RIDGES, (0.0,)))


def _searched(data: Weighted, swaps: Sequence[Swapped], seed: int) -> np.ndarray:
    """Marks a sample of a large training split, with every host and every heavy image."""
    searched = np.zeros(len(data.train), bool)
    searched[sample_positions(data.train.labels, _SEARCHED_IMAGES, seed)] = True
    searched[np.argsort(-data.weights, kind="stable")[: _SEARCHED_IMAGES // 10]] = True
    for swap in swaps:
        searched[swap.hosts] = True
    return searched


def _temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The factor that gives logits their best likelihood. Strong penalties leave them timid."""

    def loss(log_factor: float) -> float:
        logs = log_softmax(np.exp(log_factor) * logits, 1)
        return -logs[np.arange(len(labels)), labels].mean()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-2, 5), method="bounded").x))


def search_heads(
    features: np.ndarray,
    data: Weighted,
    swaps: Sequence[Swapped],
    classes: int,
    max_cost: float,
    seed: int,
    by_real_images: bool = False,
) -> Search:
    """Averages the heads that do best on the worst groups, within `max_cost` of the best accuracy.

    Args:
      features: Of `data.train`, [N, D].
      data: The images' labels, weights and groups.
      swaps: The features of some of those images with a cue swapped, for each cue.
      classes: How many there are.
      max_cost: The accuracy on ordinary images that may be given up, from 0 to 1.
      seed: For the folds.
      by_real_images: Whether to score the heads on the real groups alone, and not on the swaps.
    """
    reducer = _reducer(features, swaps, seed)
    features, labels = reducer.logits(features), data.train.labels
    swaps = [Swapped(s.hosts, s.donor_labels, reducer.logits(s.features)) for s in swaps]
    grid = _grid(bool(swaps), by_real_images)
    searched = _searched(data, swaps, seed)
    # Dealing by group gives every fold its share of the few exceptions.
    folds = deal_folds(np.unique(data.groups, return_inverse=True)[1], data.train.digests, seed)

    affordable_folds = _MOST_WORK // (searched.sum() * features.shape[1] * classes)
    scored = searched & (folds < max(1, affordable_folds))
    checks = [swap.take(scored[swap.hosts]) for swap in swaps if scored[swap.hosts].any()]
    groups = data.groups[scored]
    if by_real_images:
        checks, groups = [], small_groups_pooled(groups)

    # One row for each scored image and then for each swap, with the image that it comes from.
    sources = np.concatenate([np.flatnonzero(scored), *(swap.hosts for swap in checks)])
    rows = np.vstack([features[scored], *(swap.features for swap in checks)])
    ends = np.cumsum([scored.sum(), *(len(swap.hosts) for swap in checks)])
    leads = np.zeros((len(grid), len(rows)), np.float32)
    for fold in bar(np.unique(folds[scored]).tolist(), "Comparing repairs"):
        held = folds[sources] == fold
        heads = _heads(features, data, swaps, searched & (folds != fold), grid, classes)
        for index, head in enumerate(heads):
            leads[index, held] = margins(head.logits(rows[held]), labels[sources[held]])

    def candidate(entry: Entry, own: np.ndarray) -> Candidate:
        real, *others = np.split(own, ends[:-1])
        by_swap = [
            expected_accuracies(part, labels[swap.hosts])
            for part, swap in zip(others, checks, strict=True)
        ]
        score = robustness(expected_accuracies(real, groups), by_swap)
        return Candidate(*entry, accuracy=float(np.mean(real > 0)), score=score)

    candidates = [candidate(entry, own) for entry, own in zip(grid, leads, strict=True)]
    plain = max(
        (c for c in candidates if not (c.exponent or c.steadiness or c.discount)),
        key=lambda c: c.accuracy,
    )
    affordable = [c for c in candidates if c.accuracy >= plain.accuracy - max_cost]
    chosen = sorted(affordable, key=lambda c: -c.score)[:AVERAGED]

    def averaged(known: np.ndarray) -> Head:
        entries = [(c.exponent, c.steadiness, c.ridge, c.discount) for c in chosen]
        heads = list(_heads(features, data, swaps, known, entries, classes))
        spreads = [_spread(head, features[searched]) for head in heads]
        shares = min(spreads) / np.array(spreads) / len(heads)
        return Head(
            np.tensordot(shares, [head.weights for head in heads], 1),
            shares @ np.array([head.bias for head in heads]),
        )

    head, held = averaged(np.ones(len(labels), bool)), searched & (folds == 0)
    factor = _temperature(averaged(searched & ~held).logits(features[held]), labels[held])
    weights, bias = reducer.weights @ head.weights, head.logits(reducer.bias)
    return Search(Head(factor * weights, factor * bias), chosen, plain)
