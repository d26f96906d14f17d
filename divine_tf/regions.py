"""Looks for a small, fixed region of the image that decides a model's answer.

Gradients say where a model is sensitive, and every model is sensitive somewhere. A shortcut is
more: copied into an image of another class, it takes the answer with it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shortcut_core.data.dataset import Split
from shortcut_core.data.rows import ComputedRows
from shortcut_core.randomness import generator
from shortcut_core.training.classifier import Classifier

CANDIDATES = 5


@dataclass(frozen=True)
class Region:
    top: int
    left: int
    size: int
    dominance_share: float  # Of the mean dominance matrix.
    takeover: float  # How often the answer follows the region into an image of another class.


def region_size(shape: tuple[int, ...]) -> int:
    """About half a percent of the image."""
    return min(*shape[:2], max(2, round(min(shape[:2]) / 14)))


def strongest_windows(mean_map: np.ndarray, size: int, count: int) -> list[tuple[int, int, float]]:
    """(top, left, sum) of the heaviest squares that do not overlap, heaviest first."""
    sums = sliding_window_view(mean_map, (size, size)).sum((2, 3))
    windows: list[tuple[int, int, float]] = []
    while len(windows) < count and sums.max() >= 0:
        top, left = map(int, np.unravel_index(sums.argmax(), sums.shape))
        windows.append((top, left, float(sums[top, left])))
        sums[max(0, top - size + 1) : top + size, max(0, left - size + 1) : left + size] = -1
    return windows


def rank_regions(classifier: Classifier, split: Split, mean_map: np.ndarray) -> list[Region]:
    """Tests the most dominant regions by transplanting them. The most decisive comes first."""
    answers = classifier.logits(split.images).argmax(1)
    shuffled = generator("donors").permutation(len(split))
    hosts = np.flatnonzero(answers != answers[shuffled])
    donors, size = shuffled[hosts], region_size(mean_map.shape)

    def takeover(top: int, left: int) -> float:
        def transplanted(asked: np.ndarray) -> np.ndarray:
            images, window = (
                split.images[hosts[asked]],
                np.s_[:, top : top + size, left : left + size],
            )
            images[window] = split.images[donors[asked]][window]
            return images

        rows = ComputedRows((len(hosts), *split.images.shape[1:]), transplanted)
        return classifier.accuracy(rows, answers[donors]) if len(hosts) else 0.0

    regions = [
        Region(top, left, size, share, takeover(top, left))
        for top, left, share in strongest_windows(mean_map, size, CANDIDATES)
    ]
    return sorted(regions, key=lambda region: -region.takeover)
