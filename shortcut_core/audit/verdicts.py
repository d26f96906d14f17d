"""Decides whether a reading is a finding. Every cue is held to the same size and the same test."""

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
_PERVADES = 0.45
_COMMON = 0.25
_DECISIVE_TAIL = 0.2
_ORDINARY = 0.1  # In deviations of a measure.
_ODD = 0.5
_ALIKE = 0.8


def checked_labels(labels: np.ndarray) -> list[int]:
    """The classes that have enough images to be judged."""
    return np.flatnonzero(np.bincount(labels) >= FEWEST_IMAGES).tolist()


def is_significant(contrast: Contrast, tests: int) -> bool:
    """Fisher's test, with Bonferroni's correction for `tests` tests.

    In cross-validation two images meet twice, each in turn judged by a rule from the other. That
    up to doubles the variance under chance, and the square root of the p-value allows for it.
    """
    return math.sqrt(contrast.p_value) * tests < FALSE_ALARM_RATE


def _is_found(rule: Rule, tests: int) -> bool:
    return rule.contrast.interval[0] >= SMALLEST_STRENGTH and is_significant(rule.contrast, tests)


def _oddness(rule: Rule, reading: Reading, own: np.ndarray) -> float:
    """How far a class lies beyond an ordinary image, in the measure that tells it."""
    trait = rule.plainest
    if trait is None:
        return -np.inf
    typical = np.median(trait.scores[own & rule.flags])
    usual = reading.measures[trait.column].usual * (1 if trait.is_high else -1)
    tells = Contrast.of(trait.scores >= typical, own)
    rarity = 1 - tells.other_rate  # What many other images have too is nothing odd.
    return float(tells.difference * rarity * (typical - usual) / (trait.scores.std() + 1e-9))


def _carriers_of_two(rules: Sequence[Rule], reading: Reading, labels: np.ndarray) -> list[Rule]:
    """What tells one of two classes tells the other. This is the one that has something added.

    Where only part of a class has a cue, that class reaches where the other never does, and not
    the other way round. Failing that, it is the class that is further from an ordinary image, or
    whose surroundings vary less. If neither's do, each has its own.
    """
    owns = [labels == rule.label for rule in rules]
    tails = [
        np.mean(rule.scores[own] > np.quantile(rule.scores[~own], 0.98))
        for rule, own in zip(rules, owns, strict=True)
    ]
    oddness = [_oddness(rule, reading, own) for rule, own in zip(rules, owns, strict=True)]
    further = int(np.argmax(tails))
    # A tail rests on a few images, so it does not blame an ordinary class beside an odd one.
    is_ordinary = abs(oddness[further]) < _ORDINARY and oddness[1 - further] > _ODD
    if abs(tails[0] - tails[1]) >= _DECISIVE_TAIL and not is_ordinary:
        return [rules[further]]
    if reading.embedding is None:
        return [rules[int(np.argmax(oddness))]]
    spreads = [reading.embedding[own].var(0).sum() for own in owns]
    return [r for r, spread in zip(rules, spreads, strict=True) if _ALIKE * spread <= min(spreads)]


def _carrying(found: list[Rule], reading: Reading, labels: np.ndarray) -> list[Rule]:
    """Of the rules that passed, those of the classes that have the cue, the strongest first."""
    # A class that merely lacks another's cue shares that with many other images.
    best, *others = sorted(found, key=lambda r: r.contrast.other_rate / 2 - r.contrast.interval[0])
    if others and len(np.unique(labels)) == 2:
        return _carriers_of_two([best, *others], reading, labels)
    return [best, *(rule for rule in others if rule.contrast.other_rate <= _COMMON)]


def _examples(rules: Sequence[Rule], reading: Reading, labels: np.ndarray) -> np.ndarray:
    """The images that show best what is said of them, from the carrying classes in turn."""
    turns = []
    for order, rule in enumerate(rules[:EXAMPLES]):
        flags, scores = rule.described
        members = np.flatnonzero((labels == rule.label) & flags)
        clarity = scores if reading.clearest is None else reading.clearest
        clearest = members[np.argsort(-clarity[members], kind="stable")[:EXAMPLES]]
        turns += [(turn, order, position) for turn, position in enumerate(clearest)]
    return np.array([position for *_, position in sorted(turns)[:EXAMPLES]], int)


def _precedence(reading: Reading, rule: Rule, labels: np.ndarray, folds: np.ndarray) -> Precedence:
    """A tint that spares the middle of the picture is no tint, but other surroundings."""
    if reading.middle is None:
        return reading.precedence
    [inner] = fit_rules(reading.middle(), reading.measures, labels, folds, [rule.label])
    if inner.contrast.difference >= _PERVADES * rule.contrast.difference:
        return reading.precedence
    return Precedence.SURROUNDINGS_ONLY


def _names(split: Split, positions: np.ndarray) -> tuple[str, ...]:
    assert split.names is not None
    return tuple(map(str, split.names[positions]))


def _in_words(
    finding: Finding, cue: Cue, reading: Reading, rule: Rule, evidence: Evidence
) -> Finding:
    """Adds the cue's own headline, and what belongs to a phrase."""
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
    """Judges one reading on the training images. None if it is about no class that can be judged.

    Args:
      cue: The cue that made the reading.
      reading: Its measures of the evidence.
      evidence: What the cue was handed.
      named: The evidence's images, each with a name to show.
      positions: Where they lie among all images.
      tests: Among how many readings the audit's false alarms are shared.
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
        rules = _carrying(found, reading, labels)
        precedence = _precedence(reading, rules[0], labels, folds)
    else:
        rules = [max(fitted, key=lambda rule: rule.contrast.interval[0])]
        precedence = reading.precedence
        status = "clear" if rules[0].contrast.interval[1] < UNDECIDED_STRENGTH else "not_checked"

    def told_by(rules: Sequence[Rule]) -> Detection:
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
        finding = _in_words(finding, cue, reading, rules[0], evidence)
        return Detection(cue, finding, reading, named, positions, tuple(rules), shown, precedence)

    others = [rule for rule in found if rule is not rules[0]]
    mirror = told_by(others) if others and len(np.unique(labels)) == 2 else None
    return dataclasses.replace(told_by(rules), mirror=mirror)
