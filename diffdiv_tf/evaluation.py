"""What an ensemble's members attend to, and how diverse they are."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from diffdiv_tf.objectives import OBJECTIVES
from diffdiv_tf.wcst import Probe

CLEAR_MARGIN = 0.1
CLEAR_STANDARD_ERRORS = 3
ACCURATE = 0.8
"""The validation accuracy that a member needs before its cue counts."""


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


def cue_accuracies(logits: np.ndarray, probe: Probe, off_diagonal_only: bool = False) -> np.ndarray:
    """[members, cues]. Over all combinations, following one cue scores chance on the others."""
    weights = probe.weights * (probe.off_diagonal if off_diagonal_only else 1)
    right = logits.argmax(2)[:, :, None] == probe.cue_labels[:, None, :]
    return np.tensordot(weights / weights.sum(), right, 1)


def clear_threshold(probe: Probe, classes: int) -> float:
    """The accuracy from which a member is clearly above chance on a cue."""
    chance = 1 / classes
    standard_error = np.sqrt(chance * (1 - chance) * np.sum(probe.weights**2))
    return chance + max(CLEAR_MARGIN, CLEAR_STANDARD_ERRORS * float(standard_error))


def cue_metrics(
    names: Sequence[str],
    logits: np.ndarray,
    probe: Probe,
    chosen_on: np.ndarray,
    validation: np.ndarray,
    shortcut: int,
) -> dict[str, Any]:
    """The paper's Table 2, and the stricter measures.

    Args:
      names: The cues.
      logits: On the images of `probe`, [N, members, L].
      probe: What is scored.
      chosen_on: Cue accuracies [members, cues] on other images, which pick each cue's best member.
      validation: Each member's accuracy on held-out diagonal images.
      shortcut: The cue that most of the baseline's members attend to.
    """
    accuracies, cues = cue_accuracies(logits, probe), np.arange(len(names))
    attends = accuracies.argmax(1)[:, None] == cues
    clear = (accuracies >= clear_threshold(probe, logits.shape[2])) & (validation >= ACCURATE)[
        :, None
    ]
    off_diagonal = cue_accuracies(logits, probe, off_diagonal_only=True)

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
    """Table 1: the rise in members' off-diagonal accuracy, as a mean over the other cues."""
    ours, theirs = model["off_diagonal_cue_accuracy"], baseline["off_diagonal_cue_accuracy"]
    return float(np.mean([ours[cue] - theirs[cue] for cue in ours if cue != shortcut]))
