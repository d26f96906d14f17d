"""The Judge: scores any candidate from its held-out answers, and chooses among them.

It knows no cue and no Repair. Ordinary accuracy rewards the shortcut, so it goes by the worst
groups, real and with a cue swapped.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

FEWEST_IN_GROUP = 4
_WORST_SHARE = 0.25


def margins(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How far each image's own class leads the best other one."""
    is_own = labels[:, None] == np.arange(logits.shape[1])
    return logits[is_own] - np.where(is_own, -np.inf, logits).max(1)


def expected_accuracies(leads: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group's accuracy, were its margins normal with the spread that all groups have.

    A group of eight images has only nine accuracies, but its mean margin moves smoothly. Groups
    under FEWEST_IN_GROUP images are left out, unless all are.
    """
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.bincount(codes, leads) / counts
    spread = np.sqrt(np.mean(np.square(leads - means[codes]))) + 1e-9
    return ndtr(means / spread)[counts >= min(FEWEST_IN_GROUP, counts.max())]


def small_groups_pooled(groups: np.ndarray) -> np.ndarray:
    """The groups' numbers, with one for all that are too small to be scored on their own."""
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    return np.where(counts[codes] < FEWEST_IN_GROUP, -1, codes)


def worst_groups_score(accuracies: np.ndarray) -> float:
    """The mean of the worst quarter of the groups. With four groups, that is the worst."""
    count = max(1, round(_WORST_SHARE * len(accuracies)))
    return float(np.sort(accuracies)[:count].mean())


def with_whole_cue(leads: np.ndarray, host_leads: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Margins on swapped images, were the swap to move only half of the cue.

    It moves what was measured and no more, so each class's mean loss of margin counts twice.
    """
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    shifts = np.bincount(codes, leads - host_leads) / counts
    return leads + np.minimum(shifts, 0)[codes]


def robustness(real: np.ndarray, swapped: Sequence[np.ndarray]) -> float:
    """One score from the expected accuracies of real groups, and of each swap's classes.

    Swapped images are many but artificial, and real conflicting ones are true but few. So this is
    the mean of two views: the worst groups of all, and the worst real ones, up to the swaps' mean.
    """
    cap = float(np.mean(np.concatenate(swapped))) if swapped else 1.0
    overall = worst_groups_score(np.concatenate([real, *swapped]))
    return (overall + min(worst_groups_score(real), cap)) / 2


@dataclass(frozen=True)
class Score:
    """A candidate's held-out figures.

    Attributes:
      accuracy: On the images as they are.
      score: On the worst groups, real and swapped.
      cost: The accuracy that it surely gives up: the baseline's lead, less its standard error.
      doubt: How far `score` may flatter it, for lack of conflicting images.
    """

    accuracy: float
    score: float
    cost: float
    doubt: float = 0.0

    @property
    def sure_score(self) -> float:
        """What candidates are ranked by."""
        return self.score - self.doubt


def doubt_after(conflicting: int) -> float:
    """The greatest standard error of an accuracy on so many images. With none it is chance."""
    return float(0.5 / np.sqrt(1 + conflicting))


def sure_cost(baseline_right: np.ndarray, right: np.ndarray, errors: float = 1.0) -> float:
    """The fall in accuracy on the same images, less so many of its standard errors."""
    losses = baseline_right.astype(float) - right
    return float(losses.mean() - errors * losses.std() / np.sqrt(len(losses)))


@dataclass(frozen=True)
class Judge:
    """Scores margins on some real images, followed by margins on each set of swapped ones.

    Attributes:
      groups: Of the real images, known or inferred.
      swapped_labels: The classes of each set of swapped images.
      max_cost: The accuracy on real images that a winner may give up, from 0 to 1.
      least_gain: How far a winner's score must lead the baseline's.
      doubt: That of every candidate that could have learned the shortcut.
      hosts: For each set of swapped images, the real image that each was made from.
    """

    groups: np.ndarray
    swapped_labels: Sequence[np.ndarray]
    max_cost: float
    least_gain: float
    doubt: float = 0.0
    hosts: Sequence[np.ndarray] = ()

    def score(self, leads: np.ndarray, baseline_leads: np.ndarray, is_blind: bool = False) -> Score:
        """From a candidate's `margins`, and the baseline's."""
        ends = np.cumsum([len(self.groups), *map(len, self.swapped_labels)])
        real, *swapped = np.split(leads, ends[:-1])
        by_swap = [
            expected_accuracies(with_whole_cue(own, real[hosts], labels), labels)
            for own, hosts, labels in zip(swapped, self.hosts, self.swapped_labels, strict=True)
        ]
        return Score(
            accuracy=float(np.mean(real > 0)),
            score=robustness(expected_accuracies(real, self.groups), by_swap),
            cost=sure_cost(baseline_leads[: len(real)] > 0, real > 0),
            doubt=0.0 if is_blind else self.doubt,
        )

    def ranking(self, scores: Sequence[Score], baseline: Score) -> list[int]:
        """The affordable candidates that beat the baseline, the best first.

        It is empty if the baseline wins, as it does in a tie.
        """
        better = [
            index
            for index, one in enumerate(scores)
            if one.cost <= self.max_cost and one.sure_score > baseline.sure_score
        ]
        better.sort(key=lambda index: -scores[index].sure_score)
        if better and scores[better[0]].sure_score - baseline.sure_score >= self.least_gain:
            return better
        return []
