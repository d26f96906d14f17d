"""Looks for a small, fixed region of the image that decides a model's answer.

Gradients say where a model is sensitive, and every model is sensitive somewhere. A shortcut is
more: copied into an image of another class, it pulls the answer towards its own class.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import ComputedRows
from shortcut_core.data.dataset import Split
from shortcut_core.models.keras_predictor import KerasPredictor

CANDIDATES = 5


@dataclass(frozen=True)
class Region:
    """A square at a fixed place, and how much it decides."""

    top: int
    left: int
    size: int
    dominance_share: float  # Of the mean dominance matrix.
    pull: float  # How far it moves the log-odds, as a share of what its whole image would.
    takeover: float  # How often the answer follows the region into an image of another class.


def region_size(shape: tuple[int, ...]) -> int:
    """About half a percent of the image."""
    return min(*shape[:2], max(2, round(min(shape[:2]) / 14)))


def strongest_windows(mean_map: np.ndarray, size: int, count: int) -> list[tuple[int, int]]:
    """(top, left) of the heaviest squares that do not overlap, heaviest first."""
    sums = sliding_window_view(mean_map, (size, size)).sum((2, 3))
    windows: list[tuple[int, int]] = []
    while len(windows) < count and sums.max() >= 0:
        top, left = map(int, np.unravel_index(sums.argmax(), sums.shape))
        windows.append((top, left))
        sums[max(0, top - size + 1) : top + size, max(0, left - size + 1) : left + size] = -1
    return windows


def rank_regions(classifier: KerasPredictor, split: Split, mean_map: np.ndarray) -> list[Region]:
    """Tests the most dominant regions by transplanting them. The most decisive comes first."""
    logits = classifier.logits(split.images)
    answers, shuffled = logits.argmax(1), generator("donors").permutation(len(split))
    hosts = np.flatnonzero(answers != answers[shuffled])
    donors, size = shuffled[hosts], region_size(mean_map.shape)

    def log_odds(values: np.ndarray) -> float:
        """Of the donor's answer against the host's, as a mean over the pairs."""
        pairs = np.arange(len(hosts))
        return float(np.mean(values[pairs, answers[donors]] - values[pairs, answers[hosts]]))

    def tested(top: int, left: int) -> Region:
        window = np.s_[:, top : top + size, left : left + size]
        share = float(mean_map[window[1:]].sum())
        if not len(hosts):
            return Region(top, left, size, share, 0.0, 0.0)

        def transplanted(asked: np.ndarray) -> np.ndarray:
            images = split.images[hosts[asked]]
            images[window] = split.images[donors[asked]][window]
            return images

        moved = classifier.logits(ComputedRows((len(hosts), *split.images.shape[1:]), transplanted))
        start = log_odds(logits[hosts])
        pull = (log_odds(moved) - start) / (log_odds(logits[donors]) - start)
        return Region(
            top, left, size, share, pull, float(np.mean(moved.argmax(1) == answers[donors]))
        )

    def strongest_near(top: int, left: int) -> Region:
        """Gradients blur across a network's strides, so the window may be a pixel off."""
        rows, columns = (
            range(max(0, place - 1), min(place + 1, side - size) + 1)
            for place, side in zip((top, left), mean_map.shape, strict=True)
        )
        return max(
            (tested(row, column) for row in rows for column in columns), key=lambda r: r.pull
        )

    regions = {
        strongest_near(top, left) for top, left in strongest_windows(mean_map, size, CANDIDATES)
    }
    return sorted(regions, key=lambda region: (-region.pull, region.top, region.left))
