"""Measures which cue each member of an ensemble follows, and how diverse the members are."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from diffdiv_tf.objectives import OBJECTIVES
from diffdiv_tf.wcst import CueSplit

CLEAR_MARGIN = 0.1
CLEAR_STANDARD_ERRORS = 3
ACCURATE = 0.8
"""The validation accuracy that a member needs to count as clearly following a cue."""


def disagreement_rate(logits: np.ndarray) -> np.ndarray:
    """For each image of logits [N, members, L], the share of member pairs that disagree."""
    members = logits.shape[1]
    votes = (logits.argmax(2)[..., None] == np.arange(logits.shape[2])).sum(1)
    return 1 - (votes * (votes - 1)).sum(1) / max(1, members * (members - 1))


def diversity(logits: np.ndarray) -> dict[str, Any]:
    """Members' disagreement, and each objective's value, on logits [N, members, L]."""
    probabilities = tf.nn.softmax(logits)
    # div's joint table has (members * classes)^2 entries.
    affordable = [name for name in OBJECTIVES if name != "div" or logits[0].size <= 10_000]
    return {
        "disagreement": float(disagreement_rate(logits).mean()),
        "objective_values": {name: float(OBJECTIVES[name](probabilities)) for name in affordable},
    }


def member_accuracies(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each member's accuracy, from logits [N, members, L]."""
    return (logits.argmax(2) == labels[:, None]).mean(0)


def cue_accuracies(
    logits: np.ndarray, cue_split: CueSplit, off_diagonal_only: bool = False
) -> np.ndarray:
    """Each member's accuracy with each cue as the label, [members, cues].

    Every combination of cues has equal weight, so a member that follows one cue is at chance on the
    others. With `off_diagonal_only`, it is below chance on them.
    """
    weights = cue_split.weights * (cue_split.off_diagonal if off_diagonal_only else 1)
    right = logits.argmax(2)[:, :, None] == cue_split.cue_labels[:, None, :]
    return np.tensordot(weights / weights.sum(), right, 1)


def clear_threshold(cue_split: CueSplit, classes: int) -> float:
    """The accuracy from which a member is clearly above chance on a cue."""
    chance = 1 / classes
    standard_error = np.sqrt(chance * (1 - chance) * np.sum(cue_split.weights**2))
    return chance + max(CLEAR_MARGIN, CLEAR_STANDARD_ERRORS * float(standard_error))


def cue_metrics(
    names: Sequence[str],
    logits: np.ndarray,
    cue_split: CueSplit,
    chosen_on: np.ndarray,
    validation: np.ndarray,
    shortcut: int,
) -> dict[str, Any]:
    """The paper's Table 2, and our stricter counts of the members that follow each cue.

    Args:
      names: The cues' names.
      logits: The members' logits on the images of `cue_split`, [N, members, L].
      cue_split: The images to score, with their cue labels.
      chosen_on: Accuracies [members, cues] on the selection set. They pick each cue's best member.
      validation: Each member's accuracy on held-out diagonal images.
      shortcut: The index of the cue that most of the baseline's members follow.
    """
    accuracies, cues = cue_accuracies(logits, cue_split), np.arange(len(names))
    attends = accuracies.argmax(1)[:, None] == cues
    clear = (accuracies >= clear_threshold(cue_split, logits.shape[2])) & (validation >= ACCURATE)[
        :, None
    ]
    off_diagonal = cue_accuracies(logits, cue_split, off_diagonal_only=True)

    def by_cue(values: np.ndarray) -> dict[str, float]:
        return dict(zip(names, map(float, values), strict=True))

    return {
        "cue_share": by_cue(attends.mean(0)),
        "clear_cue_share": by_cue((attends & clear).mean(0)),
        "averted_share": float((attends & clear)[:, cues != shortcut].any(1).mean()),
        "members_above_chance": int(clear[:, cues != shortcut].any(1).sum()),
        "mean_cue_accuracy": by_cue(accuracies.mean(0)),
        "best_cue_accuracy": by_cue(accuracies[chosen_on.argmax(0), cues]),
        "off_diagonal_cue_accuracy": by_cue(off_diagonal.mean(0)),
    }


def averted_cue_gain(model: Mapping[str, Any], baseline: Mapping[str, Any], shortcut: str) -> float:
    """Table 1: the gain in off-diagonal accuracy, averaged over all cues but the shortcut."""
    ours, theirs = model["off_diagonal_cue_accuracy"], baseline["off_diagonal_cue_accuracy"]
    return float(np.mean([ours[cue] - theirs[cue] for cue in ours if cue != shortcut]))
