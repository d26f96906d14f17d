"""The score for model selection, from a candidate's out-of-fold logits, whatever its Repair.

Ordinary accuracy rewards the shortcut. Worst-group accuracy rewards random guessing wherever the
cue is the class. So the score is the expected mean accuracy of the groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from shortcut_core.conditions.conditions import Conditions
from shortcut_core.config.thresholds import EDITS_COUNT_AS


def margins(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image's logit for its own class, minus its highest other logit."""
    is_own = labels[:, None] == np.arange(logits.shape[1])
    return logits[is_own] - np.where(is_own, -np.inf, logits).max(1)


def expected_accuracies(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """The accuracy of each of `count` groups, if the margins `values` are normal in each group.

    A group of eight images has only nine possible accuracies, but its mean margin moves smoothly.
    All groups share one variance, widened by the uncertainty of the mean. An empty group gets 0.5.
    """
    sizes = np.bincount(groups, minlength=count)
    means = np.bincount(groups, values, count) / np.maximum(sizes, 1)
    spread = np.sqrt(np.mean(np.square(values - means[groups]))) + 1e-9
    return ndtr(means / (spread * np.sqrt(1 + 1 / np.maximum(sizes, 1))))


def with_whole_cue(edited: np.ndarray, unedited: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Doubles each class's mean drop in margin, since a swap may move only part of the cue."""
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    shifts = np.bincount(codes, edited - unedited) / counts
    return edited + np.minimum(shifts, 0)[codes]


@dataclass(frozen=True)
class Score:
    """A candidate's out-of-fold accuracies.

    Attributes:
      accuracy: On the training images, in which the shortcut mostly holds.
      score: The expected mean accuracy of the groups.
    """

    accuracy: float
    score: float


def judge(
    real_margins: np.ndarray,
    conditions: Conditions,
    edited: Sequence[tuple[np.ndarray, np.ndarray]] = (),
    is_blind: bool = False,
    has_names: bool = False,
) -> Score:
    """Scores one candidate.

    A group's accuracy is a weighted mean of three estimates:
    - Its real images, which count once each.
    - For a rare group, its class's images under the hardest edit, which count as EDITS_COUNT_AS.
    - For an empty group, a prior that counts as one image. It is chance, or for a candidate that
      cannot learn the shortcut, the accuracy of the whole class.

    Args:
      real_margins: The candidate's `margins` on real images.
      conditions: The conditions and labels of those images.
      edited: For each kind of edit, its margins on the edited images, and the position among
        the real images of the one that each was made from.
      is_blind: Whether the candidate relies on the class names, and so cannot learn the shortcut.
      has_names: Whether any candidate does. Every group then gets the prior. A conflicting image
        near the border between conditions may be mismeasured, so part of its weight goes to the
        prior too.
    """
    groups = conditions.summarized()
    counts, classes = groups.counts, len(groups.sizes)
    real = expected_accuracies(real_margins, groups.groups, counts.size).reshape(counts.shape)
    by_class = np.sum(counts * real, 1) / np.maximum(counts.sum(1), 1)
    doubts = has_names * conditions.is_conflicting * (1 - conditions.depths)
    doubtful = np.bincount(groups.groups, doubts, counts.size).reshape(counts.shape)
    estimates = [
        (counts - doubtful, real),
        (
            np.maximum(has_names, counts == 0) + doubtful,
            by_class[:, None] if is_blind else 1 / classes,
        ),
    ]
    if edited:
        on_edits = [
            expected_accuracies(with_whole_cue(own, real_margins[at], labels), labels, classes)
            for own, at in edited
            for labels in [groups.labels[at]]
        ]
        estimates.append((EDITS_COUNT_AS * groups.is_rare, np.min(on_edits, 0)[:, None]))
    total = np.sum([weight * value for weight, value in estimates], 0)
    expected = total / np.sum([weight for weight, _ in estimates], 0)
    return Score(
        accuracy=float(np.average(real_margins > 0, weights=groups.frequencies)),
        score=float(np.mean(expected[counts.any(1)])),
    )
