"""The rule of evidence: a cue is removed only if something shows that it is not the class.

1. Whatever the user names is removed. With --remove, nothing else is.
2. A finding is left if it is allowed, not in the pixels, weak, or a side effect of another finding.
3. Any other cue is left if the class names say that it is the class. It is removed if it is an
   added mark, if the class names describe the images, or if real images conflict with it.
   Otherwise it is undecided, and the user is asked.
4. The kinds of image are left if they match a cue that is allowed or is the class. They are removed
   if real images conflict with them, and otherwise undecided unless the class names describe the
   images.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.config.thresholds import CUE_IS_CLASS, CUE_MATTERS, WEAKEST_TARGET
from shortcut_core.cues.cue import Precedence
from shortcut_core.cues.registry import CUES
from shortcut_core.encoders.vocabulary import WHOLE_IMAGE_PHRASES
from shortcut_core.methods.fix.suspects import CLUSTER, CueSuspect, KindSuspect, Pool, Suspect
from shortcut_core.methods.fix.swapped import share_moved

Evidence = Literal["user", "mark", "images", "names"]
"""What shows that a cue is not the class."""
Scorer = Callable[[np.ndarray], np.ndarray]

UNDECIDED = "Left: nothing shows whether it is part of the class."
# An added mark has the same pixels in every image. One that varies may be a crack or a lesion.
_ADDED_MARKS = (Precedence.FIXED_MARK, Precedence.MOVING_MARK)
# A mark or an age may be correlated with another finding, but is not caused by it.
_NEVER_SIDE_EFFECTS = (*_ADDED_MARKS, Precedence.VARYING_MARK, Precedence.STYLE)


@dataclass(frozen=True)
class Target:
    """A suspect that is to be removed.

    Attributes:
      suspect: The shortcut.
      evidence: Why it may be removed.
      effects: The findings that it causes, as an ink's colour also sets its brightness.
    """

    suspect: Suspect
    evidence: Evidence
    effects: tuple[Detection, ...] = ()

    def edited_cues(self, trains_whole: bool) -> list[Detection]:
        """The target's findings whose swaps are known to preserve the class.

        If the evidence is real images, a last layer learns well from those alone, and gets no
        swap. A whole network gets swaps that paste no pixels, since real images do not show that
        pasting is safe. It also gets the swaps of the cue's effects, or it would rely on those.
        """

        def is_safe(detection: Detection) -> bool:
            if self.evidence == "images":
                return trains_whole and detection.cue.swap_keeps_layout
            return self.evidence == "user" or not detection.cue.swap_moves_subject

        own = [one for one in self.suspect.detections if one.swap and is_safe(one)]
        effects = [one for one in self.effects if one.swap and one.cue.swap_keeps_layout]
        return own + effects if own and trains_whole else own


def edited_cues_of(targets: Sequence[Target], trains_whole: bool) -> list[Detection]:
    """The `edited_cues` of all targets. Their swaps stand in for the first target's rare groups.

    The first target may have no swap, as a place has none, and only the class names as evidence.
    Clearly weaker cues are then left out, since they are often real features of the class.
    """
    first = targets[0]
    cues = [one for target in targets for one in target.edited_cues(trains_whole)]
    if first.evidence != "names" or first.edited_cues(trains_whole):
        return cues
    least = first.suspect.detections[0].finding.strength
    return [one for one in cues if one.finding.interval[1] >= least]


@dataclass(frozen=True)
class Plan:
    """What is done about each thing that is correlated with the class.

    Attributes:
      targets: The shortcuts to remove. The first one defines the conditions.
      undecided: The suspects that may be either a shortcut or the class, in the audit's order.
      left: For each cue that was found or named but is not a target, why it stays.
    """

    targets: tuple[Target, ...]
    undecided: tuple[Suspect, ...]
    left: dict[str, str]

    @property
    def lead(self) -> Suspect | None:
        """The suspect that the verdict is about."""
        return next(iter([*(target.suspect for target in self.targets), *self.undecided]), None)

    @property
    def cues(self) -> list[str]:
        """The names of the targets that are cues, and not columns."""
        names = (target.suspect.name for target in self.targets)
        return [name for name in dict.fromkeys(names) if name in (*CUES, CLUSTER)]

    @property
    def phrases(self) -> list[str]:
        """The phrases among the targets."""
        readings = [one.reading for target in self.targets for one in target.suspect.detections]
        return [reading.phrase for reading in readings if reading.phrase]


@dataclass(frozen=True)
class Knowledge:
    """What is known besides the images and their labels.

    Attributes:
      remove: The cues and phrases in --remove.
      allow: The cues and phrases in --allow.
      marked: The cues that the user marked on the audit's page.
      columns: The suspect of --groups.
      examples_conflict: Whether the user says that every example goes against the shortcut.
      by_names: Scores images by the class names. None unless the names describe the images.
      by_baseline: Scores images by the baseline.
      has_encoder: Whether the pool's features come from a pretrained encoder, as kinds need.
      baseline_is_head: Whether the baseline is a head on those same features.
    """

    remove: Sequence[str] = ()
    allow: Sequence[str] = ()
    marked: Sequence[str] = ()
    columns: Suspect | None = None
    examples_conflict: bool = True
    by_names: Scorer | None = None
    by_baseline: Scorer | None = None
    has_encoder: bool = True
    baseline_is_head: bool = False


def cues_to_audit(named: Sequence[str]) -> list[str]:
    """The cues that `fix` checks by default, and any that the user has named."""
    return [name for name, cue in CUES.items() if name in named or not cue.on_request]


def make_plan(pool: Pool, audit: DataAudit, known: Knowledge) -> Plan:
    """Sorts the audit's findings and the kinds of image into targets, undecided and left."""
    # Examples without marks say that there is a shortcut, but not which cue it is.
    user_names_kinds = CLUSTER in known.remove or (bool(pool.is_example.any()) and not known.marked)
    users_kinds = (
        KindSuspect.find(pool, True, known.examples_conflict) if user_names_kinds else None
    )
    users = _users_targets(pool, audit, known, users_kinds)
    if known.remove:
        rest = Plan((), (), _reasons_under_remove(audit, known.remove))
    else:
        looks_for_kinds = known.has_encoder and not (user_names_kinds or known.columns)
        kinds = KindSuspect.find(pool, is_asked=False) if looks_for_kinds else None
        rest = _plan_from_data(pool, audit, known, kinds)
    named = {target.suspect.name for target in users}
    targets = (*users, *(target for target in rest.targets if target.suspect.name not in named))
    removed = {target.suspect.name for target in targets}
    left = {name: reason for name, reason in rest.left.items() if name not in removed}
    return Plan(targets, rest.undecided, left)


