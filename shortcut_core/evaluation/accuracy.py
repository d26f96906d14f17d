"""How a classifier does on labelled images, overall and in each class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_core.evaluation.calibration import calibration_error
from shortcut_core.evaluation.intervals import wilson_interval


@dataclass(frozen=True)
class Scores:
    """The fields are keys of results.json."""

    accuracy: float
    accuracy_interval: Sequence[float]  # For the chance in which images were scored.
    balanced_accuracy: float  # The mean recall of the classes that have images.
    worst_class_accuracy: float
    calibration_error: float
    class_recall: Mapping[str, float | None]  # None for a class with no image.
    confusion: Sequence[Sequence[int]]  # Rows are labels, and columns are answers.


def score(probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> Scores:
    """Scores probabilities [N, classes] against labels [N]."""
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (labels, probabilities.argmax(1)), 1)
    right, counts = confusion.diagonal(), confusion.sum(1)
    recall = {
        name: float(right[index] / counts[index]) if counts[index] else None
        for index, name in enumerate(classes)
    }
    defined = [value for value in recall.values() if value is not None]
    return Scores(
        accuracy=float(right.sum() / len(labels)),
        accuracy_interval=wilson_interval(int(right.sum()), len(labels)),
        balanced_accuracy=float(np.mean(defined)),
        worst_class_accuracy=min(defined),
        calibration_error=calibration_error(probabilities, labels),
        class_recall=recall,
        confusion=confusion.tolist(),
    )
