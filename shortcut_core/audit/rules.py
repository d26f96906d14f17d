"""Fits and cross-validates rules that predict each class from a cue's measures.

A rule is a threshold on one measure, or on a linear discriminant of all of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.covariance import ledoit_wolf

from shortcut_core.audit.statistics import Contrast
from shortcut_core.cues.cue import Measure

_BINS = 256
_CLIPPED_DEVIATIONS = 4.0
_DESCRIBES = 0.5  # With this share of the best rule's merit, one measure describes the finding.
_COVARIANCE_ROWS = 4000


@dataclass(frozen=True)
class Trait:
    """A high or a low value of one measure, such as "darker", and the images that have it."""

    column: int
    is_high: bool
    flags: np.ndarray  # bool [n]
    scores: np.ndarray  # [n]: higher where an image has more of it.
    cut: float  # The lowest score at which an image has it.


@dataclass(frozen=True)
class Rule:
    """The best rule that was found for predicting one class from one reading."""

    label: int
    flags: np.ndarray  # bool [n]: whether the rule fitted on the other folds flags the image.
    scores: np.ndarray  # [n]: higher where the image looks more like the class.
    contrast: Contrast
    plainest: Trait | None  # The best single measure, if it is good enough to be quoted.

    @property
    def described(self) -> tuple[np.ndarray, np.ndarray]:
        """The flags and scores of what the finding's sentence describes and its pictures show."""
        source = self.plainest or self
        return source.flags, source.scores


@dataclass(frozen=True)
class _Thresholds:
    """A column's best threshold for each class. Row f leaves out fold f, and the last none."""

    codes: np.ndarray  # [n]. An image is flagged if its code is at least the cut.
    cuts: np.ndarray  # [folds + 1, L]
    merits: np.ndarray  # [folds + 1, L]


def _codes(column: np.ndarray) -> np.ndarray:
    """Each value's rank, in at most _BINS steps."""
    edges = np.unique(column)
    if len(edges) > _BINS:
        edges = np.unique(np.quantile(column, np.arange(_BINS) / _BINS, method="lower"))
    return (np.searchsorted(edges, column, side="right") - 1).astype(np.uint8)


def _thresholds(
    column: np.ndarray, labels: np.ndarray, classes: int, folds: np.ndarray
) -> _Thresholds:
    codes = _codes(column)
    shape = (folds.max() + 2, classes, int(codes.max()) + 1)
    cells = np.ravel_multi_index((folds, labels, codes), shape)
    counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    own = np.cumsum((counts.sum(0) - counts)[..., ::-1], axis=-1)[..., ::-1]
    rest = own.sum(1, keepdims=True) - own
    rate, other_rate = (picked / np.maximum(picked[..., :1], 1) for picked in (own, rest))
    # The merit is the correlation of flag and class, with the class and the rest weighted equally.
    # Unlike the difference of the rates, it favours a threshold with few false positives.
    mean_rate = (rate + other_rate) / 2
    merits = (rate - other_rate) / np.sqrt(mean_rate * (1 - mean_rate) + 0.01)
    is_best = merits == merits.max(-1, keepdims=True)
    # Of equally good cuts, the middle one leaves the widest margin.
    cuts = (2 * np.cumsum(is_best, axis=-1) >= is_best.sum(-1, keepdims=True)).argmax(-1)
    return _Thresholds(codes, cuts, merits.max(-1))


def _discriminants(
    values: np.ndarray, labels: np.ndarray, folds: np.ndarray, wanted: Sequence[int]
) -> Iterator[np.ndarray]:
    """For each wanted class, every image's score under a shrunk discriminant of the other folds."""
    values = np.clip(
        (values - values.mean(0)) / (values.std(0) + 1e-6),
        -_CLIPPED_DEVIATIONS,
        _CLIPPED_DEVIATIONS,
    )
    fitted = []
    for fold in np.unique(folds):
        known, known_labels = values[folds != fold], labels[folds != fold]
        some = known[:: 1 + len(known) // _COVARIANCE_ROWS]
        covariance = ledoit_wolf(some)[0] + 0.02 * np.eye(values.shape[1])
        centre = known.mean(0)
        sums = np.stack([(known[known_labels == label] - centre).sum(0) for label in wanted], 1)
        weights = np.linalg.solve(covariance, sums)
        weights /= np.sqrt(np.sum(weights * sums, axis=0) / len(known)) + 1e-9
        fitted.append((folds == fold, centre, weights))
    for index in range(len(wanted)):
        scores = np.empty(len(values), np.float32)
        for held, centre, weights in fitted:
            scores[held] = (values[held] - centre) @ weights[:, index]
        yield scores


def fit_rules(
    values: np.ndarray,
    measures: Sequence[Measure],
    labels: np.ndarray,
    folds: np.ndarray,
    wanted: Sequence[int],
    embedding: np.ndarray | None = None,
    sources: np.ndarray | None = None,
) -> Iterator[Rule]:
    """A cross-validated rule for each wanted class.

    Args:
      values: [n, k], the measures of each image. k may be 0 if there is an embedding.
      measures: What each column means. One without a `low` gets no rule for low values.
      labels: [n].
      folds: [n], from 0.
      wanted: The classes to predict, each against the rest.
      embedding: [n, D], to combine in place of `values`.
      sources: [n], equal for images that are not independent evidence.
    """
    classes = int(labels.max()) + 1
    sides = [(column, True) for column in range(values.shape[1])]
    sides += [(column, False) for column in range(values.shape[1]) if measures[column].low]
    single = [
        _thresholds(values[:, column] * (1 if is_high else -1), labels, classes, folds)
        for column, is_high in sides
    ]
    combined = values if embedding is None else embedding
    discriminants = _discriminants(combined, labels, folds, wanted)
    for label in wanted:
        own = labels == label
        options = [(found.codes, found.cuts[:, label], found.merits[:, label]) for found in single]
        if combined.shape[1] > 1:
            discriminant = next(discriminants)
            found = _thresholds(discriminant, own.astype(int), 2, folds)
            options.append((found.codes, found.cuts[:, 1], found.merits[:, 1]))
        merits = np.array([option[2] for option in options])
        *by_fold, overall = merits.argmax(0)
        flags = np.zeros(len(labels), bool)
        for fold, chosen in enumerate(by_fold):
            codes, cuts, _ = options[chosen]
            flags[folds == fold] = codes[folds == fold] >= cuts[fold]
        plainest = None
        if sides and merits[: len(sides), -1].max() >= _DESCRIBES * merits[overall, -1]:
            best = int(merits[: len(sides), -1].argmax())
            (column, is_high), (codes, cuts, _) = sides[best], options[best]
            signed = values[:, column] * (1 if is_high else -1)
            cut = float(signed[codes >= cuts[-1]].min())
            plainest = Trait(column, is_high, codes >= cuts[folds], signed, cut)
        scores = plainest.scores if plainest and overall < len(sides) else discriminant
        yield Rule(label, flags, scores, Contrast.of(flags, own, sources), plainest)
