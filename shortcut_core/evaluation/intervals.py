"""95% confidence intervals. SciPy is imported where it is used, so that --help stays quick."""

import math
from collections.abc import Sequence

import numpy as np

_Z = 1.959964


def confidence_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean."""
    from scipy import stats

    if len(values) < 2:
        return None
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return [float(np.mean(values) - half), float(np.mean(values) + half)]


def wilson_interval(count: int, total: int) -> list[float]:
    """Wilson's 95% interval for a share, which holds for small counts and near 0 and 1."""
    from scipy.special import ndtri

    # SciPy's binomtest gives the same, but first computes a p-value, which takes far longer.
    z_squared = float(ndtri(0.975)) ** 2
    centre, scale = count + z_squared / 2, total + z_squared
    spread = math.sqrt(z_squared * (count * (total - count) / total + z_squared / 4))
    low, high = (centre - spread) / scale, (centre + spread) / scale
    return [float(low) if count else 0.0, float(high) if count < total else 1.0]


def effective_count(clusters: np.ndarray) -> int:
    """The number of independent items, if the items of each of the `clusters` [N] count as one.

    It is Kish's effective sample size: the number of clusters, or fewer if their sizes differ.
    """
    sizes = np.unique(clusters, return_counts=True)[1]
    return round(len(clusters) ** 2 / int(np.sum(sizes**2)))


def clustered_interval(hits: np.ndarray, clusters: np.ndarray) -> list[float]:
    """Wilson's 95% interval for the share of true `hits` [N], counting clusters and not items."""
    total = effective_count(clusters)
    count = int(np.sum(hits)) * total / len(hits)
    low, _ = wilson_interval(math.floor(count), total)
    _, high = wilson_interval(math.ceil(count), total)
    return [low, high]


def paired_interval(first: np.ndarray, second: np.ndarray, clusters: np.ndarray) -> list[float]:
    """The 95% interval for the share of true items in `second` [N], less that in `first` [N].

    It is Bonett and Price's (2012) adjusted Wald interval, counting clusters and not items.
    """
    total, difference = effective_count(clusters), float(second.mean() - first.mean())
    won, lost = (
        (total * changed.mean() + 1) / (total + 2) for changed in (second & ~first, first & ~second)
    )
    half = _Z * math.sqrt((won + lost - (won - lost) ** 2) / (total + 2))
    low, high = min(won - lost - half, difference), max(won - lost + half, difference)
    return [max(-1.0, float(low)), min(1.0, float(high))]
