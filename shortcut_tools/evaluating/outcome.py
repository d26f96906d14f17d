"""Runs the models on the batch, and works out every figure of `evaluate`."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from shortcut_core.audit.slices import examine
from shortcut_core.data.dataset import Split
from shortcut_core.data.splits.subjects import is_private_column
from shortcut_core.evaluation.accuracy import mistakes
from shortcut_core.evaluation.groups import attribute_named, find_groups, has_few_values
from shortcut_core.evaluation.intervals import clustered_interval, paired_interval
from shortcut_core.evaluation.summary import split_metrics
from shortcut_core.models.threshold import decide
from shortcut_core.monitoring.drift import Change, check_batch, not_checked, status_of
from shortcut_core.monitoring.record import Sample
from shortcut_tools.evaluating.opening import Opened
from shortcut_tools.evaluating.settings import EvaluateSettings

INFERRED = "inferred_condition"
WORST_IMAGES = 12
_NO_RECORD = (
    "The model comes with no record of its training images. Give a folder models/NAME that this "
    "version of `shortcut fix` or `shortcut train` wrote."
)


@dataclass(frozen=True)
class Answered:
    """One model's view of the batch. Each array has a row for each image.

    Attributes:
      model: The model, with the batch on its terms.
      probabilities: [N, classes].
      answers: The class that it gives each image, after any threshold.
      features: Its own, if it has any.
      changes: How the batch differs from its training images.
      unfamiliar: Marks the images that are unlike any in training, if it has a record of those.
    """

    model: Opened
    probabilities: np.ndarray
    answers: np.ndarray
    features: np.ndarray | None
    changes: tuple[Change, ...]
    unfamiliar: np.ndarray | None

    @property
    def right(self) -> np.ndarray:
        """Marks the right answers, in a labelled batch."""
        return self.answers == self.model.split.labels

    @property
    def worst(self) -> np.ndarray:
        """The positions of its most confident mistakes, in a labelled batch."""
        return mistakes(self.probabilities, self.model.split.labels, self.answers)[:WORST_IMAGES]

    @property
    def least_familiar(self) -> np.ndarray:
        """The positions of the unfamiliar images that are furthest from the training images."""
        if self.unfamiliar is None or self.features is None or self.model.record is None:
            return np.empty(0, int)
        order = np.argsort(-self.model.record.familiar.distances(self.features), kind="stable")
        return order[self.unfamiliar[order]][:WORST_IMAGES]


@dataclass(frozen=True)
class Outcome:
    """Everything that `evaluate` found.

    Attributes:
      models: In the order given.
      is_labelled: Whether the batch has labels.
      attributes: The columns that define its groups, with one value for each image.
      inferred_by: The model that inferred the conditions, if they are not columns of the data.
      results: The content of results.json.
    """

    models: Sequence[Answered]
    is_labelled: bool
    attributes: Mapping[str, np.ndarray]
    inferred_by: Answered | None
    results: Mapping[str, Any]


def answer(model: Opened, is_labelled: bool) -> Answered:
    """Runs a model on the batch, and compares the batch with the model's training images."""
    split, record, classes = model.split, model.record, model.dataset.classes
    features, logits = model.predictor.features_and_logits(split.images)
    probabilities = softmax(logits, 1)
    changes, unfamiliar = not_checked(_NO_RECORD), None
    if record and (features is None or features.shape[1:] != record.familiar.mean.shape):
        changes = not_checked("The check needs the model's features. Give the folder models/NAME.")
    elif record and features is not None:
        sample = Sample.of(split, features, is_labelled)
        changes = check_batch(record, sample, classes, has_color=split.images.shape[3] > 1)
        unfamiliar = record.familiar.marks(features, split.images)
    answers = decide(probabilities, classes, model.threshold)
    return Answered(model, probabilities, answers, features, changes, unfamiliar)


