"""Tells a cue that is the class itself, as the colour of a red apple is, from a shortcut."""

from collections.abc import Sequence

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.donors import Donors
from shortcut_core.audit.sampling import deal_folds
from shortcut_core.config.thresholds import (
    ABOUT_AS_STRONG,
    CUE_IS_CLASS,
    HAS_PHRASE,
    WEAKEST_TARGET,
)
from shortcut_core.encoders.class_names import ClassNames
from shortcut_core.encoders.phrasebook import Language
from shortcut_core.encoders.vocabulary import PERVADING
from shortcut_core.methods.fix.case import reducer_of
from shortcut_core.methods.fix.conflicting import from_cue_alone
from shortcut_core.methods.fix.swapped import swap_cue
from shortcut_core.methods.head import fit_head
from shortcut_core.methods.trial import Trial

IS_CLASS = "Left: by the class names, it is the class itself."
MAY_BE_CLASS = "Left: it may be the class itself. Say what the classes are with --class_names."
_NAMED_SWAPS = 16
_RIDGE = 0.5
_FEWEST_RIGHT = 2


def changes_class(detection: Detection, names: ClassNames, seed: int) -> bool:
    """Whether the cue's swap turns images into the donors' class, as the class names judge it."""
    if detection.swap is None or detection.cue.swap_moves_subject:
        return False
    split = detection.split
    swapped = swap_cue(split, detection, detection.swap, Donors(detection), _NAMED_SWAPS, seed)
    rows, own = np.arange(len(swapped.hosts)), split.labels[swapped.hosts]
    before, after = (
        np.mean(scores[rows, own] - scores[rows, swapped.donor_labels])
        for scores in map(names.scores, (split.images[swapped.hosts], swapped.images[:]))
    )
    return bool(before - after >= CUE_IS_CLASS * 2 * before > 0)


def restates_class(detection: Detection, encoder: Language, seed: int) -> bool:
    """Whether a phrase may be the class, as no real images are seen to go against it.

    Against a shortcut, images still show their class. Those with wrong labels do not, so even a
    head that stresses them does worse than chance on the ones that it has not seen. An image that
    lacks the phrase is no evidence, as phrases are often missed.
    """
    split, values = detection.split, detection.reading.values
    weights, conflicts = from_cue_alone(values, split.labels)
    conflicts &= values[:, 0] > HAS_PHRASE
    present, labels = np.unique(split.labels, return_inverse=True)
    classes, pooled = len(present), encoder.pooled(split.images)
    features = reducer_of(pooled, [], seed).logits(pooled)
    folds = deal_folds(labels, split.sources, seed)
    is_right = np.zeros(len(labels), bool)
    for fold in np.unique(folds[conflicts]):
        known, held = folds != fold, folds == fold
        head = fit_head(features[known], labels[known], weights[known], _RIDGE, classes)
        is_right[held] = head.logits(features[held]).argmax(1) == labels[held]
    return bool(is_right[conflicts].sum() < max(_FEWEST_RIGHT, conflicts.sum() / classes))


def leads_rivals(detection: Detection, detections: Sequence[Detection]) -> bool:
    """Whether several pervading families tell the class, and this one about as well as any.

    If one of them is the class, it is likely the strongest. The test above cannot see that, as the
    others put a head right where the phrase errs.
    """
    strengths: dict[str, float] = {}
    for one in detections:
        family = PERVADING.get(one.reading.phrase or "")
        if family and one.is_found and one.finding.strength >= WEAKEST_TARGET:
            strengths[family] = max(strengths.get(family, 0), one.finding.strength)
    own = strengths.get(PERVADING.get(detection.reading.phrase or "", ""), 0)
    return len(strengths) > 1 and own >= ABOUT_AS_STRONG * max(strengths.values())


def why_class_itself(
    detection: Detection, audit: DataAudit, names: ClassNames | None, trial: Trial
) -> str | None:
    """The reason to leave such a cue.

    Usable `names` have kept such phrases out of the audit. A user who gives examples, groups or
    unlabelled images has said that there is a shortcut.
    """
    if names:
        return IS_CLASS if changes_class(detection, names, trial.seed) else None
    is_guided = trial.guidance.examples or trial.guidance.groups or trial.guidance.unlabeled
    if is_guided or audit.words is None or detection.reading.phrase not in PERVADING:
        return None
    is_doubted = leads_rivals(detection, audit.detections) or restates_class(
        detection, audit.words.encoder, trial.seed
    )
    return MAY_BE_CLASS if is_doubted else None
