"""Tests the reading of the cue `cluster`.

A well-separated class is a cluster too, so it is not enough that the clusters (the "kinds") predict
the class. Real images must also show that the kind and the class are different things.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.rules import Rule, Trait
from shortcut_core.audit.statistics import Contrast
from shortcut_core.audit.verdicts import EXAMPLES, checked_labels
from shortcut_core.conditions.clusters import Kinds
from shortcut_core.conditions.conditions import Conditions
from shortcut_core.config.thresholds import UNDECIDED_STRENGTH
from shortcut_core.cues.cluster import kind_name
from shortcut_core.cues.cue import Cue, Evidence, Reading
from shortcut_core.data.dataset import Split
from shortcut_core.report.finding import Finding, Status, as_strength
from shortcut_core.report.wording import percent

_NUMBERS = {2: "two", 3: "three", 4: "four", 5: "five", 6: "six"}


def margin_of(scores: np.ndarray, kind: int) -> np.ndarray:
    """The margin of each image's score for one kind over its best score for another, [n]."""
    return scores[:, kind] - np.delete(scores, kind, 1).max(1, initial=scores.min())


def _rule(conditions: Conditions, label: int, sources: np.ndarray) -> Rule:
    """The rule that predicts a class from its commonest kind."""
    kind = int(conditions.usual[label])
    flags, scores = conditions.codes == kind, margin_of(conditions.scores, kind)
    contrast = Contrast.of(flags, conditions.labels == label, sources)
    return Rule(label, flags, scores, contrast, Trait(kind, True, flags, scores, 0.0))


def _shares(conditions: Conditions, rule: Rule, classes: Sequence[str]) -> str:
    others = [classes[label] for label in np.unique(conditions.labels) if label != rule.label]
    counts = Contrast.of(rule.flags, conditions.labels == rule.label)
    return (
        f"{percent(counts.rate)} of {classes[rule.label]!r} are of "
        f"{kind_name(conditions.usual[rule.label])}, against {percent(counts.other_rate)} of "
        f"{repr(others[0]) if len(others) == 1 else 'the other classes'}"
    )


def _conclusion(kinds: Kinds | None, rule: Rule, shares: str) -> tuple[Status, str]:
    """The finding's status and sentence."""
    if kinds and kinds.is_shortcut:
        count = len(np.unique(kinds.conditions.codes))
        return "found", (
            f"Your images are of {_NUMBERS.get(count, count)} kinds, and the kind predicts the "
            f"class: {shares}."
        )
    if kinds and kinds.predicts_class:
        return "not_checked", (
            "The main clusters of the images coincide with the classes. They may simply be the "
            "classes, but the data cannot rule out a condition that a whole class shares, such as "
            "one laboratory."
        )
    highest = as_strength(rule.contrast.interval[1])
    if highest < UNDECIDED_STRENGTH:
        return "clear", (
            "The main clusters of the images do not predict the class: their strength is at most "
            f"{highest:.2f}."
        )
    if rule.contrast.interval[0] <= 0:
        return "not_checked", (
            "There are too few independent images to say whether their main clusters predict the "
            f"class: the strength could be as high as {highest:.2f}."
        )
    return "not_checked", (
        "The main clusters of the images partly predict the class, with a strength of "
        f"{rule.contrast.difference:.2f}. The data cannot show whether they reflect the class "
        "itself or a condition, such as a laboratory."
    )


def verdict_on_kinds(
    cue: Cue, reading: Reading, evidence: Evidence, named: Split, positions: np.ndarray
) -> Detection:
    """Tests the reading of `cluster`. The arguments are those of `verdict_on`."""
    assert named.names is not None
    labels, classes, kinds = evidence.split.labels, evidence.classes, reading.kinds
    conditions = Conditions.from_scores(reading.values, labels, len(classes))
    rules = [_rule(conditions, label, evidence.split.sources) for label in checked_labels(labels)]
    best, *others = sorted(rules, key=lambda rule: -as_strength(rule.contrast.difference))
    status, sentence = _conclusion(kinds, best, _shares(conditions, best, classes))
    low, high = map(as_strength, best.contrast.interval)
    finding = Finding(
        cue.name, "data", status, sentence, as_strength(best.contrast.difference), (low, high)
    )
    if kinds:
        finding = dataclasses.replace(
            finding,
            counts=dict(zip(classes, conditions.counts.tolist(), strict=True)),
            mislabelled=tuple(map(str, named.names[kinds.looks_mislabelled])),
        )
    rules, shown = [best], np.zeros(0, int)
    if status == "found":
        if len(others) > 1:  # With two classes, the second rule would repeat the first.
            rules += [rule for rule in others if rule.contrast.difference >= UNDECIDED_STRENGTH]
        shown = np.argsort(np.where(labels == best.label, -best.scores, np.inf))[:EXAMPLES]
        finding = dataclasses.replace(
            finding,
            classes=tuple(classes[rule.label] for rule in rules),
            examples=tuple(map(str, named.names[shown])),
            headline=sentence[0].lower() + sentence[1:-1],
        )
    return Detection(
        cue, finding, reading, named, positions, tuple(rules), shown, reading.precedence
    )
