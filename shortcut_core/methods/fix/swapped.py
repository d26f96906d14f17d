"""Images that were given another class's cue, for repairs to learn from and be judged on."""

from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.donors import Donors
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import ComputedRows, Rows
from shortcut_core.cues.cue import Swap
from shortcut_core.data.balancing import evenly
from shortcut_core.data.dataset import Split


@dataclass(frozen=True)
class SwappedImages:
    """One row a swap. The images are made when they are read."""

    hosts: np.ndarray  # The positions of the images that were changed.
    donor_labels: np.ndarray
    images: Rows


@dataclass(frozen=True)
class SwappedFeatures:
    """The features of SwappedImages."""

    hosts: np.ndarray
    donor_labels: np.ndarray
    features: np.ndarray

    def take(self, chosen: np.ndarray) -> "SwappedFeatures":
        """Some of the swaps."""
        return SwappedFeatures(self.hosts[chosen], self.donor_labels[chosen], self.features[chosen])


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
