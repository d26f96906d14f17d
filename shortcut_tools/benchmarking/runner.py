"""One seed of one task: shows each entry only its own labels, fits it and scores it."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from diffdiv_tf.heads import Ensemble
from diffdiv_tf.registry import DIFFDIV_HEADS
from shortcut_core.base.progress import say
from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.carving import limited
from shortcut_core.evaluation.accuracy import score
from shortcut_core.evaluation.groups import group_metrics
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.asking import next_round
from shortcut_core.methods.fix.choice import audit_and_baseline
from shortcut_core.methods.grouping import group_numbers
from shortcut_core.methods.guidance import Examples, Guidance
from shortcut_core.methods.method import Method
from shortcut_core.methods.registry import BASELINE, FIX
from shortcut_core.methods.trial import Trial
from shortcut_core.runtime.stages import Workspace
from shortcut_core.training.network_choice import choose_network
from shortcut_tools.benchmarking.entries import SMALL, UNBIASED, Entry
from shortcut_tools.benchmarking.problem import Problem
from shortcut_tools.benchmarking.settings import BenchmarkSettings
from shortcut_tools.benchmarking.small_model import SMALL_MODEL
from shortcut_tools.registry import all_methods

_EXAMPLE = "example"
_UNLABELED = {
    "unlabeled": "unlabeled",
    "images": "images",
    "rare": "rare",
    "random": "unlabeled",
}  # Keys of a Problem's.
_CHOICES_OF_WORK = ("tasks", "methods", "seed", "seeds")  # These do not change an entry's figures.


def _method(entry: Entry) -> Method:
    return (all_methods() | {SMALL: SMALL_MODEL, UNBIASED: BASELINE})[entry.method]


def _for_learning(dataset: Dataset, attributes: tuple[str, ...]) -> Dataset:
    """The training and validation splits, with only these attributes, and no test split."""
    splits = {}
    for name in ("train", "validation"):
        split = dataset.splits[name]
        kept = {key: values for key, values in split.attributes.items() if key in attributes}
        splits[name] = dataclasses.replace(split, attributes=kept)
    return dataclasses.replace(dataset, splits=splits)


def _with_examples(dataset: Dataset, examples: Split) -> Dataset:
    """The examples join the training images, as a group of their own in each class."""
    train = dataset.splits["train"]
    marks = {_EXAMPLE: np.repeat(["no", "yes"], [len(train), len(examples)])}
    joined = dataclasses.replace(Split.joined([train, examples]), attributes=marks)
    return dataclasses.replace(dataset, splits={**dataset.splits, "train": joined})


def cue_gaps(answers: np.ndarray, split: Split, attributes: tuple[str, ...]) -> dict[str, float]:
    """For each attribute, the widest gap in accuracy between its values, averaged over classes."""
    right, gaps = answers == split.labels, {}
    for name in attributes:
        values, spans = split.attributes[name], []
        for label in np.unique(split.labels):
            own = split.labels == label
            spans.append(
                np.ptp([right[own & (values == v)].mean() for v in np.unique(values[own])])
            )
        gaps[name] = float(np.mean(spans))
    return gaps


def agreement(found: np.ndarray, truth: np.ndarray) -> float:
    """The share of images on which two groupings agree, under the best matching of their groups."""
    table = contingency_matrix(found, truth)
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / len(truth))


class TaskRunner:
    """The entries of one Problem.

    Args:
      title: Names it in messages.
      problem: The seed's draw of the task.
      settings: The task's own.
      workspace: The benchmark's.
      seed: Of the training.
    """

    def __init__(
        self,
        title: str,
        problem: Problem,
        settings: BenchmarkSettings,
        workspace: Workspace,
        seed: int,
    ) -> None:
        self._title, self._problem, self._settings = title, problem, settings
        self._workspace, self._seed = workspace, seed
        self._dataset = limited(problem.dataset, settings)

    def admits(self, entry: Entry) -> bool:
        """Whether the task has the labels that the entry needs. Classes do not count as groups."""
        train = self._dataset.splits["train"]
        if entry.method == UNBIASED:
            return self._problem.unbiased is not None
        if _method(entry).lacks(self._plain.network):
            return False
        if entry.given == "groups":
            groups = group_numbers(train, self._problem.groups)
            return groups.max() + 1 > len(np.unique(train.labels))
        if entry.given == "remove":
            return bool(self._problem.cues)
        if entry.given in _UNLABELED:
            has_images = _UNLABELED[entry.given] in self._problem.unlabeled
            return has_images and self._plain.network.encoder is not None
        return entry.given == "classes" or self._problem.examples is not None

    def figures(self, entry: Entry) -> dict[str, Any]:
        """The entry's scores, which are computed once and stored."""
        chosen = {k: v for k, v in self._settings.changes().items() if k not in _CHOICES_OF_WORK}
        version = _method(entry).version
        inputs = (
            entry.name,
            self._dataset.fingerprint(),
            self._plain.network.key,
            chosen,
            self._seed,
        )
        stage = self._workspace.stage("figures", *inputs, version=version)
        return stage.json("figures.json", lambda: self._score(entry))

    def _trial(self, dataset: Dataset, groups: tuple[str, ...] = ()) -> Trial:
        network = choose_network(self._settings, dataset, None, self._workspace.devices)
        return Trial(self._settings, dataset, network, self._workspace, self._seed, groups)

    @cached_property
    def _plain(self) -> Trial:
        return self._trial(_for_learning(self._dataset, ()))

    def _with_labels(self, trial: Trial, entry: Entry) -> Guidance:
        """The unlabelled images, with the labels of the --ask images that the entry asks for."""
        known, count = self._problem.unlabeled[_UNLABELED[entry.given]], self._settings.ask
        unlabeled = dataclasses.replace(known, labels=np.zeros_like(known.labels))

        def guidance(rows: np.ndarray) -> Guidance:
            examples = Examples(known.take(rows)) if len(rows) else None
            return Guidance(examples=examples, unlabeled=unlabeled)

        if entry.given == "images":
            return guidance(np.zeros(0, int))
        if entry.given == "random":
            return guidance(generator(self._seed, "labels").permutation(len(known))[:count])
        if entry.method == DIFFDIV_HEADS.name:
            return guidance(trial.shared(Ensemble).most_disputed(unlabeled, count))
        audit, rows = trial.shared(audit_and_baseline)[0], np.zeros(0, int)
        while asked := next_round(dataclasses.replace(trial, guidance=guidance(rows)), audit):
            rows = np.union1d(rows, np.flatnonzero(np.isin(known.digests, asked.digests)))
        return guidance(rows)

    def _fit(self, entry: Entry) -> Fitted:
        if entry.method == UNBIASED:
            assert self._problem.unbiased is not None
            unbiased = _for_learning(limited(self._problem.unbiased, self._settings), ())
            return self._trial(unbiased).fit(BASELINE)
        method, trial = _method(entry), self._plain
        if method.takes_examples:
            trial.shared(audit_and_baseline)  # Before any entry's own labels can be seen.
        if entry.given == "groups":
            groups = self._problem.groups
            dataset = _for_learning(self._dataset, groups)
            trial = dataclasses.replace(
                trial, dataset=dataset, groups=groups, guidance=Guidance(groups)
            )
        elif entry.given == "examples" and (examples := self._problem.examples):
            if method.takes_examples:
                trial = dataclasses.replace(trial, guidance=Guidance(examples=Examples(examples)))
            else:
                trial = self._trial(_with_examples(trial.dataset, examples), (_EXAMPLE,))
        elif entry.given == "remove":
            settings = dataclasses.replace(self._settings, remove=self._problem.cues)
            trial = dataclasses.replace(trial, settings=settings)
        elif entry.given in _UNLABELED:
            trial = dataclasses.replace(trial, guidance=self._with_labels(trial, entry))
        if method.check:
            method.check(self._settings, trial.dataset, trial.network)
        return trial.fit(method)

    def _first_finding(self) -> dict[str, Any]:
        """The audit's leading cue, and how well its groups agree with the true conditions."""
        audit, splits = self._plain.shared(audit_and_baseline)[0], self._dataset.splits
        pool = Split.joined([splits["train"], splits["validation"]])
        first = next((one for one in audit.detections if one.is_found), None)
        if (
            first is None
            or not self._problem.groups
            or self._problem.groups[0] not in pool.attributes
        ):
            return {}
        kinds, truth = first.reading.kinds, pool.attributes[self._problem.groups[0]]
        found = kinds.conditions.codes if kinds else first.carriers
        return {"first_cue": first.cue.name, "agreement": agreement(found, truth[first.positions])}

    def _score(self, entry: Entry) -> dict[str, Any]:
        say(f"{self._title}: {entry.name}")
        fitted = self._fit(entry)
        classes, groups, splits = self._dataset.classes, self._problem.groups, self._dataset.splits
        scored, validation = splits[self._settings.evaluate_on], splits["validation"]
        probabilities = fitted.predictor.probabilities(scored.images)
        scores, answers = score(probabilities, scored.labels, classes), probabilities.argmax(1)
        grouped = group_metrics(answers, scored, groups, classes, self._settings.min_group_size)
        worst = grouped.get("worst_group_accuracy")
        return {
            "accuracy": scores.accuracy,
            "worst_group_accuracy": scores.worst_class_accuracy if worst is None else worst,
            "validation_accuracy": fitted.predictor.accuracy(validation.images, validation.labels),
            "gaps": cue_gaps(answers, scored, tuple(g for g in groups if g in scored.attributes)),
            **fitted.notes,
            **(self._first_finding() if entry.name == FIX.name else {}),
        }
