"""Orders findings so that a cause, such as a black border, precedes its side effects."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.rules import Rule
from shortcut_core.audit.sentences import noun_of
from shortcut_core.audit.statistics import Contrast
from shortcut_core.config.thresholds import ABOUT_AS_STRONG, DECLARED_CAUSE, SMALLEST_STRENGTH
from shortcut_core.cues.cue import Precedence

_LINKED = 0.6  # A cause must predict the class with this share of its effect's strength.
_COMPARED_CLASSES = 12


def _explains_class(cause: Detection, effect: Detection, rule: Rule) -> bool:
    """Whether `effect` no longer predicts the rule's class among the images that lack `cause`."""
    cause_rule = next((r for r in cause.rules if r.label == rule.label), cause.rules[0])
    _, here, there = np.intersect1d(effect.positions, cause.positions, return_indices=True)
    own, has_cause = effect.split.labels[here] == rule.label, cause_rule.flags[there]
    strength, link = rule.contrast.difference, abs(Contrast.of(has_cause, own).difference)
    is_likelier_cause = effect.precedence < cause.precedence
    if link < (strength / ABOUT_AS_STRONG if is_likelier_cause else _LINKED * strength):
        return False
    left = Contrast.of(rule.flags[here][~has_cause], own[~has_cause])
    return left.difference < strength / 2 or left.interval[0] < SMALLEST_STRENGTH


def _is_declared_cause(cause: Detection, effect: Detection) -> bool:
    """Whether `cause` is a declared cause of such findings (`Cue.explains`), and strong enough."""
    classes = {*effect.finding.classes, *(effect.mirror.finding.classes if effect.mirror else ())}
    return (
        effect.precedence in cause.cue.explains
        and cause.finding.classes[0] in classes
        and cause.finding.strength >= DECLARED_CAUSE * effect.finding.strength
    )


def explains(cause: Detection, effect: Detection) -> bool:
    """Whether `cause` accounts for at least half of the classes that `effect` predicts."""
    if _is_declared_cause(cause, effect):
        return True
    if (cause.precedence, effect.precedence) == (Precedence.BACKGROUND, Precedence.SCENE):
        return False  # The phrase names the background, and is not a side effect of it.
    rules = effect.rules[:_COMPARED_CLASSES]
    return 2 * sum(_explains_class(cause, effect, rule) for rule in rules) >= len(rules)


def _can_be_cause(detection: Detection) -> bool:
    """A file's name or a column may correlate with the pixels, but cannot change them."""
    return detection.precedence != Precedence.SOURCE


def _comes_before(rival: Detection, strongest: Detection) -> bool:
    names_background = (rival.precedence, strongest.precedence) == (
        Precedence.BACKGROUND,
        Precedence.SCENE,
    )
    return names_background or explains(rival, strongest)


def _root_cause(strongest: Detection, others: Sequence[Detection]) -> Detection:
    rivals = [
        other
        for other in others
        if other.precedence < strongest.precedence
        and (
            _is_declared_cause(other, strongest)
            or (
                other.finding.strength >= ABOUT_AS_STRONG * strongest.finding.strength
                and _comes_before(other, strongest)
            )
        )
    ]
    return min(rivals, key=lambda rival: rival.precedence, default=strongest)


def explained(effect: Detection, cause: Detection) -> Detection:
    """Marks `effect` as a side effect of `cause`, and if possible words it for the same class."""
    if effect.mirror and effect.mirror.rules[0].label == cause.rules[0].label:
        effect = effect.mirror
    finding = effect.finding
    column = cause.reading.column
    noun = f"the column {column!r}" if column else noun_of(cause.cue, cause.finding.phrase)
    because = f" This may be a side effect of {noun}."
    if finding.cue == cause.finding.cue and not finding.phrase:
        because = " This may be a side effect of another finding of the same cue."
    finding = dataclasses.replace(
        finding, explained_by=cause.finding.cue, sentence=finding.sentence + because
    )
    return dataclasses.replace(effect, finding=finding)


def _topic(detection: Detection) -> tuple[object, ...]:
    """Equal for two readings in which one cue saw the same thing. Only one is reported."""
    return detection.finding.cue, detection.finding.classes, detection.finding.phrase


def causes_first(found: Sequence[Detection], known: Detection | None = None) -> list[Detection]:
    """The causes, strongest first, and then their side effects, each marked with its cause.

    A cue that may be the subject itself comes after all other causes. `known` is a finding that a
    swap or a phrase has already shown to be a cause, and is taken first.
    """
    remaining = sorted(found, key=lambda d: (-d.finding.strength, d.precedence))
    causes: list[Detection] = []
    effects = []
    while remaining:
        cause = known if known and not causes else _root_cause(remaining[0], remaining[1:])
        causes.append(cause)
        remaining = [other for other in remaining if other is not cause]
        if _can_be_cause(cause):
            follows = [_can_be_cause(other) and explains(cause, other) for other in remaining]
            if cause.cue.may_be_subject:
                # The subject correlates with every cue of its class, but causes few of them.
                follows = [
                    follow and other.precedence >= Precedence.SURROUNDINGS_ONLY
                    for follow, other in zip(follows, remaining, strict=True)
                ]
            effects += [
                explained(other, cause)
                for other, follow in zip(remaining, follows, strict=True)
                if follow and _topic(other) != _topic(cause)
            ]
            remaining = [d for d, f in zip(remaining, follows, strict=True) if not f]
    causes.sort(key=lambda detection: detection.cue.may_be_subject)
    return causes + effects
