"""Finds the bias-conflicting images, and weights them so that the shortcut stops paying."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from threadpoolctl import threadpool_limits

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.sampling import FOLDS, deal_folds
from shortcut_core.base.rows import ComputedRows, Rows, subset
from shortcut_core.cues.cue import Features
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.carving import sample_positions
from shortcut_core.methods.grouping import balancing_weights, group_numbers
from shortcut_core.methods.guidance import Examples

_LEAST_PROBABILITY = 0.02
_OUTLIER = 3.0
_HEAVY_SHARE = 0.1


@dataclass(frozen=True)
class Weighted:
    """The images that a repair learns from and is judged on, in groups.

    Attributes:
      train: The training split, and then any examples that are not in it.
      weights: For `train`. Under them the cue would tell nothing of the class.
      cue_weights: The same from the cues' measures alone, without a plain head's opinion.
      groups: For `train`: a number for each class and state of the cue.
      validation_groups: The same for the validation split, in a numbering of its own.
      conflicting: How many images of `train` go against the shortcut. None with --groups.
    """

    train: Split
    weights: np.ndarray
    cue_weights: np.ndarray
    groups: np.ndarray
    validation_groups: np.ndarray
    conflicting: int | None

    def thinned(self, count: int, first: int, seed: int) -> tuple["Weighted", np.ndarray]:
        """The same with `count` of its `first` images, and the positions of those.

        The heaviest are all kept. A sample of the others takes on the weight of those left out.
        """
        labels, order = self.train.labels, np.argsort(-self.weights[:first], kind="stable")
        heavy, others = np.split(order, [round(_HEAVY_SHARE * count)])
        drawn = others[sample_positions(self.groups[others], count - len(heavy), seed, "thinned")]
        factors = np.ones(len(labels))
        factors[drawn] = len(others) / len(drawn)
        chosen = np.union1d(heavy, drawn)
        kept = np.concatenate([chosen, np.arange(first, len(labels))])
        both, alone = ((factors * own)[kept] for own in (self.weights, self.cue_weights))
        thinned = dataclasses.replace(
            self,
            train=self.train.take(kept),
            weights=both / both.mean(),
            cue_weights=alone / alone.mean(),
            groups=self.groups[kept],
        )
        return thinned, chosen


def _plain_probabilities(features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """A plain head's probabilities for each image, when it was fitted to other images."""
    variance = features.var(0)
    standard = (features - features.mean(0)) / np.sqrt(variance + 0.01 * variance.mean() + 1e-12)
    model = LogisticRegression(C=0.01, class_weight="balanced", max_iter=300)
    with threadpool_limits(1, "blas"):
        return cross_val_predict(
            model, standard, labels, cv=PredefinedSplit(folds), method="predict_proba"
        )


