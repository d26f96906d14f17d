"""Decides which of the audit's findings to remove, and says why the others stay."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.config import thresholds
from shortcut_core.cues.registry import CUES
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


def cues_to_audit(named: Sequence[str]) -> list[str]:
    """Those that `fix` looks at by itself, and any that the user has named."""
    return [name for name, cue in CUES.items() if name in named or not cue.on_request]


def _named_plan(audit: DataAudit, named: Sequence[str], found: Sequence[Detection]) -> Plan:
    """A named cue is removed even if the audit did not find it, as long as it can be swapped."""
    # Weights need each class's main phrase. Others that go with it would only blur them.
    targets = [
        d
        for d in found
        if d.cue.name in named and not (d.finding.phrase and d.finding.explained_by == d.cue.name)
    ]
    left = {d.finding.cue: "It is not in --remove." for d in found if d.finding.cue not in named}
    for cue in (cue for cue in named if all(d.finding.cue != cue for d in found)):
        measured = [d for d in audit.detections if d.finding.cue == cue and d.swap]
        targets += measured[:1]
        if not measured:
            left[cue] = next(f.sentence for f in audit.findings if f.cue == cue)
    return Plan(tuple(targets), left)


def _allowed(detection: Detection, allow: Sequence[str]) -> str | None:
    finding = detection.finding
    if finding.cue in allow:
        return "It is in --allow."
    if finding.explained_by in allow:
        return f"It goes with {CUES[str(finding.explained_by)].noun}, which is in --allow."
    return None


def _unsuitable(detection: Detection, marked: Sequence[str]) -> str | None:
    finding = detection.finding
    if finding.cue in marked:
        return None
    if detection.swap is None:
        return "Left: a model sees it only as far as it shows in the pixels."
    if finding.strength < thresholds.WEAKEST_TARGET:
        return "Left: it is weak, and may be a real feature."
    return None


def _secondary(
    detection: Detection, strongest: float, is_followed: Callable[[Detection], bool] | None
) -> str | None:
    """Swapping a cue that only echoes another takes real evidence away, and gains nothing."""
    finding = detection.finding
    is_cause, share = finding.explained_by is None, finding.strength / strongest
    if is_followed is None:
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
) -> Plan:
    """The cues in --remove, or else the strong ones that are not allowed.

    Args:
      audit: Of the training images.
      config: With --remove and --allow.
      marked: The cues that the user marked on the audit's page.
      is_followed: Whether the baseline follows a cue. Give it if the whole network is to be
        trained: every image then takes every swap, so fewer are chosen.
    """
    found = [d for d in audit.detections if d.is_found]
    if config.remove:
        return _named_plan(audit, config.remove, found)
    reasons = [_allowed(d, config.allow) or _unsuitable(d, marked) for d in found]
    strengths = [d.finding.strength for d, why in zip(found, reasons, strict=True) if not why]
    targets = []
    left: dict[str, str] = {}
    for detection, why in zip(found, reasons, strict=True):
        cue = detection.finding.cue
        if not why and cue not in marked:
            why = _secondary(detection, max(strengths), is_followed)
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
