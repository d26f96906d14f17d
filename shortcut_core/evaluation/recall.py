"""Finds the decision threshold at which one class has a required recall under every condition.

The threshold is an order statistic of that class's held-out scores, as in the Neyman-Pearson
umbrella algorithm (Tong, Feng and Li, 2018), so the guarantee assumes no distribution. Each
condition has its own bound, and the conditions share the allowed risk equally.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp


@dataclass(frozen=True)
class RecallBound:
    """A threshold, with what the images can guarantee of it.

    Attributes:
      threshold: The least probability at which an image is given the class.
      counts: The independent images of the class under each condition.
      needed: How many of them each condition needs for the guarantee.
      guaranteed: The recall that holds under every condition, with the required confidence.
    """

    threshold: float
    counts: tuple[int, ...]
    needed: int
    guaranteed: float

    @property
    def is_promised(self) -> bool:
        """Whether the required recall is guaranteed. If not, the threshold is a best estimate."""
        return min(self.counts) >= self.needed


def log_odds(logits: np.ndarray, label: int) -> np.ndarray:
    """Of one class against all others, [N]."""
    logits = logits.astype(np.float64)
    return logits[:, label] - logsumexp(np.delete(logits, label, 1), 1)


def allowed_misses(count: int, recall: float, risk: float) -> int:
    """The most of `count` images that may be missed if `recall` is to hold. -1 if none will do."""
    return int(np.sum(stats.binom.cdf(np.arange(count), count, 1 - recall) <= risk)) - 1


def lowest_recall(count: int, misses: int, risk: float) -> float:
    """Clopper and Pearson's one-sided lower bound."""
    return float(stats.beta.ppf(risk, count - misses, misses + 1)) if count > misses else 0.0


def _estimated_cut(scores: np.ndarray, spread: float, recall: float) -> float:
    """For too few scores: the quantile of a new score, if scores are normal with this spread."""
    margin = stats.norm.ppf(recall) * spread * math.sqrt(1 + 1 / len(scores))
    return min(scores.min(), scores.mean() - margin)


def recall_bound(
    scores: list[np.ndarray], others: np.ndarray, recall: float, confidence: float
) -> RecallBound:
    """Sets the threshold.

    Args:
      scores: For each condition, the `log_odds` of independent images of the class that the model
        did not learn from. At least one condition must have some.
      others: The same for the images of other classes, under all conditions together.
      recall: The share of the class that must be found, between 0 and 1.
      confidence: The probability that it then is, under every condition at once.
    """
    risk, seen = (1 - confidence) / len(scores), [np.sort(own) for own in scores if len(own)]
    spread = float(np.sqrt(np.mean(np.concatenate([np.square(s - s.mean()) for s in seen]))))
    cuts = []
    for own in seen:
        misses = allowed_misses(len(own), recall, risk)
        cuts.append(own[misses] if misses >= 0 else _estimated_cut(own, spread, recall))
    # A threshold above even odds and above every other image would give up recall for nothing.
    cut = min(*cuts, max(0.0, others.max(initial=0.0)))
    return RecallBound(
        threshold=float(expit(cut)),
        counts=tuple(len(own) for own in scores),
        needed=math.ceil(math.log(risk) / math.log(recall)),
        guaranteed=min(lowest_recall(len(own), int(np.sum(own < cut)), risk) for own in scores),
    )