def from_cue_alone(
    scores: np.ndarray,
    labels: np.ndarray,
    features: Rows | None = None,
    sources: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The weight 1 / p(class | cue) of each image, and whether the cue points to another class.

    `scores`, [N, k], are NaN for images that the audit did not sample. Those count as ordinary,
    and the conflicting ones that were sampled stand for the ones among them.

    The audit's measures miss some conflicting images, which a plain head that took the shortcut
    gets wrong. So given frozen `features`, p is the geometric mean of the two opinions. That
    head is cross-validated over the images' `sources`.
    """
    measured = np.isfinite(scores).all(1)
    weights, conflicts = np.ones(len(labels)), np.zeros(len(labels), bool)
    if not scores.shape[1] or len(np.unique(labels[measured])) < 2:
        return weights, conflicts
    seen, seen_labels = scores[measured], labels[measured]
    standard = np.clip((seen - seen.mean(0)) / (seen.std(0) + 1e-9), -_OUTLIER, _OUTLIER)
    model = LogisticRegression(class_weight="balanced", max_iter=300).fit(standard, seen_labels)
    probabilities = model.predict_proba(standard)
    folds = deal_folds(
        seen_labels, np.flatnonzero(measured) if sources is None else sources[measured], 0
    )
    is_spread = all(
        len(np.unique(folds[seen_labels == label])) == FOLDS for label in model.classes_
    )
    if features is not None and is_spread:
        plain = _plain_probabilities(features[np.flatnonzero(measured)], seen_labels, folds)
        probabilities = np.sqrt(probabilities * plain) + 1e-12
        probabilities /= probabilities.sum(1, keepdims=True)
    own = probabilities[model.classes_ == seen_labels[:, None]]
    weights[measured] = 1 / np.maximum(own, _LEAST_PROBABILITY)
    conflicts[measured] = own < probabilities.max(1)
    for label in model.classes_:
        members = labels == label
        usual = np.median(weights[members & measured])
        weights[members & ~measured] = usual
        stood_for = members.sum() / np.sum(members & measured)
        weights[members] += (stood_for - 1) * np.maximum(weights[members] - usual, 0)
    return weights, conflicts


def _against_shortcut(examples: Examples, targets: Sequence[Detection]) -> np.ndarray:
    """Whether each example lacks its class's cue, or has another class's."""
    against = np.full(len(examples.split), not examples.marks)
    for cue, marks in examples.marks.items():
        carrying = [rule.label for t in targets if t.finding.cue == cue for rule in t.rules]
        if carrying:
            against |= (marks >= 0) & ((marks == 1) != np.isin(examples.split.labels, carrying))
    return against


def _with_examples(
    weights: np.ndarray, labels: np.ndarray, given: np.ndarray, stressed: np.ndarray
) -> np.ndarray:
    """Extends the weights. A class's `stressed` examples together weigh as much as it did."""
    longer = np.pad(weights, (0, len(labels) - len(weights)))
    totals, own = np.bincount(labels, longer), labels[stressed]
    longer[given] = np.median(weights)
    longer[stressed] = np.maximum(totals[own] / np.bincount(own)[own], 1e-9)
    return longer


def _when_asked(encoder: Features, images: Rows) -> Rows:
    """The images' features, of which only the audited ones will be read."""
    return ComputedRows(images.shape[:1], lambda asked: encoder.pooled(subset(images, asked)))


def weigh(
    dataset: Dataset,
    audit: DataAudit,
    targets: Sequence[Detection],
    attributes: Sequence[str],
    examples: Examples | None,
    frozen: Features | None = None,
) -> Weighted:
    """Groups by the user's `attributes`, or else by what the targets' cues alone predict.

    The examples that go against the shortcut are a further group in each class, which weighs as
    much as the rest of the class. `frozen` is the model's backbone, if it was never trained here.
    """
    train, validation = dataset.splits["train"], dataset.splits["validation"]
    if attributes:
        groups, checked = group_numbers(train, attributes), group_numbers(validation, attributes)
        weights, conflicts = [balancing_weights(groups)] * 2, np.zeros(len(train), bool)
    else:
        pool, columns = audit.pool, [audit.for_pool(t, r.scores) for t in targets for r in t.rules]
        scores = np.column_stack([np.empty((len(pool), 0)), *columns])
        features = _when_asked(frozen, pool.images) if frozen else None
        both, conflicts = from_cue_alone(scores, pool.labels, features, pool.sources)
        groups, checked = np.split(2 * pool.labels + conflicts, [len(train)])
        weights = [
            own[: len(train)] * balancing_weights(train.labels)
            for own in (both, from_cue_alone(scores, pool.labels)[0])
        ]
        conflicts = conflicts[: len(train)]
    if examples is not None:
        against = _against_shortcut(examples, targets)
        new = examples.split.take(np.flatnonzero(~np.isin(examples.split.digests, train.digests)))
        train = Split.joined([train, new])
        given = np.isin(train.digests, examples.split.digests)
        stressed = np.isin(train.digests, examples.split.digests[against])
        weights = [_with_examples(own, train.labels, given, stressed) for own in weights]
        groups = np.concatenate([groups, np.zeros(len(new), int)])
        groups[given] = groups.max() + 1 + 2 * train.labels[given] + stressed[given]
        conflicts = np.where(given, stressed, np.pad(conflicts, (0, len(new))))
    count = None if attributes else int(conflicts.sum())
    both, alone = (own / own.mean() for own in weights)
    return Weighted(train, both, alone, groups, checked, count)
