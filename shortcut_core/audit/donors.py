"""Chooses donors: the images whose cue a swap copies into other images."""

import numpy as np

from shortcut_core.audit.detection import Detection


class Donors:
    """The audited images that are typical of their class in a detection's cue.

    Args:
      detection: From the data audit.
      limit: Only images before this position in the audit's pool are used. The length of the
        training split keeps validation images out.

    Attributes:
      usual: For each class, the positions of its typical images in the detection's split.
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
        """Draws another class for each label. A class without the cue gets one that has it."""
        others = []
        for label in labels.tolist():
            options = list(self.usual) if label in self._carrying else self._carrying
            others.append(rng.choice([c for c in options if c != label] or list(self.usual)))
        return np.array(others, int)

    def draw(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draws a donor of each of these classes, and returns their positions."""
        return np.array([rng.choice(self.usual[label]) for label in labels.tolist()], int)
