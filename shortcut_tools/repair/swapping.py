"""Gives images the cue of a training image of another class, or for a control, of their own."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from shortcut_core.audit.detection import Detection
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import ComputedRows, Rows
from shortcut_core.cues.cue import Swap
from shortcut_core.cues.swaps import pairwise
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.reading import to_pillow

_MEDIAN_SIDE = 112
_MEDIAN_WINDOW = 5


def _with_fine_marks(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Adds what a median filter takes out of the donor: lines, specks and lettering."""
    whole = to_pillow(donor)
    small = whole.copy()
    small.thumbnail((_MEDIAN_SIDE, _MEDIAN_SIDE), Image.Resampling.BOX)
    smooth = small.filter(ImageFilter.MedianFilter(_MEDIAN_WINDOW))
    smooth = smooth.resize(whole.size, Image.Resampling.BILINEAR)
    return image.astype(np.float32) + donor - np.asarray(smooth).reshape(donor.shape)


FINE_MARKS = pairwise(_with_fine_marks)
"""A Swap for marks that are never twice alike, such as hairs. The audit sees them as `quality`."""


@dataclass(frozen=True)
class Pairing:
    """Hosts with their donors' cue. The images are made when they are read."""

    images: Rows
    donor_labels: np.ndarray


class Donors:
    """The training images that have their own class's usual state of a detection's cue.

    Args:
      detection: From an audit whose images begin with the training split.
      train_count: The size of that split.
    """

    def __init__(self, detection: Detection, train_count: int) -> None:
        self._detection, labels = detection, detection.split.labels
        flags = {rule.label: rule.flags for rule in detection.rules}
        self._usual = {}
        for label in np.unique(labels[detection.positions < train_count]).tolist():
            members = (labels == label) & (detection.positions < train_count)
            usual = members & flags.get(label, ~detection.carriers)
            self._usual[label] = np.flatnonzero(usual if usual.any() else members)
        self._carrying = [label for label in flags if label in self._usual]

    def _other_class(self, label: int, rng: np.random.Generator) -> int:
        """A class without the cue is paired with one that has it, so that the swap changes it."""
        options = list(self._usual) if label in self._carrying else self._carrying
        return int(rng.choice([other for other in options if other != label] or list(self._usual)))

    def paired(
        self, hosts: Split, seed: int, own_class: bool = False, swap: Swap | None = None
    ) -> Pairing:
        """Each host with the cue of another class, or of its own. `swap` overrides the cue's."""
        detection, rng = self._detection, generator("donors", seed, int(own_class))
        move = swap or detection.swap
        assert move is not None
        labels = [
            label if own_class and label in self._usual else self._other_class(label, rng)
            for label in hosts.labels.tolist()
        ]
        donors = np.array([rng.choice(self._usual[label]) for label in labels], int)

        def swapped(asked: np.ndarray) -> np.ndarray:
            given = detection.split.images[donors[asked]]
            return move(hosts.images[asked], given, generator("swap", seed, *asked[:1].tolist()))

        return Pairing(ComputedRows(hosts.images.shape, swapped), np.array(labels, int))
