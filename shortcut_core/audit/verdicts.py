"""Decides whether a reading is a finding. Every cue gets the same threshold and the same test."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.rules import Rule, fit_rules
from shortcut_core.audit.sentences import data_sentence, is_close, what_to_collect
from shortcut_core.audit.statistics import Contrast
from shortcut_core.config.thresholds import (
    FALSE_ALARM_RATE,
    FEWEST_IMAGES,
    SMALLEST_STRENGTH,
    UNDECIDED_STRENGTH,
)
from shortcut_core.cues.cue import Claim, Cue, Evidence, Precedence, Reading
from shortcut_core.data.dataset import Split
from shortcut_core.report.finding import Finding, Status, as_strength

EXAMPLES = 8
_SHARE_IN_MIDDLE = 0.45  # A cue affects the whole image if its middle keeps this share of strength.
_MOST_FALSE_POSITIVES = 0.25
_DECISIVE_TAIL = 0.2
_ORDINARY = 0.1  # This and _ODD are in standard deviations of a measure.
_ODD = 0.5
_SIMILAR_SPREAD = 0.8


def checked_labels(labels: np.ndarray) -> list[int]:
    """The classes that have enough images to be tested."""
    return np.flatnonzero(np.bincount(labels) >= FEWEST_IMAGES).tolist()


def is_significant(contrast: Contrast, tests: int) -> bool:
    """Fisher's test, with Bonferroni's correction for `tests` tests.

    Cross-validated flags are not independent, since each of two images helps to fit the other's
    rule. That can double the variance under chance, which the p-value's square root allows for.
    """
    return math.sqrt(contrast.p_value) * tests < FALSE_ALARM_RATE


def _is_found(rule: Rule, tests: int) -> bool:
    return rule.contrast.interval[0] >= SMALLEST_STRENGTH and is_significant(rule.contrast, tests)


def _oddness(rule: Rule, reading: Reading, own: np.ndarray) -> float:
    """How far a class lies from an ordinary image, in the measure that best predicts the class."""
    trait = rule.plainest
    if trait is None:
        return -np.inf
    typical = np.median(trait.scores[own & rule.flags])
    usual = reading.measures[trait.column].usual * (1 if trait.is_high else -1)
    contrast = Contrast.of(trait.scores >= typical, own)
    rarity = 1 - contrast.other_rate  # A value that many other images share is not unusual.
    return float(contrast.difference * rarity * (typical - usual) / (trait.scores.std() + 1e-9))


def _rules_with_cue_of_two(
    rules: Sequence[Rule], reading: Reading, labels: np.ndarray
) -> list[Rule]:
    """Decides which of two classes has the cue, since a rule for one also predicts the other.

    If only part of a class has a cue, that class has a tail of scores that the other never reaches.
    Without such a tail, it is the class that is further from an ordinary image, or for an embedding
    the class that varies less. If both vary alike, each class has a cue of its own.
    """
    owns = [labels == rule.label for rule in rules]
    tails = [
        np.mean(rule.scores[own] > np.quantile(rule.scores[~own], 0.98))
        for rule, own in zip(rules, owns, strict=True)
    ]
    oddness = [_oddness(rule, reading, own) for rule, own in zip(rules, owns, strict=True)]
    further = int(np.argmax(tails))
    # A tail consists of a few images, so it is ignored if only the other class is unusual.
    is_ordinary = abs(oddness[further]) < _ORDINARY and oddness[1 - further] > _ODD
    if abs(tails[0] - tails[1]) >= _DECISIVE_TAIL and not is_ordinary:
        return [rules[further]]
    if reading.embedding is None:
        return [rules[int(np.argmax(oddness))]]
    spreads = [reading.embedding[own].var(0).sum() for own in owns]
    return [
        r
        for r, spread in zip(rules, spreads, strict=True)
        if _SIMILAR_SPREAD * spread <= min(spreads)
    ]


def _rules_with_cue(found: list[Rule], reading: Reading, labels: np.ndarray) -> list[Rule]:
    """The rules of the classes that have the cue, among those that passed, the strongest first."""
    # The rule of a class that merely lacks another's cue also flags many other images.
    best, *others = sorted(found, key=lambda r: r.contrast.other_rate / 2 - r.contrast.interval[0])
    if others and len(np.unique(labels)) == 2:
        return _rules_with_cue_of_two([best, *others], reading, labels)
    return [best, *(rule for rule in others if rule.contrast.other_rate <= _MOST_FALSE_POSITIVES)]


def _examples(rules: Sequence[Rule], reading: Reading, labels: np.ndarray) -> np.ndarray:
    """The images that show the finding most clearly, taken from its classes in turn."""
    turns = []
    for order, rule in enumerate(rules[:EXAMPLES]):
        flags, scores = rule.described
        members = np.flatnonzero((labels == rule.label) & flags)
        clarity = scores if reading.clearest is None else reading.clearest
        clearest = members[np.argsort(-clarity[members], kind="stable")[:EXAMPLES]]
        turns += [(turn, order, position) for turn, position in enumerate(clearest)]
    return np.array([position for *_, position in sorted(turns)[:EXAMPLES]], int)


def _precedence(reading: Reading, rule: Rule, labels: np.ndarray, folds: np.ndarray) -> Precedence:
    """A tint that is missing from the middle of the image is treated as a background."""
    if reading.middle is None:
        return reading.precedence
    [inner] = fit_rules(reading.middle(), reading.measures, labels, folds, [rule.label])
    if inner.contrast.difference >= _SHARE_IN_MIDDLE * rule.contrast.difference:
        return reading.precedence
    return Precedence.SURROUNDINGS_ONLY


def _names(split: Split, positions: np.ndarray) -> tuple[str, ...]:
    assert split.names is not None
    return tuple(map(str, split.names[positions]))


def _with_wording(
    finding: Finding, cue: Cue, reading: Reading, rule: Rule, evidence: Evidence
) -> Finding:
    """Adds the cue's own headline, and for a phrase its shares and what to collect."""
    is_found, labels = finding.status == "found", evidence.split.labels
    flags, name = rule.described[0], evidence.classes[rule.label]
    shares = {
        evidence.classes[c]: round(float(flags[labels == c].mean()), 3) for c in np.unique(labels)
    }
    if reading.phrase and (is_found or reading.is_asked):
        finding = dataclasses.replace(finding, phrase=reading.phrase, shares=shares)
    if not is_found:
        return finding
    claim = Claim(name, reading, shares[name], finding.strength)
    return dataclasses.replace(
        finding,
        headline=cue.headline and cue.headline(claim),
        collect=what_to_collect(reading, name, evidence.class_sizes[rule.label], shares[name]),
    )