def _conditions(
    models: Sequence[Answered], chosen: Sequence[str]
) -> tuple[dict[str, np.ndarray], Answered | None]:
    """The data's own columns, or else the conditions of the model that recognises them best.

    All models are scored on the same groups, so that they can be compared.
    """
    split = models[0].model.split
    names = [attribute_named(name, split, "groups") for name in chosen] or [
        name
        for name, column in split.attributes.items()
        if has_few_values(column) and not is_private_column(name)
    ]
    if names:
        return {name: split.attributes[name] for name in names}, None
    able = [
        (one, one.model.record, one.features)
        for one in models
        if one.model.record and one.model.record.has_conditions and one.unfamiliar is not None
    ]
    if not able:
        return {}, None
    best, record, features = max(able, key=lambda found: found[1].agreement)
    assert features is not None
    return {INFERRED: record.descriptions[record.probe(features).conditions]}, best


def _names(split: Split, positions: np.ndarray) -> list[str]:
    assert split.names is not None
    return split.names[positions].tolist()


def _drift_record(one: Answered) -> dict[str, Any]:
    return {
        "status": status_of(one.changes),
        "strength": max(change.strength for change in one.changes),
        "changes": [dataclasses.asdict(change) for change in one.changes],
        "unfamiliar": None if one.unfamiliar is None else int(one.unfamiliar.sum()),
        "least_familiar": _names(one.model.split, one.least_familiar),
    }


def _labelled_record(
    one: Answered, attributes: Mapping[str, np.ndarray], least: int
) -> dict[str, Any]:
    split = dataclasses.replace(one.model.split, attributes=attributes)
    classes = one.model.dataset.classes
    metrics = split_metrics(one.probabilities, split, classes, list(attributes), least, one.answers)
    members = {classes[label]: split.labels == label for label in np.unique(split.labels)}
    # The groups already show the attributes, so the slices are only sets of similar images.
    plain = dataclasses.replace(split, attributes={})
    held_out = examine("evaluated", plain, classes, one.probabilities, one.answers, one.features)
    return metrics | {
        "class_recall_interval": {
            name: clustered_interval(one.right[own], split.sources[own])
            for name, own in members.items()
        },
        "slices": held_out.record()["slices"],
        "worst_images": _names(split, one.worst),
    }


def _comparisons(
    models: Sequence[Answered], attributes: Mapping[str, np.ndarray]
) -> list[dict[str, Any]]:
    """For each pair of models, the later one's accuracy less the earlier one's."""
    split = dataclasses.replace(models[0].model.split, attributes=attributes)
    classes = models[0].model.dataset.classes
    by_class = {classes[c]: np.flatnonzero(split.labels == c) for c in np.unique(split.labels)}
    by_group = {g.name: g.members for g in find_groups(split, list(attributes), classes)}

    def difference(first: Answered, second: Answered, rows: np.ndarray) -> dict[str, Any]:
        before, after = first.right[rows], second.right[rows]
        interval = paired_interval(before, after, split.sources[rows])
        return {"difference": float(after.mean() - before.mean()), "interval": interval}

    return [
        {
            "first": pair[0].model.name,
            "second": pair[1].model.name,
            "accuracy": difference(*pair, np.arange(len(split))),
            "classes": {name: difference(*pair, rows) for name, rows in by_class.items()},
            "groups": {name: difference(*pair, rows) for name, rows in by_group.items()},
        }
        for pair in itertools.combinations(models, 2)
    ]


def measure(opened: Sequence[Opened], is_labelled: bool, settings: EvaluateSettings) -> Outcome:
    """Every model must have the same images, in the same order."""
    models = [answer(model, is_labelled) for model in opened]
    attributes, inferred_by = _conditions(models, settings.groups)
    records = {}
    for one in models:
        classes, threshold = one.model.dataset.classes, one.model.threshold
        shares = np.bincount(one.answers, minlength=len(classes)) / len(one.answers)
        records[one.model.name] = {
            "classes": list(classes),
            "threshold": threshold and dataclasses.asdict(threshold),
            "answer_shares": dict(zip(classes, shares.tolist(), strict=True)),
            "drift": _drift_record(one),
        } | (_labelled_record(one, attributes, settings.min_group_size) if is_labelled else {})
    results = {
        "labelled": is_labelled,
        "drift": status_of([change for one in models for change in one.changes]),
        "conditions_inferred_by": inferred_by and inferred_by.model.name,
        "models": records,
        "comparisons": _comparisons(models, attributes) if is_labelled else [],
    }
    return Outcome(models, is_labelled, attributes, inferred_by, results)
