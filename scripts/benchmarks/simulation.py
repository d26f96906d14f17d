"""Runs the choice of `fix` on features and measures that were computed once, without any pixels.

The audit's tests, the rule of evidence, the repairs, model selection and the proof are the real
ones. Only cues that can be measured on a single image take part, and no image is edited.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortcut_core.audit.data import audit_data
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import Rows
from shortcut_core.conditions.conditions import Conditions
from shortcut_core.cues.cue import Evidence, NotMeasurable, Reading
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.carving import held_out
from shortcut_core.encoders.phrasebook import Language, Phrasebook
from shortcut_core.methods.estimator.case import FeatureCase, reducer_of
from shortcut_core.methods.estimator.classifier import RepairedClassifier, feature_entries
from shortcut_core.methods.fix.comparison import Answered, Comparison
from shortcut_core.methods.fix.plan import Knowledge, Plan, make_plan
from shortcut_core.methods.fix.status import status_of
from shortcut_core.methods.fix.suspects import Pool, Suspect
from shortcut_core.methods.head import Head

MEASURED_CUES = ("frame", "color", "exposure", "quality")
_FRACTIONS = {"test": 0.2, "validation": 0.125}  # Taken in turn, which leaves 70% for training.


def measure_cues(images: np.ndarray, labels: np.ndarray) -> dict[str, Reading]:
    """Each cue's reading of every image, without its functions, so that it can be stored."""
    classes, folds = tuple(map(str, range(labels.max() + 1))), np.arange(len(labels)) % 5
    evidence = Evidence(
        Split.of(images, labels), classes, np.bincount(labels).tolist(), folds, None, 0, {}
    )
    readings = {}
    for name in MEASURED_CUES:
        try:
            [reading] = CUES[name].measure(evidence)
        except NotMeasurable:
            continue
        readings[name] = Reading(reading.measures, reading.values, reading.precedence)
    return readings


def _positions(images: Rows) -> np.ndarray:
    """Here an image is one pixel, whose colour encodes its position in the Collection."""
    return images[:].reshape(-1, 3).astype(int) @ 256 ** np.arange(3)


@dataclass(frozen=True)
class Collection:
    """Images from which datasets are drawn. It also stands in for their encoder.

    Attributes:
      features: [N, D].
      labels: [N].
      conditions: [N], the true conditions, which `fix` never sees.
      readings: From `measure_cues`.
      language: Encodes text in the space of `features`, if they have one.
    """

    features: np.ndarray
    labels: np.ndarray
    conditions: np.ndarray
    readings: Mapping[str, Reading]
    language: Language | None = None
    identity: str = "collection"

    def pooled(self, images: Rows) -> np.ndarray:
        return self.features[_positions(images)]

    def patches(self, images: Rows) -> Rows:
        return self.pooled(images)[:, None, None]

    def texts(self, sentences: Sequence[str]) -> np.ndarray:
        assert self.language is not None
        return self.language.texts(sentences)

    @property
    def logit_scale(self) -> float:
        assert self.language is not None
        return self.language.logit_scale

    @contextmanager
    def as_cues(self) -> Iterator[None]:
        """Makes the registered cues look up their stored measures."""

        def looked_up(reading: Reading) -> Any:
            def remeasure(images: Rows) -> np.ndarray:
                return reading.values[_positions(images)]

            return lambda evidence: [
                dataclasses.replace(
                    reading, values=remeasure(evidence.split.images), remeasure=remeasure
                )
            ]

        originals = dict(CUES)
        for name, reading in self.readings.items():
            CUES[name] = dataclasses.replace(CUES[name], measure=looked_up(reading))
        try:
            yield
        finally:
            CUES.update(originals)


