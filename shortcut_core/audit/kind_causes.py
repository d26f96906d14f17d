"""Reports one cause for the clusters of images (the "kinds"), though many cues may measure them.

Two materials differ in brightness, in texture and at fixed positions, so each of those cues
predicts the class. A cue counts as the cause only if swapping it alone turns an image into the
other kind.
"""

import dataclasses
from collections.abc import Sequence
from itertools import filterfalse

import numpy as np

from shortcut_core.audit.causes import causes_first, explained
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.kind_traits import how_kinds_differ
from shortcut_core.audit.statistics import Contrast
from shortcut_core.audit.stored import stored_array
from shortcut_core.base.randomness import generator
from shortcut_core.config.thresholds import ABOUT_AS_STRONG, CHANGES_KIND, DECLARED_CAUSE
from shortcut_core.cues.cue import Precedence
from shortcut_core.cues.places import place_of
from shortcut_core.runtime.stages import Stage

_SWAPPED_IMAGES = 6  # In each direction.
_SWAPPED_CUES = 4


def _follows_kinds(finding: Detection, cluster: Detection) -> bool:
    """Whether the finding follows an image's kind, and not its class.

    Both correlate with the finding, so only images of one class and different kinds can decide. If
    the finding followed both equally, its contrast between the kinds within a class would be half
    of its contrast between the classes.
    """
    assert cluster.reading.kinds is not None
    conditions, rule = cluster.reading.kinds.conditions, finding.rules[0]
    _, here, there = np.intersect1d(finding.positions, cluster.positions, return_indices=True)
    flags, own = rule.flags[here], conditions.labels[there] == rule.label
    has_kind = conditions.codes[there] == conditions.usual[rule.label]
    sides = [Contrast.of(flags[side], has_kind[side]) for side in (own, ~own)]
    weights = np.array([min(side.total, side.other_total) for side in sides])
    within = weights @ [side.difference for side in sides] / max(1, weights.sum())
    return bool(within >= Contrast.of(flags, own).difference / 2 > 0)


def _moves(candidate: Detection, cluster: Detection, seed: int) -> np.ndarray:
    """How far the candidate's swap moves some images towards the other kind, from 0 to about 1.

    One row is for images that lose the cue, and one for images that gain it.
    """
    kinds, measure, swap = cluster.reading.kinds, cluster.reading.remeasure, candidate.swap
    assert kinds is not None and measure is not None and swap is not None
    rule, codes, rng = candidate.rules[0], kinds.conditions.codes, generator("kinds", seed)
    has_kind = codes == kinds.conditions.usual[rule.label]
    sides = [has_kind & rule.flags, ~has_kind & ~rule.flags]
    hosts = np.concatenate(
        [np.resize(rng.permutation(np.flatnonzero(s)), _SWAPPED_IMAGES) for s in sides]
    )
    donors, images = np.roll(hosts, _SWAPPED_IMAGES), cluster.split.images
    moves = measure(swap(images[hosts], images[donors], rng)) - measure(images[hosts])
    centres = np.array([np.median(cluster.reading.values[codes == c], 0) for c in codes[hosts]])
    gaps = np.roll(centres, _SWAPPED_IMAGES, 0) - centres
    rows, start, goal = np.arange(len(hosts)), codes[hosts], codes[donors]
    moved, whole = (values[rows, goal] - values[rows, start] for values in (moves, gaps))
    return (moved / whole).reshape(2, -1)


def _changes_kind(candidate: Detection, cluster: Detection, seed: int, stage: Stage | None) -> bool:
    """One direction is enough, since a swap can blur an image and cannot make it sharp again."""
    inputs = [cluster.identity, candidate.identity]
    moves = stored_array(stage, "kinds", inputs, lambda: _moves(candidate, cluster, seed))
    return bool(np.median(moves, 1).max() >= CHANGES_KIND)


def _cover_all_kinds(findings: Sequence[Detection], cluster: Detection) -> bool:
    """Whether the findings cover all kinds but one, as they must to separate every kind."""
    assert cluster.reading.kinds is not None
    conditions = cluster.reading.kinds.conditions
    marked = {conditions.usual[rule.label] for one in findings for rule in one.rules}
    return len(marked) >= len(np.unique(conditions.usual[conditions.labels])) - 1


