"""The gain of one model over another on balanced groups, from their answers to the same images."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from shortcut_core.evaluation.intervals import effective_count

_Z = float(ndtri(0.975))
_ADDED = 0.5  # Pseudo-counts of won and of lost answers, for each group's variance.


@dataclass(frozen=True)
class Gain:
    """A difference in the mean accuracy of the groups, with its 95% interval."""

    value: float
    low: float
    high: float


def mean_group_gain(
    before: np.ndarray, after: np.ndarray, groups: np.ndarray, sources: np.ndarray
) -> Gain:
    """A paired interval, over the groups that have images.

    Each group has Wald's variance for paired proportions, after a few disagreements are added as
    Bonett and Price (2012) do. Otherwise a small group in which the models agree looks certain.

    Args:
      before: [N], whether the first model answered each image right.
      after: The same for the second.
      groups: [N].
      sources: [N], equal for images that are not independent.
    """
    gains, variances = [], []
    for group in np.unique(groups):
        rows = groups == group
        won, lost = np.mean(after[rows] & ~before[rows]), np.mean(before[rows] & ~after[rows])
        gains.append(won - lost)
        count = effective_count(sources[rows])
        won, lost = ((share * count + _ADDED) / (count + 2 * _ADDED) for share in (won, lost))
        variances.append((won + lost - (won - lost) ** 2) / count)
    gain, error = float(np.mean(gains)), float(np.sqrt(np.sum(variances))) / len(gains)
    return Gain(gain, max(-1.0, gain - _Z * error), min(1.0, gain + _Z * error))
