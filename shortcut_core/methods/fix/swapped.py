"""Images that were given another class's cue, for repairs to learn from and be judged on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.donors import Donors
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import ComputedRows, Rows
from shortcut_core.cues.cue import Swap
from shortcut_core.data.balancing import evenly
from shortcut_core.data.dataset import Split

_TRIED_IMAGES = 16


@dataclass(frozen=True)
class SwappedImages:
    """Edited copies of images, one for each swap. They are computed when they are read."""

    hosts: np.ndarray  # The positions of the original images.
    donor_labels: np.ndarray
    images: Rows


def swap_cue(
    split: Split, target: Detection, swap: Swap, donors: Donors, count: int, seed: int
) -> SwappedImages:
    """Gives `count` of a split's images, as many from each class, the cue of another class."""
    hosts, rng = evenly(split.labels, count, generator("hosts", seed)), generator("donors", seed)
    labels = donors.other_classes(split.labels[hosts], rng)
    givers = donors.draw(labels, rng)

    def swapped(asked: np.ndarray) -> np.ndarray:
        images, given = split.images[hosts[asked]], target.split.images[givers[asked]]
        return swap(images, given, generator("swap", seed, *asked[:1].tolist()))

    return SwappedImages(
        hosts, labels, ComputedRows((len(hosts), *split.images.shape[1:]), swapped)
    )


def share_moved(
    detection: Detection, scores: Callable[[np.ndarray], np.ndarray], seed: int
) -> float:
    """How far a cue's swap takes a few images towards their donors' class, from 0 to about 1.

    `scores` is the classifier that measures this. It returns a score for each class, [N, classes].
    """
    assert detection.swap is not None
    split = detection.split
    swapped = swap_cue(split, detection, detection.swap, Donors(detection), _TRIED_IMAGES, seed)
    rows, own = np.arange(len(swapped.hosts)), split.labels[swapped.hosts]
    before, after = (
        np.mean(answers[rows, own] - answers[rows, swapped.donor_labels])
        for answers in map(scores, (split.images[swapped.hosts], swapped.images[:]))
    )
    return float((before - after) / (2 * before)) if before > 0 else 0.0
