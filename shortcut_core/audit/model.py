"""The model audit: does changing only a cue change the model's prediction?"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.checks import checks_named
from shortcut_core.audit.data import STATUS_ORDER, DataAudit, with_names
from shortcut_core.audit.phrase_tests import PhraseTest, kind_test, phrase_tests
from shortcut_core.audit.reliance import RelianceTest, enough_images, probabilities
from shortcut_core.audit.verdicts import EXAMPLES
from shortcut_core.config.thresholds import EDITED_IMAGES, SMALLEST_RELIANCE
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.models.predictor import Predictor
from shortcut_core.report.finding import Finding

_SHOWN = 4


@dataclass(frozen=True)
class Flip:
    """An image whose prediction changed with the cue. An answer is a class and its probability."""

    name: str
    before: np.ndarray
    after: np.ndarray
    donor: np.ndarray
    donor_class: str
    answer_before: tuple[str, float]
    answer_after: tuple[str, float]


@dataclass(frozen=True)
class ModelTest:
    """The finding on one cue, and a few images whose prediction changed with the cue."""

    finding: Finding
    flips: tuple[Flip, ...] = ()
    mistakes: PhraseTest | None = None  # For a phrase or a kind, tested on real images.


@dataclass(frozen=True)
class ModelAudit:
    """At least one finding for every cue that was asked for, and the tests behind them."""

    findings: tuple[Finding, ...]
    tests: tuple[ModelTest, ...]


def _flips(
    test: RelianceTest, predictor: Predictor, rows: np.ndarray, classes: Sequence[str]
) -> list[Flip]:
    assert test.edited is not None and test.edited.hosts.names is not None
    edited, donors = test.edited, test.detection.split.take(test.edited.donors[rows])
    hosts, after = edited.hosts.images[rows], edited.with_other[rows]
    old, new = (probabilities(predictor, images, classes) for images in (hosts, after))
    flips = [
        Flip(
            name=str(test.edited.hosts.names[row]),
            before=hosts[index],
            after=after[index],
            donor=donor,
            donor_class=classes[donors.labels[index]],
            answer_before=(classes[old[index].argmax()], float(old[index].max())),
            answer_after=(classes[new[index].argmax()], float(new[index].max())),
        )
        for index, (row, donor) in enumerate(zip(rows, donors.images[:], strict=True))
    ]
    return [flip for flip in flips if flip.answer_before[0] != flip.answer_after[0]]


def _from_edits(test: RelianceTest, predictor: Predictor, classes: Sequence[str]) -> ModelTest:
    reliance = test.measure(predictor)
    finding = Finding(
        cue=test.detection.cue.name,
        scope="model",
        status=reliance.status,
        sentence=reliance.sentence,
        strength=reliance.strength,
        interval=reliance.interval,
        close=reliance.status == "clear" and reliance.interval[0] > 0,
    )
    if reliance.status != "found":
        return ModelTest(finding)
    assert test.edited is not None and test.edited.hosts.names is not None
    followers, by_class = test.followers(predictor), reliance.by_class
    affected = [name for name in by_class if by_class[name] >= SMALLEST_RELIANCE]
    finding = dataclasses.replace(
        finding,
        classes=tuple(sorted(affected, key=lambda name: -by_class[name])),
        examples=tuple(map(str, test.edited.hosts.names[followers[:EXAMPLES]])),
    )
    flips = _flips(test, predictor, followers[: 3 * _SHOWN], classes)
    return ModelTest(finding, tuple(flips[:_SHOWN]))


def _from_real_images(test: PhraseTest, classes: Sequence[str]) -> ModelTest:
    reliance, is_found = test.reliance, test.reliance.status == "found"
    assert test.mistakes.names is not None
    finding = Finding(
        cue=test.detection.cue.name,
        scope="model",
        status=reliance.status,
        sentence=reliance.sentence,
        strength=reliance.strength,
        interval=reliance.interval,
        classes=(classes[test.label],) if is_found else (),
        examples=tuple(map(str, test.mistakes.names[:EXAMPLES])) if is_found else (),
        phrase=test.detection.reading.phrase,
    )
    return ModelTest(finding, mistakes=test if is_found else None)


def _why_untested(name: str, data: DataAudit) -> str:
    if name not in CUES:
        return "A leak is a fault in the data, so there is nothing to test the model on."
    cue, reasons = CUES[name], [f for f in data.findings if f.cue == name and not f.leak]
    if not cue.in_pixels:
        return f"A model sees only pixels, so it cannot be tested on {cue.noun}."
    if not reasons:
        return f"The data was not checked for {cue.noun}."
    if reasons[0].status == "clear":
        return f"The classes do not differ in {cue.noun}, so the model was not tested on it."
    return reasons[0].sentence


def _with_cause(test: ModelTest, cause: str | None, earlier: Sequence[ModelTest]) -> ModelTest:
    relied_on = {one.finding.cue for one in earlier if one.finding.status == "found"}
    if test.finding.status != "found" or cause is None or cause not in relied_on:
        return test
    sentence = f"{test.finding.sentence} This may be a side effect of {CUES[cause].noun}."
    finding = dataclasses.replace(test.finding, explained_by=cause, sentence=sentence)
    return dataclasses.replace(test, finding=finding)


def _order(finding: Finding) -> tuple[int, bool, bool, float]:
    is_effect, may_be_subject = finding.explained_by is not None, CUES[finding.cue].may_be_subject
    return STATUS_ORDER.index(finding.status), is_effect, may_be_subject, -finding.strength


def no_verdict(cues: Sequence[str] | None = None) -> ModelAudit:
    """An audit that checks nothing, for a model whose inputs or classes were probably misread."""
    reason = "The model may have been misread, so it was not tested."
    findings = [Finding(name, "model", "not_checked", reason) for name in checks_named(cues)]
    return ModelAudit(tuple(findings), ())


def images_to_edit(dataset: Dataset) -> Split:
    """The validation and test images, which the model should not have memorised."""
    held_out = [
        with_names(split, name) for name, split in dataset.splits.items() if name != "train"
    ]
    return Split.joined(held_out or [dataset.splits["train"].take(np.zeros(0, int))])


def audit_model(
    predictor: Predictor,
    data: DataAudit,
    held_out: Split,
    *,
    images: int = EDITED_IMAGES,
    cues: Sequence[str] | None = None,
    seed: int = 0,
) -> ModelAudit:
    """Tests the model on each cue that the data audit found.

    Args:
      predictor: Any model with the data's classes. Only its predictions are used.
      data: From `audit_data`.
      held_out: The images to edit, each with a name.
      images: How many to edit for each cue. It is raised for data with many classes.
      cues: The names of the cues to check. None checks all.
      seed: For the choice of images.
    """
    names, count = checks_named(cues), enough_images(images, len(data.classes))
    tests: list[ModelTest] = []
    if (
        data.words
        and len(held_out)
        and any(d.reading.phrase and d.cue.name in names for d in data.detections)
    ):
        for observed in phrase_tests(predictor, data, held_out, seed):
            cause = observed.detection.finding.explained_by
            tests.append(_with_cause(_from_real_images(observed, data.classes), cause, tests))
    for detection in data.detections:
        cue = detection.cue
        if (
            cue.name not in names
            or detection.reading.phrase
            or not (detection.is_found and cue.in_pixels)
        ):
            continue
        if cue.may_be_subject and any(test.finding.cue == cue.name for test in tests):
            continue  # Every class has such a finding, so only the strongest is tested.
        if detection.reading.kinds and len(held_out):
            test = _from_real_images(
                kind_test(predictor, data, detection, held_out, seed), data.classes
            )
        else:
            edits = RelianceTest(detection, data, held_out, count, seed)
            test = _from_edits(edits, predictor, data.classes)
        tests.append(_with_cause(test, detection.finding.explained_by, tests))
    tests.sort(key=lambda test: _order(test.finding))
    tested = {test.finding.cue for test in tests}
    untested = [
        Finding(name, "model", "not_checked", _why_untested(name, data))
        for name in names
        if name not in tested
    ]
    return ModelAudit((*(test.finding for test in tests), *untested), tuple(tests))
