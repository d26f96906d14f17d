"""Chooses the images between which a cue is swapped, and makes the control for each swap."""

from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.cues.background import ring

_SHIFTS = (0.005, 0.01, 0.02, 0.04, 0.07)  # Shares of the side.
_AS_LARGE = 0.8


@dataclass(frozen=True)
class Pairs:
    """Positions in a detection's images. Every array has one row a swap."""

    hosts: np.ndarray
    donors: np.ndarray  # Of another class, and unlike the host in the cue.
    twins: np.ndarray  # Of the host's class, and like it in the cue.
    labels: np.ndarray  # The class whose cue is added or removed.
    adds: np.ndarray

    def __len__(self) -> int:
        return len(self.hosts)


def _drawn(options: np.ndarray, avoided: int, rng: np.random.Generator) -> int:
    positions = np.flatnonzero(options)
    others = positions[positions != avoided]
    return int(rng.choice(others if len(others) else positions))


def choose_pairs(detection: Detection, count: int, rng: np.random.Generator) -> Pairs:
    """Up to `count` swaps, no two on one host, with hosts from each class in turn.

    A cue that was found is added to images that lack it and removed from those that have it.
    For any other, each image takes the cue of an image of another class.
    """
    labels = detection.split.labels
    is_found = detection.finding.status == "found"
    flags = {rule.label: rule.flags for rule in detection.rules}
    turn = np.empty(len(labels))
    for label in np.unique(labels):
        turn[labels == label] = rng.permutation(np.sum(labels == label))
    rows = []
    for host in np.lexsort((rng.random(len(labels)), turn)):
        same = labels == labels[host]
        if not is_found:
            donor = _drawn(~same, host, rng)
            rows.append((host, donor, _drawn(same, host, rng), labels[donor], True))
        else:
            removes = labels[host] in flags and flags[labels[host]][host]
            elsewhere = [label for label in flags if label != labels[host]]
            if removes and (not elsewhere or rng.random() < 0.5):
                label = int(labels[host])
                donors, twins = ~same & ~flags[label], same & flags[label]
            elif elsewhere and not flags[label := int(rng.choice(elsewhere))][host]:
                donors, twins = (labels == label) & flags[label], same & ~flags[label]
            else:
                continue
            adds = label != labels[host]
            rows.append((host, _drawn(donors, host, rng), _drawn(twins, host, rng), label, adds))
        if len(rows) == count:
            break
    hosts, donors, twins, moved, added = np.array(rows, int).reshape(-1, 5).T
    return Pairs(hosts, donors, twins, moved, added.astype(bool))


def change(before: np.ndarray, after: np.ndarray) -> float:
    """The root mean square difference of two uint8 images."""
    return float(np.sqrt(np.mean(np.square(after.astype(np.float32) - before))))


def as_large(
    host: np.ndarray, control: np.ndarray, size: float, spared: np.ndarray | None
) -> np.ndarray:
    """Shifts the middle of `control`, by up to 7%, until it differs from `host` by about `size`.

    A shift changes many pixels and no cue. The edge, and the mask `spared`, stay where they are.
    """
    fixed = ring(*host.shape[:2]) if spared is None else ring(*host.shape[:2]) | spared
    shifted = control
    for pixels in sorted({max(1, round(share * min(host.shape[:2]))) for share in _SHIFTS}):
        if change(host, shifted) >= _AS_LARGE * size:
            break
        shifted = np.where(fixed[..., None], control, np.roll(control, (pixels, pixels), (0, 1)))
    return shifted
