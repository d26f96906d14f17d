"""The decision threshold that --recall sets, which `predict`, `evaluate` and the exports apply."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shortcut_core.base import files
from shortcut_core.base.errors import UserError

FILE = "threshold.json"


@dataclass(frozen=True)
class Threshold:
    """An image gets the class `label` if that class's probability is at least `value`.

    Any other image gets the likeliest of the other classes.
    """

    label: str
    value: float

    def save(self, folder: Path) -> None:
        """Writes it into an exported model's folder."""
        with files.atomic_write(folder / FILE) as scratch:
            files.write_json(scratch, dataclasses.asdict(self))

    @classmethod
    def load(cls, path: Path | None) -> "Threshold | None":
        """None if there is no such file, as a model then gives its likeliest class."""
        if path is None or not path.is_file():
            return None
        try:
            stored = files.read_json(path)
            return cls(str(stored["label"]), float(stored["value"]))
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{path} is damaged. Copy it again from the run folder.") from None


def decide(
    probabilities: np.ndarray, classes: Sequence[str], threshold: Threshold | None
) -> np.ndarray:
    """The class that each image is given, [N], from its `probabilities` [N, classes]."""
    if threshold is None:
        return probabilities.argmax(1)
    label = list(classes).index(threshold.label)
    others = np.where(np.arange(len(classes)) == label, -np.inf, probabilities).argmax(1)
    return np.where(probabilities[:, label] >= threshold.value, label, others)
