"""Decides whether a reading is a finding. Every cue is held to the same size and the same test."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.rules import Rule, fit_rules
from shortcut_core.audit.statistics import Contrast, as_strength, wilson
from shortcut_core.cues.cue import Cue, Evidence, Precedence, Reading
from shortcut_core.cues.finding import Finding, Status
from shortcut_core.data.dataset import Split
from shortcut_core.report.wording import listed, percent

FEWEST_IMAGES = 10  # Of a class.
SMALLEST_STRENGTH = 0.1  # The whole interval must lie above this.
SMALLEST_COPIED_SHARE = {"in_two_classes": 0.03, "in_two_splits": 0.005}
UNDECIDED_ABOVE = 0.5  # An interval that reaches this has not cleared the cue.
FALSE_ALARM_RATE = 0.05  # For a whole audit.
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
    if rule.column is None:
        return -np.inf
    column = reading.values[: len(own), rule.column]
    typical = np.median(column[own & rule.flags])
    beyond_usual = (typical - reading.measures[rule.column].usual) * (1 if rule.is_high else -1)
    tells = Contrast.of(column >= typical if rule.is_high else column <= typical, own)
    return float(tells.difference * beyond_usual / (column.std() + 1e-9))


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
    best, *others = sorted(found, key=lambda rule: -rule.contrast.interval[0])
    if others and len(np.unique(labels)) == 2:
        return _carriers_of_two([best, *others], reading, labels)
    # A class that merely lacks another's cue shares that with many other images.
    return [best, *(rule for rule in others if rule.contrast.other_rate <= _COMMON)]


def _examples(rules: Sequence[Rule], reading: Reading, labels: np.ndarray) -> np.ndarray:
    """The clearest images, taken from the carrying classes in turn."""
    turns = []
    for order, rule in enumerate(rules[:EXAMPLES]):
        members = np.flatnonzero((labels == rule.label) & rule.flags)
        clarity = rule.scores if reading.clearest is None else reading.clearest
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


def _phrase(reading: Reading, rule: Rule) -> str:
    if rule.column is None and len(reading.measures) > 1:
        return "differ from the others in several small ways"
    measure = reading.measures[rule.column or 0]
    return measure.high if rule.is_high or measure.low is None else measure.low


def _sentence(
    cue: Cue, reading: Reading, rules: Sequence[Rule], status: Status, classes: Sequence[str]
) -> str:
    rule = rules[0]
    name, contrast = classes[rule.label], rule.contrast
    rates = (
        f"{percent(contrast.rate)} of them, against {percent(contrast.other_rate)} of the others"
    )
    if status == "found":
        sentence = (
            f"Images of {name!r} {_phrase(reading, rule)}: {cue.noun} alone picks out {rates}"
        )
        if len(rules) > 1:
            sentence += f", and also tells {listed([repr(classes[r.label]) for r in rules[1:]])}"
        return sentence + "."
    highest = as_strength(contrast.interval[1])
    if status == "not_checked":
        return (
            f"There are too few images to say whether {cue.noun} tells the class: for {name!r} "
            f"its strength could be as high as {highest:.2f}."
        )
    if _is_close(contrast):
        return (
            f"For images of {name!r}, {cue.noun} picks out {rates}, which is too little, or too "
            "near to chance, to count."
        )
    return (
        f"No class was told by {cue.noun}. For {name!r}, the nearest, its strength is at most "
        f"{highest:.2f}."
    )


def _is_close(contrast: Contrast) -> bool:
    return contrast.interval[0] > 0 and contrast.difference >= SMALLEST_STRENGTH


def _names(split: Split, positions: np.ndarray) -> tuple[str, ...]:
    assert split.names is not None
    return tuple(map(str, split.names[positions]))


def judge(
    cue: Cue, reading: Reading, evidence: Evidence, named: Split, positions: np.ndarray, tests: int
) -> Detection | None:
    """Judges one reading on the training images. None if it is about no class that can be judged.

    Args:
      cue: The cue that made the reading.
      reading: Its measures of the evidence.
      evidence: What the cue was handed. Its training images come first.
      named: The evidence's images, each with a name to show.
      positions: Where they lie among all images.
      tests: Among how many readings the audit's false alarms are shared.
    """
    if reading.twins is not None:
        return _judge_copies(cue, reading, evidence, named, positions)
    count = int(np.sum(evidence.origins == "train"))
    labels, folds = evidence.split.labels[:count], evidence.folds[:count]
    wanted = [c for c in checked_labels(labels) if reading.about is None or c in reading.about]
    if not wanted:
        return None
    if len(np.unique(labels)) > 2:
        tests *= len(wanted)
    values, units = reading.values[:count], evidence.units[:count]
    fitted = list(
        fit_rules(values, reading.measures, labels, folds, wanted, reading.embedding, units)
    )
    found = [rule for rule in fitted if _is_found(rule, tests)]
    status: Status = "found"
    if found:
        rules = _carrying(found, reading, labels)
        precedence = _precedence(reading, rules[0], labels, folds)
    else:
        rules = [max(fitted, key=lambda rule: rule.contrast.interval[0])]
        precedence = reading.precedence
        status = "clear" if rules[0].contrast.interval[1] < UNDECIDED_ABOVE else "not_checked"
    split = named.take(np.arange(count))

    def told_by(rules: Sequence[Rule]) -> Detection:
        contrast = rules[0].contrast
        shown = _examples(rules, reading, labels) if found else np.zeros(0, int)
        finding = Finding(
            cue=cue.name,
            scope="data",
            status=status,
            sentence=_sentence(cue, reading, rules, status, evidence.classes),
            strength=as_strength(contrast.difference),
            interval=(as_strength(contrast.interval[0]), as_strength(contrast.interval[1])),
            classes=tuple(evidence.classes[rule.label] for rule in rules if found),
            examples=_names(named, shown),
            close=status == "clear" and _is_close(contrast),
        )
        return Detection(
            finding, reading, split, positions[:count], tuple(rules), shown, precedence
        )

    others = [rule for rule in found if rule is not rules[0]]
    mirror = told_by(others) if others and len(np.unique(labels)) == 2 else None
    return dataclasses.replace(told_by(rules), mirror=mirror)


def _judge_copies(
    cue: Cue, reading: Reading, evidence: Evidence, named: Split, positions: np.ndarray
) -> Detection:
    """Copies are a fact and need no test, only a size: a stray pair spoils nothing."""
    assert reading.twins is not None
    [measure] = reading.measures
    total, copied = int(np.isfinite(reading.values).sum()), np.flatnonzero(reading.twins >= 0)
    low, high = wilson(len(copied), total)
    is_found = len(copied) > 1 and low >= SMALLEST_COPIED_SHARE[measure.name]
    pairs = dict.fromkeys(tuple(sorted((at, reading.twins[at]))) for at in copied[: 2 * EXAMPLES])
    shown = np.array(list(pairs)[: EXAMPLES // 2], int).reshape(-1)
    sentence = f"{len(copied):,} of the {total:,} {measure.high}"
    if len(copied) and not is_found:
        sentence += ", which is too few to matter much"
    labels = np.unique(named.labels[copied])
    finding = Finding(
        cue=cue.name,
        scope="data",
        status="found" if is_found else "clear",
        sentence=sentence + ".",
        strength=as_strength(len(copied) / total),
        interval=(as_strength(low), as_strength(high)),
        classes=tuple(evidence.classes[label] for label in labels if is_found),
        examples=_names(named, shown),
        close=bool(len(copied)) and not is_found,
    )
    return Detection(finding, reading, named, positions, (), shown, reading.precedence)
