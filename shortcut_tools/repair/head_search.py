"""Fits many heads that differ in how hard they resist the shortcut, and cross-validates them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import log_softmax
from sklearn.utils.extmath import randomized_svd

from shortcut_core.data.splits import sample_positions
from shortcut_core.methods.last_layer import Head
from shortcut_core.progress import bar
from shortcut_tools.audit.sampling import deal_folds
from shortcut_tools.repair.exceptions import Weighted
from shortcut_tools.repair.scoring import expected_accuracies, margins, robustness
from shortcut_tools.repair.steady_head import Moments, Swapped, movement, solve

EXPONENTS = (0.0, 0.5, 0.75, 1.0, 1.25, 1.5)
STEADINESSES = (0.0, 0.003, 0.03, 0.3)
RIDGES = (0.1, 1.0, 5.0)
AVERAGED = 4
_MOST_FEATURES = 768
_SEARCHED_IMAGES = 6000


@dataclass(frozen=True)
class Candidate:
    """One head's settings and its cross-validated figures. The fields are keys of results.json.

    Attributes:
      exponent: The images' weights are raised to it. 1 balances the groups, and 0 does nothing.
      steadiness: The weight of the penalty on what swaps move.
      ridge: The weight of the penalty on the head's size.
      accuracy: On the training images as they are.
      score: On the worst groups, real and swapped.
    """

    exponent: float
    steadiness: float
    ridge: float
    accuracy: float
    score: float


@dataclass(frozen=True)
class Search:
    """The mean of the best heads, those heads, and the best of the heads that resist nothing."""

    head: Head
    chosen: Sequence[Candidate]
    plain: Candidate


def _standardiser(features: np.ndarray, swaps: Sequence[Swapped], seed: int) -> Head:
    """Standardises features. Of very many, it keeps the main components, the swaps' included."""
    variance = features.var(0)
    scale = 1 / np.sqrt(variance + 0.01 * variance.mean() + 1e-12)
    if len(scale) <= _MOST_FEATURES:
        weights = np.diag(scale)
    else:
        rows = np.vstack([features[:: 1 + len(features) // 2000], *(s.features for s in swaps)])
        standard = (rows - features.mean(0)) * scale
        components = randomized_svd(standard, _MOST_FEATURES, n_iter=2, random_state=seed)[2]
        weights = scale[:, None] * components.T
    return Head(weights, -features.mean(0) @ weights)


def _heads(
    features: np.ndarray,
    data: Weighted,
    swaps: Sequence[Swapped],
    known: np.ndarray,
    grid: Sequence[tuple[float, float, float]],
    classes: int,
) -> Iterator[Head]:
    """A head for each entry of the grid, from the `known` images and their swaps alone."""
    labels = data.train.labels
    penalty = movement(features, labels, [swap.take(known[swap.hosts]) for swap in swaps])
    for exponent, entries in itertools.groupby(grid, key=lambda entry: entry[0]):
        weights = data.weights[known] ** exponent
        moments = Moments.of(features[known], labels[known], weights, classes)
        for _, steadiness, ridge in entries:
            yield solve(moments, steadiness * penalty, ridge)


def _searched(data: Weighted, swaps: Sequence[Swapped], seed: int) -> np.ndarray:
    """Marks a sample of a large training split, with every host and every heavy image."""
    searched = np.zeros(len(data.train), bool)
    searched[sample_positions(data.train.labels, _SEARCHED_IMAGES, seed)] = True
    searched[np.argsort(-data.weights, kind="stable")[: _SEARCHED_IMAGES // 10]] = True
    for swap in swaps:
        searched[swap.hosts] = True
    return searched


def _temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The factor that turns least-squares scores into the logits of best likelihood."""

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
) -> Search:
    """Averages the heads that do best on the worst groups, within `max_cost` of the best accuracy.

    Args:
      features: Of `data.train`, [N, D].
      data: The images' labels, weights and groups.
      swaps: The features of some of those images with a cue swapped, for each cue.
      classes: How many there are.
      max_cost: The accuracy on ordinary images that may be given up, from 0 to 1.
      seed: For the folds.
    """
    standardiser = _standardiser(features, swaps, seed)
    features, labels = standardiser.logits(features), data.train.labels
    swaps = [Swapped(s.hosts, s.donor_labels, standardiser.logits(s.features)) for s in swaps]
    grid = list(itertools.product(EXPONENTS, STEADINESSES if swaps else (0.0,), RIDGES))
    searched = _searched(data, swaps, seed)
    # Dealing by group gives every fold its share of the few exceptions.
    folds = deal_folds(np.unique(data.groups, return_inverse=True)[1], data.train.digests, seed)

    # One row for each searched image and then for each swap, with the image that it comes from.
    sources = np.concatenate([np.flatnonzero(searched), *(swap.hosts for swap in swaps)])
    rows = np.vstack([features[searched], *(swap.features for swap in swaps)])
    ends = np.cumsum([searched.sum(), *(len(swap.hosts) for swap in swaps)])
    leads = np.zeros((len(grid), len(rows)), np.float32)
    for fold in bar(np.unique(folds).tolist(), "Comparing repairs"):
        held = folds[sources] == fold
        heads = _heads(features, data, swaps, searched & (folds != fold), grid, classes)
        for index, head in enumerate(heads):
            leads[index, held] = margins(head.logits(rows[held]), labels[sources[held]])

    def candidate(entry: tuple[float, float, float], own: np.ndarray) -> Candidate:
        real, *others = np.split(own, ends[:-1])
        by_swap = [
            expected_accuracies(part, labels[swap.hosts])
            for part, swap in zip(others, swaps, strict=True)
        ]
        score = robustness(expected_accuracies(real, data.groups[searched]), by_swap)
        return Candidate(*entry, accuracy=float(np.mean(real > 0)), score=score)

    candidates = [candidate(entry, own) for entry, own in zip(grid, leads, strict=True)]
    plain = max(
        (c for c in candidates if not c.exponent and not c.steadiness), key=lambda c: c.accuracy
    )
    affordable = [c for c in candidates if c.accuracy >= plain.accuracy - max_cost]
    chosen = sorted(affordable, key=lambda c: -c.score)[:AVERAGED]

    def averaged(known: np.ndarray) -> Head:
        entries = sorted((c.exponent, c.steadiness, c.ridge) for c in chosen)
        heads = list(_heads(features, data, swaps, known, entries, classes))
        spreads = [head.logits(features[searched]).std(0).mean() + 1e-9 for head in heads]
        shares = min(spreads) / np.array(spreads) / len(heads)
        return Head(
            np.tensordot(shares, [head.weights for head in heads], 1),
            shares @ np.array([head.bias for head in heads]),
        )

    head, held = averaged(np.ones(len(labels), bool)), searched & (folds == 0)
    factor = _temperature(averaged(searched & ~held).logits(features[held]), labels[held])
    weights, bias = standardiser.weights @ head.weights, head.logits(standardiser.bias)
    return Search(Head(factor * weights, factor * bias), chosen, plain)