def verdict_on(
    cue: Cue, reading: Reading, evidence: Evidence, named: Split, positions: np.ndarray, tests: int
) -> Detection | None:
    """Tests one reading on the training images. Returns None if its classes are too small.

    Args:
      cue: The cue that made the reading.
      reading: Its measures of the evidence.
      evidence: The images and folds that the cue was given.
      named: The same images, each with a name for the report.
      positions: Their positions in the audit's pool.
      tests: The number of tests among which the significance level is divided.
    """
    labels, folds = evidence.split.labels, evidence.folds
    wanted = [c for c in checked_labels(labels) if reading.about is None or c in reading.about]
    if not wanted:
        return None
    if len(np.unique(labels)) > 2:
        tests *= len(wanted)
    values, sources = reading.values, evidence.split.sources
    fitted = list(
        fit_rules(values, reading.measures, labels, folds, wanted, reading.embedding, sources)
    )
    found = [rule for rule in fitted if _is_found(rule, tests)]
    status: Status = "found"
    if found:
        rules = _rules_with_cue(found, reading, labels)
        precedence = _precedence(reading, rules[0], labels, folds)
    else:
        rules = [max(fitted, key=lambda rule: rule.contrast.interval[0])]
        precedence = reading.precedence
        status = "clear" if rules[0].contrast.interval[1] < UNDECIDED_STRENGTH else "not_checked"

    def detection_of(rules: Sequence[Rule]) -> Detection:
        contrast = rules[0].contrast
        shown = _examples(rules, reading, labels) if found else np.zeros(0, int)
        finding = Finding(
            cue=cue.name,
            scope="data",
            status=status,
            sentence=data_sentence(cue, reading, rules, status, evidence),
            strength=as_strength(contrast.difference),
            interval=(as_strength(contrast.interval[0]), as_strength(contrast.interval[1])),
            classes=tuple(evidence.classes[rule.label] for rule in rules if found),
            examples=_names(named, shown),
            close=status == "clear" and is_close(contrast),
        )
        finding = _with_wording(finding, cue, reading, rules[0], evidence)
        return Detection(cue, finding, reading, named, positions, tuple(rules), shown, precedence)

    others = [rule for rule in found if rule is not rules[0]]
    mirror = detection_of(others) if others and len(np.unique(labels)) == 2 else None
    return dataclasses.replace(detection_of(rules), mirror=mirror)