def _cause(
    alike: Sequence[Detection], cluster: Detection, seed: int, stage: Stage | None
) -> Detection:
    """The finding that causes or names the kinds, or `cluster` itself if there is none."""
    strength = cluster.finding.strength
    strong = [one for one in alike if one.finding.strength >= DECLARED_CAUSE * strength]
    names = [one for one in strong if one.precedence == Precedence.STYLE or one.reading.is_asked]
    if _cover_all_kinds(names, cluster):
        return names[0]
    swappable = [
        one
        for one in strong
        if one.swap
        and not one.cue.may_be_subject
        and _cover_all_kinds([other for other in strong if other.cue is one.cue], cluster)
    ]
    swappable.sort(key=lambda one: one.precedence)
    for one in swappable[:_SWAPPED_CUES]:
        if _changes_kind(one, cluster, seed, stage):
            return one
    close = [one for one in alike if one.finding.strength >= ABOUT_AS_STRONG * strength]
    columns = [one for one in close if one.reading.column]
    return max(columns, key=lambda one: one.finding.strength, default=cluster)


def _where(alike: Sequence[Detection], cluster: Detection) -> list[str]:
    """A sentence on the position at which the kinds differ, if `region` found one."""
    return [
        f"The kinds differ {place_of(one.reading.mask)}."
        for one in alike
        if one.reading.about is not None
        and one.reading.mask is not None
        and one.finding.strength >= ABOUT_AS_STRONG * cluster.finding.strength
    ][:1]


def _with_sentences(cause: Detection, sentences: Sequence[str]) -> Detection:
    """Appends to the finding's sentence. A column also gets a headline, for the verdict."""
    finding = cause.finding
    if column := cause.reading.column:
        headline = f"the column {column!r} predicts the class, and is visible in the images"
        finding = dataclasses.replace(finding, headline=headline)
    sentence = " ".join([finding.sentence, *sentences])
    return dataclasses.replace(cause, finding=dataclasses.replace(finding, sentence=sentence))


def _ordered_after_cause(
    cause: Detection, others: Sequence[Detection], cluster: Detection
) -> list[Detection]:
    """Orders the findings when a cue or a phrase causes the kinds. `others` includes `cause`."""

    def is_effect(one: Detection) -> bool:
        # `causes_first` handles phrases, which may name the cause, and columns.
        is_measure = not one.reading.phrase and one.precedence != Precedence.SOURCE
        return is_measure and one.cue is not cause.cue and _follows_kinds(one, cluster)

    rest = causes_first(list(filterfalse(is_effect, others)), known=cause)
    return [*rest, *(explained(one, cause) for one in (*filter(is_effect, others), cluster))]


def one_cause_first(found: Sequence[Detection], seed: int, stage: Stage | None) -> list[Detection]:
    """As `causes_first`, but all findings that follow the same kinds get one common cause."""
    cluster = next((one for one in found if one.reading.kinds), None)
    if cluster is None:
        return causes_first(found)
    others = [one for one in found if one is not cluster]
    alike = [one for one in others if _follows_kinds(one, cluster)]
    cause = _cause(alike, cluster, seed, stage)
    if cause.swap or cause.reading.phrase:
        return _ordered_after_cause(cause, others, cluster)
    first = _with_sentences(cluster, [*how_kinds_differ(others, cluster), *_where(alike, cluster)])
    effects = [one for one in alike if one is not cause]
    if column := cause.reading.column:
        effects.insert(0, first)
        first = _with_sentences(cause, [f"The images' main clusters follow {column!r} too."])
    rest = causes_first([one for one in others if not _follows_kinds(one, cluster)])

    def comes_before(one: Detection) -> bool:
        is_cause = not (one.finding.explained_by or one.cue.may_be_subject)
        return is_cause and ABOUT_AS_STRONG * one.finding.strength > first.finding.strength

    return [
        *filter(comes_before, rest),
        first,
        *filterfalse(comes_before, rest),
        *(explained(effect, cause) for effect in effects),
    ]
