"""Measures on held-out images how far a model's answers follow a cue."""

from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.model import SMALLEST_STRENGTH, UNDECIDED_ABOVE
from shortcut_core.audit.sampling import sample_by_class
from shortcut_core.audit.statistics import Contrast, as_strength
from shortcut_core.base.randomness import generator
from shortcut_core.cues.finding import Status
from shortcut_core.data.dataset import Split
from shortcut_core.models.predictor import Predictor
from shortcut_tools.repair.swapping import Donors


@dataclass(frozen=True)
class Reliance:
    """The fields are keys of results.json.

    Attributes:
      status: "found" if the model follows the cue, "clear", or "not_checked" for too few images.
      strength: The first accuracy below less the second, or 0.
      interval: Its 95% interval.
      with_own_cue: The accuracy when each image has the cue of another image of its class.
      with_other_cue: The accuracy when it has that of another class.
      images: How many were changed.
    """

    status: Status
    strength: float
    interval: tuple[float, float]
    with_own_cue: float
    with_other_cue: float
    images: int


def judged(right_with_own: np.ndarray, right_with_other: np.ndarray) -> Reliance:
    """From whether each image was answered right under the two swaps."""
    count = len(right_with_own)
    lost, won = (
        np.sum(right_with_own & ~right_with_other),
        np.sum(right_with_other & ~right_with_own),
    )
    contrast = Contrast(int(lost), count, int(won), count)
    low, high = contrast.interval
    status: Status = "clear" if high < UNDECIDED_ABOVE else "not_checked"
    return Reliance(
        "found" if low >= SMALLEST_STRENGTH else status,
        as_strength(contrast.difference),
        (as_strength(low), as_strength(high)),
        float(right_with_own.mean()),
        float(right_with_other.mean()),
        count,
    )


class SwapTrial:
    """Held-out images, each once with another class's cue and once with its own class's.

    The second is the control: as large a change, after which the cue still tells the truth. It
    needs no knowledge of which held-out images have the cue.
    """

    def __init__(
        self, detection: Detection, train_count: int, held_out: Split, count: int, seed: int
    ) -> None:
        copies = np.unique(held_out.digests, return_inverse=True)[1]
        rng = generator("held-out hosts", seed)
        chosen = rng.permutation(sample_by_class(held_out.labels, copies, count, seed))[:count]
        self.hosts, donors = held_out.take(chosen), Donors(detection, train_count)
        self.with_other = donors.paired(self.hosts, seed).images[:]
        self.with_own = donors.paired(self.hosts, seed, own_class=True).images[:]

    def measure(self, predictor: Predictor) -> Reliance:
        """How far the model follows the cue."""
        own, other = (predictor.logits(x).argmax(1) for x in (self.with_own, self.with_other))
        return judged(own == self.hosts.labels, other == self.hosts.labels)
