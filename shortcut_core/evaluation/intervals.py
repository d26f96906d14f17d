"""95% confidence intervals."""

from collections.abc import Sequence

import numpy as np


def confidence_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean."""
    from scipy import stats

    if len(values) < 2:
        return None
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return [float(np.mean(values) - half), float(np.mean(values) + half)]
