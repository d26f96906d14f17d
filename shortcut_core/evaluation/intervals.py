"""95% confidence intervals."""

import math
from collections.abc import Sequence

import numpy as np


def confidence_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean."""
    from scipy import stats

    if len(values) < 2:
        return None
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return [float(np.mean(values) - half), float(np.mean(values) + half)]


def wilson_interval(right: int, count: int) -> list[float]:
    """Wilson's 95% interval for a share, which holds for small counts and near 0 and 1."""
    z, share = 1.959964, right / count
    centre = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    half = z * math.sqrt(share * (1 - share) / count + (z / (2 * count)) ** 2) / (1 + z**2 / count)
    return [max(0.0, centre - half), min(1.0, centre + half)]
