"""Model selection: scores the candidates on held-out images, and chooses one."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize
from scipy.special import log_softmax

from shortcut_core.audit.sampling import deal_folds
from shortcut_core.base.randomness import generator
from shortcut_core.conditions.conditions import Conditions
from shortcut_core.config.thresholds import LEAST_GAIN, LEAST_SKILL
from shortcut_core.evaluation.judge import Score, judge, margins
from shortcut_core.methods.estimator.case import FeatureCase
from shortcut_core.methods.estimator.out_of_fold import OutOfFold, sample_size
from shortcut_core.methods.head import Head
from shortcut_core.methods.repair import Candidate


@dataclass(frozen=True)
class Entry:
    """A candidate, with the name of the Repair that proposed it."""

    method: str
    candidate: Candidate


@dataclass(frozen=True)
class Selection:
    """Which candidate was chosen, and every candidate's score.

    Attributes:
      records: The scores of the baseline and of each candidate, as results.json holds them.
      winner: A position in `records`. The baseline's is 0.
      shows_class: Whether any candidate could recognise the classes without the cue.
    """

    records: list[dict[str, Any]]
    winner: int
    shows_class: bool

    @property
    def method(self) -> str:
        """The name of the Repair that won, or "baseline"."""
        return self.records[self.winner]["method"] if self.winner else "baseline"


@dataclass(frozen=True)
class Rule:
    """Decides whether a candidate replaces the baseline.

    Attributes:
      classes: The number of classes.
      may_be_class: Whether the cue might still be the class itself, because neither the user nor
        real images have ruled that out. A candidate must then classify well without the cue.
      max_cost: How much ordinary accuracy a candidate may lose to the baseline, from 0 to 1.
      keeps_baseline: If False, the best candidate wins even if the baseline scores higher.
    """

    classes: int
    may_be_class: bool = False
    max_cost: float = 1.0
    keeps_baseline: bool = True

    def _shows_class(self, score: Score) -> bool:
        chance = 1 / self.classes
        return not self.may_be_class or score.score >= chance + LEAST_SKILL * (1 - chance)

    def choose(self, scores: Sequence[Score]) -> int:
        """The position of the winner. The first score is the baseline's, which wins a tie."""

        def is_better(score: Score) -> bool:
            is_affordable = scores[0].accuracy - score.accuracy <= self.max_cost
            gains = score.score > scores[0].score + LEAST_GAIN
            return gains and is_affordable and self._shows_class(score)

        better = [
            i for i in range(1, len(scores)) if is_better(scores[i]) or not self.keeps_baseline
        ]
        return max(better, key=lambda index: scores[index].score, default=0)

    def select(self, entries: Sequence[Entry], scores: Sequence[Score]) -> Selection:
        """Chooses, and records the scores. The baseline is first in `entries` and in `scores`."""
        records = [
            {"method": entry.method, "settings": dict(entry.candidate.settings)}
            | dataclasses.asdict(score)
            | {"cost": scores[0].accuracy - score.accuracy}
            for entry, score in zip(entries, scores, strict=True)
        ]
        return Selection(records, self.choose(scores), any(map(self._shows_class, scores[1:])))


def score_entries(
    entries: Sequence[Entry],
    held_out: Sequence[Sequence[tuple[np.ndarray, np.ndarray]]],
    conditions: Conditions,
) -> list[Score]:
    """Scores each entry on images that it did not learn from.

    Args:
      entries: The baseline and the candidates.
      held_out: For each entry, pairs of logits and the position in `conditions` of each row's
        image. The first pair is for real images, and each further pair for one kind of edit.
      conditions: The images' labels and conditions.
    """
    labels, scores = conditions.labels, []
    has_names = any(entry.candidate.is_blind for entry in entries)
    for entry, ((logits, rows), *edits) in zip(entries, held_out, strict=True):
        row_of_image = np.zeros(len(labels), int)
        row_of_image[rows] = np.arange(len(rows))
        edited = [
            (margins(edited_logits, labels[originals]), row_of_image[originals])
            for edited_logits, originals in edits
            if len(originals)
        ]
        real, is_blind = margins(logits, labels[rows]), entry.candidate.is_blind
        scores.append(judge(real, conditions.take(rows), edited, is_blind, has_names))
    return scores


class CrossValidation:
    """Cross-validates every entry on the same folds of the training images.

    Attributes:
      rows: A mask of the images that take part. In a large training set they are a sample that
        favours conflicting images, and every image that has an edited copy.
    """

    def __init__(self, case: FeatureCase, entries: Sequence[Entry]) -> None:
        self._conditions, self._entries = case.conditions, entries
        originals = [swap.hosts for swap in case.swaps]
        sample = case.conditions.sample(sample_size(case.classes), generator("searched", case.seed))
        self.rows = np.isin(np.arange(len(case.labels)), np.concatenate([sample, *originals]))
        # Stratifying by group gives every fold its share of the few conflicting images.
        groups, sources = case.conditions.groups[self.rows], case.sources[self.rows]
        self._folds = np.full(len(self.rows), -1)
        self._folds[self.rows] = deal_folds(groups, sources, case.seed)
        self._fold_numbers = np.unique(self._folds[self.rows]).tolist()
        self._out_of_fold = [
            OutOfFold(self._folds, entry.candidate.fit, case.logits, originals) for entry in entries
        ]

    @property
    def count(self) -> int:
        """The number of folds, which is at most the number of sources."""
        return len(self._fold_numbers)

    def scores(self, outer: int | None = None) -> list[Score]:
        """Each entry's score. The fold `outer` is neither fitted to nor scored."""
        held_out = [one.of_all_folds(outer) for one in self._out_of_fold]
        return score_entries(self._entries, held_out, self._conditions)

    def procedure_answers(self, rule: Rule) -> np.ndarray:
        """The predictions of the baseline and of the chosen entry for `rows`, [2, rows].

        This is nested cross-validation: each fold's entry is both chosen and fitted on the other
        folds alone.
        """
        answers = np.zeros((2, len(self.rows)), int)
        for fold in self._fold_numbers:
            chosen = rule.choose(self.scores(outer=fold))
            logits = [self._out_of_fold[index].of_fold(fold)[0] for index in (0, chosen)]
            answers[:, self._folds == fold] = [one.argmax(1) for one in logits]
        return answers[:, self.rows]

    def calibrated(self, index: int, head: Head) -> Head:
        """Temperature scaling of one entry's head, on its out-of-fold logits with equal groups."""
        logits, rows = self._out_of_fold[index].of_all_folds()[0]
        taken = self._conditions.take(rows)

        def loss(log_factor: float) -> float:
            logs = log_softmax(np.exp(log_factor) * logits, 1)
            return -taken.weights @ logs[np.arange(len(rows)), taken.labels]

        factor = np.exp(optimize.minimize_scalar(loss, bounds=(-2, 5), method="bounded").x)
        return Head(factor * head.weights, factor * head.bias)