def _users_targets(
    pool: Pool, audit: DataAudit, known: Knowledge, kinds: Suspect | None
) -> list[Target]:
    """Step 1. A cue that the audit did not find counts too, if it is a phrase or has a swap."""
    names = [name for name in (*known.remove, *known.marked) if not (kinds and name == CLUSTER)]
    found_cues = {one.cue.name for one in audit.detections if one.is_found}

    def is_removed(one: Detection) -> bool:
        if (one.reading.phrase or "").lower() in names:
            return True
        if one.cue.name not in names:
            return False
        return one.is_found if one.cue.name in found_cues else bool(one.swap)

    cues = _suspects(pool, audit, [one for one in audit.detections if is_removed(one)])
    return [Target(suspect, "user") for suspect in (known.columns, *cues, kinds) if suspect]


def _reasons_under_remove(audit: DataAudit, names: Sequence[str]) -> dict[str, str]:
    """Why each cue stays. If a named cue cannot be removed, the audit's own sentence says why."""
    unnamed = {one.cue.name: "It is not in --remove." for one in audit.detections if one.is_found}
    return unnamed | {f.cue: f.sentence for f in reversed(audit.findings) if f.cue in names}


def _plan_from_data(
    pool: Pool, audit: DataAudit, known: Knowledge, kinds: KindSuspect | None
) -> Plan:
    """Steps 2 to 4."""
    found = [one for one in audit.detections if one.is_found]
    allowed = [one for one in found if _is_named(one, known.allow)]
    left: dict[str, str] = {}
    suspected = []
    for one in found:
        if reason := _reason_to_leave(one, known.allow):
            left.setdefault(one.cue.name, reason)
        elif not (one.cue.name == CLUSTER and kinds and kinds.is_shown_by_images):
            suspected.append(one)  # Otherwise step 4 deals with the same clusters.

    targets, undecided, legitimate = [], [], _suspects(pool, audit, allowed)
    for suspect in _suspects(pool, audit, suspected):
        if _swap_moves(suspect, known.by_names, CUE_IS_CLASS):
            left[suspect.name] = "Left: according to the class names, it is the class itself."
            legitimate.append(suspect)
        elif evidence := _evidence(suspect, known, kinds):
            effects = [one for one in found if one.finding.explained_by == suspect.name]
            removable = tuple(one for one in effects if not _is_named(one, known.allow))
            targets.append(Target(suspect, evidence, removable))
        else:
            undecided.append(suspect)

    if kinds and CLUSTER not in known.allow and not any(map(kinds.sorts_like, legitimate)):
        if _kinds_are_shortcut(kinds, undecided):
            if cause := _cause_of_kinds(pool, audit):
                kinds.name_after(cause)
            targets.insert(0, Target(kinds, "images"))
        elif not known.by_names:
            is_second = bool(undecided) and _is_asked_before_kinds(undecided[0], known)
            undecided.insert(int(is_second), kinds)

    # The first target defines the conditions, and a mark is measured most exactly.
    targets.sort(key=lambda target: ("mark", "names", "images").index(target.evidence))
    return Plan(tuple(targets), tuple(undecided), left | {one.name: UNDECIDED for one in undecided})


