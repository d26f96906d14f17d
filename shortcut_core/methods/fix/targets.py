"""Decides which of the audit's findings to remove, and says why the others stay."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.sentences import noun_of
from shortcut_core.config import thresholds
from shortcut_core.cues.cue import Precedence
from shortcut_core.cues.registry import CUES
from shortcut_core.encoders.vocabulary import PERVADING
from shortcut_core.methods.fix.settings import RepairConfig


@dataclass(frozen=True)
class Plan:
    """The detections to remove, and for each other cue that was found or named, why it stays."""

    targets: tuple[Detection, ...]
    left: dict[str, str]

    @property
    def cues(self) -> list[str]:
        """The names of the targets' cues."""
        return list(dict.fromkeys(target.finding.cue for target in self.targets))

    @property
    def phrases(self) -> list[str]:
        """Those of the targets that are phrases."""
        return [target.reading.phrase for target in self.targets if target.reading.phrase]


def cues_to_audit(named: Sequence[str]) -> list[str]:
    """Those that `fix` looks at by itself, and any that the user has named."""
    return [name for name, cue in CUES.items() if name in named or not cue.on_request]


def _named_plan(audit: DataAudit, named: Sequence[str], found: Sequence[Detection]) -> Plan:
    """What is named goes even if the audit did not find it, if it is a phrase or has a swap."""
    # Weights need each class's main phrase. Others that go with it would only blur them.
    targets = [
        d
        for d in found
        if d.cue.name in named and not (d.finding.phrase and d.finding.explained_by == d.cue.name)
    ]
    targets += [
        d
        for d in audit.detections
        if (d.reading.phrase or "").lower() in named and all(d is not t for t in targets)
    ]
    aimed_at = {target.cue.name for target in targets}
    left = {d.cue.name: "It is not in --remove." for d in found if d.cue.name not in aimed_at}
    for cue in (cue for cue in named if cue in CUES and cue not in aimed_at):
        measured = [d for d in audit.detections if d.finding.cue == cue and d.swap]
        targets += measured[:1]
        if not measured:
            left[cue] = next(f.sentence for f in audit.findings if f.cue == cue)
    return Plan(tuple(targets), left)


def _are_unrelated(cause: Detection, effect: Detection) -> bool:
    """Pervading phrases of two families: an age may go with a gender, but is no effect of it."""
    families = {PERVADING.get(one.reading.phrase or "") for one in (cause, effect)}
    return len(families - {None}) == 2


def _allowed(
    detection: Detection, found: Sequence[Detection], allow: Mapping[str, str]
) -> str | None:
    """`allow` has the reason for each cue or phrase that is to stay."""
    finding, phrase = detection.finding, (detection.reading.phrase or "").lower()
    if reason := allow.get(finding.cue) or allow.get(phrase):
        return reason
    for cause in (cause for cause in found if not _are_unrelated(cause, detection)):
        is_allowed = {cause.cue.name, (cause.reading.phrase or "").lower()} & set(allow)
        if is_allowed and finding.explained_by == cause.cue.name and not cause.finding.explained_by:
            return f"It goes with {noun_of(cause.cue, cause.finding.phrase)}, which is left too."
    return None


def _unsuitable(detection: Detection, marked: Sequence[str]) -> str | None:
    finding = detection.finding
    if finding.cue in marked:
        return None
    if not detection.cue.in_pixels:
        return "Left: a model sees it only as far as it shows in the pixels."
    if finding.strength < thresholds.WEAKEST_TARGET:
        return "Left: it is weak, and may be a real feature."
    return None


def _secondary(
    detection: Detection,
    suitable: Sequence[Detection],
    is_followed: Callable[[Detection], bool] | None,
) -> str | None:
    """Swapping a cue that only echoes another takes real evidence away, and gains nothing."""
    finding, strongest = detection.finding, max(d.finding.strength for d in suitable)
    is_cause, share = finding.explained_by is None, finding.strength / strongest
    if detection is suitable[0]:
        stays = False
    elif detection.swap is None:  # It gives only weights, which would blur those of a plainer cue.
        stays = not is_cause or suitable[0].has_faithful_swap
    elif is_followed is None:
        stays = share < thresholds.ABOUT_AS_STRONG and (
            not is_cause or detection.cue.swap_moves_subject
        )
    elif is_cause:
        stays = share < thresholds.AS_STRONG and not is_followed(detection)
    else:
        stays = share < thresholds.ABOUT_AS_STRONG or not detection.cue.swap_keeps_layout
    if stays:
        return "Left: a stronger cue may account for it."
    return None


def choose_targets(
    audit: DataAudit,
    config: RepairConfig,
    marked: Sequence[str] = (),
    is_followed: Callable[[Detection], bool] | None = None,
    why_class: Callable[[Detection], str | None] = lambda detection: None,
) -> Plan:
    """The cues in --remove, or else the strong ones that are not allowed.

    Args:
      audit: Of the training images.
      config: With --remove and --allow.
      marked: The cues that the user marked on the audit's page.
      is_followed: Whether the baseline follows a cue. Give it if the whole network is to be
        trained: every image then takes every swap, so fewer are chosen.
      why_class: The reason to leave a cue that is the class itself, as a red apple's color is.
    """
    found = [d for d in audit.detections if d.is_found]
    if config.remove:
        return _named_plan(audit, config.remove, found)
    allow = dict.fromkeys(config.allow, "It is in --allow.")
    for one in found:
        is_own_cause = not one.finding.explained_by or one.precedence == Precedence.STYLE
        is_open = one.cue.name not in (*allow, *marked) and not _unsuitable(one, marked)
        if is_own_cause and is_open and (reason := why_class(one)):
            allow[(one.reading.phrase or one.cue.name).lower()] = reason
    reasons = [_allowed(d, found, allow) or _unsuitable(d, marked) for d in found]
    suitable = [d for d, why in zip(found, reasons, strict=True) if not why]
    targets = []
    left: dict[str, str] = {}
    for detection, why in zip(found, reasons, strict=True):
        cue = detection.finding.cue
        if not why and cue not in marked:
            why = _secondary(detection, suitable, is_followed)
        if why:
            left.setdefault(cue, why)
        else:
            targets.append(detection)
    removed = {target.finding.cue for target in targets}
    return Plan(tuple(targets), {cue: why for cue, why in left.items() if cue not in removed})


def allowed_cost(targets: Sequence[Detection], classes: int) -> float:
    """The accuracy on ordinary images that a repair may cost, if the user has not said.

    A cue that nearly decides a class has inflated that accuracy, so an honest model scores lower.
    One that tells it only roughly may be a real feature, and is worth half a point.
    """
    strengths = np.zeros(classes)
    for rule in (rule for target in targets for rule in target.rules):
        told = slice(None) if classes == 2 else rule.label
        strengths[told] = np.maximum(strengths[told], rule.contrast.difference)
    excess = np.clip(
        (strengths - thresholds.DOUBTFUL_STRENGTH) / (1 - thresholds.DOUBTFUL_STRENGTH), 0, 1
    )
    return thresholds.LEAST_COST + thresholds.MOST_COST * float(np.mean(excess**2))
