"""Tests whether real images show that a condition is not the class.

An image can seem to go against a shortcut for four reasons:

1. It truly has the other condition.
2. Its label is wrong.
3. The "condition" is the class itself, and the image is a borderline case.
4. Its condition was inferred wrongly, because the image is unusual in some other way.

The first test rules out 2 and 3: the image must clearly have the other condition, and still look
like its own class. An image of case 4 passes it, since it truly belongs to its class. The second
test rules that out: the image must mislead a classifier that has learned the shortcut.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.conditions.ridge import Ridge
from shortcut_core.config.thresholds import (
    FALSE_ALARM_RATE,
    LEAST_EVIDENCE,
    LEAST_SHIFT,
    RIDGE_PENALTY,
)

_SHIFT_PENALTY = RIDGE_PENALTY / 10  # Weak enough to use the details that the kinds' model misses.
_SMALLEST_GROUP = 3  # The median shift of fewer images would follow a single outlier.


@dataclass(frozen=True)
class ImageEvidence:
    """How well the conflicting images' classes can be recognised within each condition.

    Attributes:
      ranks: For each conflicting image, the share of its condition's other images that look less
        like its class than it does. Wrong labels average 0.5. Other images have NaN.
      auc: The mean of those ranks, after shrinking each towards 0.5 to the degree that its image
        is a borderline case.
      p_value: For that mean, under the null hypothesis that all of those labels are wrong.
      shift: How far those images mislead a classifier that has learned the shortcut, from about 0
        to about 1. It is measured only if `is_convincing`, and is 0 otherwise.
    """

    ranks: np.ndarray
    auc: float
    p_value: float
    shift: float = 0.0

    @property
    def is_convincing(self) -> bool:
        """The first test: whether the AUC is both large and significant."""
        return self.auc >= LEAST_EVIDENCE and self.p_value < FALSE_ALARM_RATE

    @property
    def is_confirmed(self) -> bool:
        """Whether the images pass the second test too."""
        return self.is_convincing and self.shift >= LEAST_SHIFT


def _ranks(scores: np.ndarray, conditions: Conditions) -> np.ndarray:
    ranks, is_conflicting = np.full(len(scores), np.nan), conditions.is_conflicting
    for group in np.unique(conditions.groups[is_conflicting]):
        label, code = np.unravel_index(group, conditions.sizes.shape)
        others = np.sort(scores[(conditions.codes == code) & ~is_conflicting, label])
        if len(others):
            rows = conditions.groups == group
            ranks[rows] = np.searchsorted(others, scores[rows, label]) / len(others)
    return ranks


def _shifts(features: np.ndarray, conditions: Conditions, sources: np.ndarray) -> np.ndarray:
    """Scores each conflicting image by a classifier of the other images. Those get NaN.

    That classifier has seen no conflicting image, so it has learned the shortcut in full. A shift
    is 0 if the image is scored like a typical image of its class's usual condition, and 1 if it is
    scored like a typical image of the condition that it seems to have.
    """
    is_aligned, shifts = ~conditions.is_conflicting, np.full(len(features), np.nan)
    codes = conditions.codes[is_aligned]
    targets = one_hot(codes, conditions.sizes.shape[1])
    ridge = Ridge(features[is_aligned], _SHIFT_PENALTY, sources[is_aligned])
    held_out, scores = ridge.held_out_scores(targets), features @ ridge.weights(targets)
    for group in np.unique(conditions.groups[~is_aligned]):
        label, code = np.unravel_index(group, conditions.sizes.shape)
        usual, rows = conditions.usual[label], conditions.groups == group
        if not np.isin([usual, code], codes).all():
            continue
        margins = held_out[:, code] - held_out[:, usual]
        start, end = np.median(margins[codes == usual]), np.median(margins[codes == code])
        if end > start:
            shifts[rows] = (scores[rows, code] - scores[rows, usual] - start) / (end - start)
    return shifts


def _largest_median(shifts: np.ndarray, groups: np.ndarray) -> float:
    """The median of all `shifts`, or of one group's if that is larger.

    Wrongly inferred images may outnumber the true ones in one group, and must not hide another's.
    """
    large = np.flatnonzero(np.bincount(groups) >= _SMALLEST_GROUP)
    parts = [shifts, *(shifts[groups == group] for group in large)]
    return max((float(np.median(part)) for part in parts if len(part)), default=0.0)


def image_evidence(
    features: np.ndarray, conditions: Conditions, sources: np.ndarray
) -> ImageEvidence:
    """Runs both tests.

    The first scores each image by a classifier that compares the other images within conditions.

    Args:
      features: [N, D], standardised. They must not have been learned from these labels.
      conditions: The same images' conditions and labels.
      sources: [N], equal for images that are not independent. A source counts once.
    """
    classes, width = conditions.sizes.shape
    within = Ridge(features, RIDGE_PENALTY, sources, one_hot(conditions.codes, width))
    ranks = _ranks(within.held_out_scores(one_hot(conditions.labels, classes)), conditions)
    is_ranked = np.isfinite(ranks)
    _, source_of, sizes = np.unique(sources[is_ranked], return_inverse=True, return_counts=True)
    weights = conditions.depths[is_ranked] / sizes[source_of]
    if len(sizes) < 2 or not weights.any():
        return ImageEvidence(ranks, 0.5, 1.0)
    excess = weights @ (ranks[is_ranked] - 0.5)
    # A uniform rank has a variance of 1/12. It is doubled, since any two images score each other.
    deviation = np.sqrt(2 / 12 * np.square(np.bincount(source_of, weights)).sum())
    auc, p_value = float(0.5 + excess / len(sizes)), float(ndtr(-excess / deviation))
    evidence = ImageEvidence(ranks, auc, p_value)
    if not evidence.is_convincing:
        return evidence
    shifts = _shifts(features, conditions, sources)
    counted = (ranks > 0.5) & np.isfinite(shifts)  # A wrong label would have a large shift too.
    return replace(evidence, shift=_largest_median(shifts[counted], conditions.groups[counted]))
