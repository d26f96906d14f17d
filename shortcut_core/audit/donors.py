"""Chooses the images whose cue is given to others."""

import numpy as np

from shortcut_core.audit.detection import Detection


class Donors:
    """The audited images that have their own class's usual state of a detection's cue.

    Args:
      detection: From the data audit.
      limit: Takes only images before this position in the audit's pool, such as its training split.

    Attributes:
      usual: For each class, the positions of those images in the detection's split.
    """

    def __init__(self, detection: Detection, limit: float = np.inf) -> None:
        self._split, labels = detection.split, detection.split.labels
        flags = {rule.label: rule.flags for rule in detection.rules}
        allowed = detection.positions < limit
        self.usual: dict[int, np.ndarray] = {}
        for label in np.unique(labels[allowed]).tolist():
            members = (labels == label) & allowed
            usual = members & flags.get(label, ~detection.carriers)
            self.usual[label] = np.flatnonzero(usual if usual.any() else members)
        self._carrying = [label for label in flags if label in self.usual]

    def other_classes(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Another class for each label. One without the cue is paired with one that has it."""
        others = []
        for label in labels.tolist():
            options = list(self.usual) if label in self._carrying else self._carrying
            others.append(rng.choice([c for c in options if c != label] or list(self.usual)))
        return np.array(others, int)

    def draw(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The position of a donor of each of these classes."""
        return np.array([rng.choice(self.usual[label]) for label in labels.tolist()], int)
