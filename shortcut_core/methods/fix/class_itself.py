"""Tells a cue that is the class itself, as the colour of a red apple is, from a shortcut."""

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.donors import Donors
from shortcut_core.audit.sampling import deal_folds
from shortcut_core.config.thresholds import CUE_IS_CLASS
from shortcut_core.encoders.class_names import ClassNames
from shortcut_core.encoders.phrasebook import Language
from shortcut_core.evaluation.judge import FEWEST_IN_GROUP
from shortcut_core.methods.fix.case import reducer_of
from shortcut_core.methods.fix.conflicting import from_cue_alone
from shortcut_core.methods.fix.swapped import swap_cue
from shortcut_core.methods.head import fit_head

_NAMED_SWAPS = 16
_RIDGE = 0.5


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
    """Whether the images that go against a phrase are mere errors, its own or the labels'.

    Against a shortcut they still show their class. Errors look like another class, so even a head
    that stresses them does worse than chance on the ones that it has not seen.
    """
    split, classes = detection.split, len(np.unique(detection.split.labels))
    weights, conflicts = from_cue_alone(detection.reading.values, split.labels)
    if conflicts.sum() < FEWEST_IN_GROUP:
        return False
    pooled, labels = encoder.pooled(split.images), np.unique(split.labels, return_inverse=True)[1]
    features, folds = (
        reducer_of(pooled, [], seed).logits(pooled),
        deal_folds(labels, split.sources, seed),
    )
    is_right = np.zeros(len(labels), bool)
    for fold in np.unique(folds[conflicts]):
        known, held = folds != fold, folds == fold
        head = fit_head(features[known], labels[known], weights[known], _RIDGE, classes)
        is_right[held] = head.logits(features[held]).argmax(1) == labels[held]
    return bool(is_right[conflicts].mean() < 1 / classes)


def why_class_itself(
    detection: Detection, names: ClassNames | None, encoder: Language | None, seed: int
) -> str | None:
    """The reason to leave such a cue. Usable `names` have kept such phrases out of the audit."""
    if names and changes_class(detection, names, seed):
        return "Left: by the class names, it is the class itself."
    is_unvouched = names is None and detection.reading.phrase
    if encoder and is_unvouched and restates_class(detection, encoder, seed):
        return "Left: nothing else tells the classes apart, so it may be the class itself."
    return None