def _dataset(rows: np.ndarray, labels: np.ndarray, seed: int) -> Dataset:
    pixels = (rows[:, None] // 256 ** np.arange(3) % 256).astype(np.uint8)
    rest, splits = Split.of(pixels.reshape(-1, 1, 1, 3), labels), {}
    for name, fraction in _FRACTIONS.items():
        is_held = held_out(rest.labels, rest.digests, fraction, generator(seed, name))
        splits[name], rest = (rest.take(np.flatnonzero(side)) for side in (is_held, ~is_held))
    return Dataset("draw", tuple(map(str, range(labels.max() + 1))), {"train": rest} | splits)


def _plan(collection: Collection, dataset: Dataset, seed: int) -> Plan:
    words = Phrasebook(collection, dataset.classes) if collection.language else None  # type: ignore[arg-type]
    cues = [*collection.readings, *(name for name in ("words", "cluster") if name in CUES)]
    with collection.as_cues():
        audit = audit_data(
            dataset, collection, words=words, only=("train", "validation"), cues=cues, seed=seed
        )
    is_learned = np.arange(len(audit.pool)) < len(dataset.splits["train"])
    nothing = np.zeros(len(audit.pool), bool)
    pool = Pool(audit.pool, dataset.classes, is_learned, nothing, collection.pooled, seed)
    return make_plan(pool, audit, Knowledge(baseline_is_head=True))


def _held_out_answers(
    lead: Suspect, dataset: Dataset, collection: Collection, heads: Sequence[Head]
) -> list[Answered]:
    test, scores = dataset.splits["test"], lead.scores(dataset.splits["test"])
    assert scores is not None
    parts = [
        (dataset.splits["validation"], lead.validation),
        (test, lead.conditions.of_others(scores, test.labels)),
    ]
    return [
        Answered(
            conditions,
            split.sources,
            np.array([head.logits(collection.pooled(split.images)).argmax(1) for head in heads]),
        )
        for split, conditions in parts
    ]


def _group_accuracies(head: Head, collection: Collection, rows: np.ndarray) -> np.ndarray:
    labels = collection.labels[rows]
    right = head.logits(collection.features[rows]).argmax(1) == labels
    groups = Conditions.known(collection.conditions[rows], labels, labels.max() + 1).groups
    return np.array([right[groups == group].mean() for group in np.unique(groups)])


def simulate(collection: Collection, counts: np.ndarray, wrong: float, seed: int) -> dict[str, Any]:
    """Draws a dataset, runs `fix` on it, and scores the result on the images that were not drawn.

    Args:
      collection: The images.
      counts: How many to draw of each group, [classes, conditions].
      wrong: The share of them that get another class's label.
      seed: For the draw and for `fix`.
    """
    rng, (classes, _) = generator("draw", seed), counts.shape
    order = rng.permutation(len(collection.labels))
    in_order = collection.labels[order], collection.conditions[order]
    rows = np.concatenate(
        [order[(in_order[0] == y) & (in_order[1] == c)][:n] for (y, c), n in np.ndenumerate(counts)]
    )
    shifts = (rng.random(len(rows)) < wrong) * rng.integers(1, classes, len(rows))
    dataset = _dataset(rows, (collection.labels[rows] + shifts) % classes, seed)
    plan = _plan(collection, dataset, seed)
    record = {"verdict": status_of(plan, None, None), "gain": 0.0, "worst_gain": 0.0}
    if not plan.targets:
        return record
    lead, train = plan.targets[0].suspect, dataset.splits["train"]
    reducer = reducer_of(raw := collection.pooled(train.images), [], seed)
    conditions = lead.conditions.take(lead.pool.is_learned)
    case = FeatureCase(reducer.logits(raw), conditions, train.sources, seed=seed)
    repaired = RepairedClassifier().repair(case, feature_entries(case), prove=True)
    baseline = case.plain_head(np.ones(len(train), bool))
    heads = [head.after(reducer) for head in (baseline, repaired.head or baseline)]
    answers = repaired.answers if repaired.head else repaired.answers[[0, 0]]
    folded = Answered(conditions.take(repaired.rows), train.sources[repaired.rows], answers)
    comparison = Comparison(
        Answered.joined([*_held_out_answers(lead, dataset, collection, heads), folded])
    )
    is_drawn_from = counts.sum(0)[collection.conditions] > 0
    fresh = np.setdiff1d(np.flatnonzero(is_drawn_from), rows)
    before, after = (_group_accuracies(head, collection, fresh) for head in heads)
    return {
        "verdict": status_of(plan, repaired.selection, comparison),
        "cue": lead.name,
        "method": repaired.selection.method,
        "gain": float(after.mean() - before.mean()),
        "worst_gain": float(after.min() - before.min()),
        "interval": [comparison.gain.low, comparison.gain.high],
    }


def harm_summary(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Summarises the draws with no shortcut."""
    losses = -np.array([record["gain"] for record in records])
    return {
        "draws": len(records),
        "mean_loss": float(losses.mean()),
        "lose_over_3_points": float(np.mean(losses > 0.03)),
        "called_repaired": float(np.mean([record["verdict"] == "repaired" for record in records])),
    }


def proof_summary(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Summarises the draws with a shortcut. The interval counts if the baseline was replaced."""
    changed = [record for record in records if record.get("method", "baseline") != "baseline"]
    holds = [one["interval"][0] <= one["gain"] <= one["interval"][1] for one in changed]
    useful = [one for one in changed if one["worst_gain"] >= 0.1]
    return {
        "draws": len(records),
        "replaced": len(changed),
        "interval_holds": float(np.mean(holds)) if holds else None,
        "gain_10_points": len(useful),
        "of_those_called_harmful": sum(one["verdict"] == "not_repaired" for one in useful),
    }


def whole_class_summary(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Summarises the draws in which no image goes against the shortcut."""
    claims = ("repaired", "likely_repaired", "partly_repaired")
    return {
        "draws": len(records),
        "replaced": sum(record.get("method", "baseline") != "baseline" for record in records),
        "claim_a_repair": sum(record["verdict"] in claims for record in records),
    }