def _reason_to_leave(detection: Detection, allow: Sequence[str]) -> str | None:
    """Step 2."""
    finding = detection.finding
    if _is_named(detection, allow):
        return "It is in --allow."
    if not detection.cue.in_pixels:
        return "Left: a model sees it only through its effect on the pixels."
    if finding.strength < WEAKEST_TARGET:
        return "Left: it is weak, and may be a real feature."
    if finding.explained_by and detection.precedence not in _NEVER_SIDE_EFFECTS:
        return f"It is explained by the finding for {finding.explained_by}, and treated with it."
    return None


def _evidence(suspect: Suspect, known: Knowledge, kinds: Suspect | None) -> Evidence | None:
    """Step 3: what shows that a cue is not the class, if anything does."""
    is_mark = all(one.precedence in _ADDED_MARKS for one in suspect.detections)
    if is_mark and _baseline_relies_on(suspect, known):
        return "mark"
    if known.by_names and suspect.name != CLUSTER:
        return "names"
    # A phrase or a background is measured by a classifier on an encoder's features. If the cue is
    # the class, that classifier's errors are the baseline's too, and look like conflicting images.
    readings = [one.reading for one in suspect.detections]
    is_classifier = any(one.phrase or one.embedding is not None for one in readings)
    if is_classifier or not suspect.is_shown_by_images:
        return None
    # Beside undecided kinds, a cue may be only a noisy measure of those kinds. Its errors then look
    # like conflicting images, and removing it leaves the kinds. So the cue must mislead the
    # baseline: when it is swapped, and in the real images too if a head can stand in for that.
    if kinds and not kinds.is_shown_by_images and suspect.name != CLUSTER:
        is_mismeasured = known.baseline_is_head and not suspect.misleads_linear_head
        return None if is_mismeasured or not _baseline_relies_on(suspect, known) else "images"
    return "images"


def _kinds_are_shortcut(kinds: KindSuspect, undecided: Sequence[Suspect]) -> bool:
    """Step 4: whether real images show that the kinds are not the class.

    They cannot show it if a separate attribute is correlated with the class too. The kinds may
    then be the class, and the images in the wrong kind be recognised only by that attribute.
    """
    has_other_attribute = any(_is_attribute(one) and not kinds.sorts_like(one) for one in undecided)
    return kinds.is_shown_by_images and not has_other_attribute


def _is_asked_before_kinds(cue: Suspect, known: Knowledge) -> bool:
    """Whether the user is asked about this cue, as it accounts for much of how the kinds differ."""
    return _is_attribute(cue) or _baseline_relies_on(cue, known)


def _cause_of_kinds(pool: Pool, audit: DataAudit) -> Suspect | None:
    """The cue or column by which the audit explains the kinds, if there is one."""
    found = [one for one in audit.detections if one.is_found]
    causes = [one.finding.explained_by for one in found if one.cue.name == CLUSTER]
    return next((CueSuspect(pool, audit, [one]) for one in found if one.cue.name in causes), None)


def _suspects(pool: Pool, audit: DataAudit, detections: Sequence[Detection]) -> list[Suspect]:
    """One suspect for each cue. Phrases for a style, an age and a gender make separate suspects."""
    by_subject: dict[tuple[str, str | None], list[Detection]] = {}
    for one in detections:
        family = WHOLE_IMAGE_PHRASES.get(one.reading.phrase or "")
        by_subject.setdefault((one.cue.name, family), []).append(one)
    return [CueSuspect(pool, audit, alike) for alike in by_subject.values()]


def _is_named(detection: Detection, names: Sequence[str]) -> bool:
    return detection.cue.name in names or (detection.reading.phrase or "").lower() in names


def _is_attribute(suspect: Suspect) -> bool:
    """Whether it is a property of the whole subject, such as a style, an age or a gender."""
    return suspect.detections[0].precedence == Precedence.STYLE


def _baseline_relies_on(suspect: Suspect, known: Knowledge) -> bool:
    return _swap_moves(suspect, known.by_baseline, CUE_MATTERS)


def _swap_moves(suspect: Suspect, scorer: Scorer | None, least: float) -> bool:
    """Whether swapping the cue moves the scores at least `least` of the way to another class."""
    first = suspect.detections[0]
    if scorer is None or first.swap is None or first.cue.swap_moves_subject:
        return False
    return share_moved(first, scorer, suspect.pool.seed) >= least
