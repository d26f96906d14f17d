"""How a classifier does on labelled images, overall and in each class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn import metrics

from shortcut_core.evaluation.calibration import calibration_error
from shortcut_core.evaluation.intervals import clustered_interval


@dataclass(frozen=True)
class Scores:
    """The fields are keys of results.json."""

    accuracy: float
    accuracy_interval: Sequence[float]  # For the chance in which sources were scored.
    balanced_accuracy: float  # The mean recall of the classes that have images.
    worst_class_accuracy: float
    calibration_error: float
    class_recall: Mapping[str, float | None]  # None for a class with no image.
    confusion: Sequence[Sequence[int]]  # Rows are labels, and columns are answers.


def score(
    probabilities: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    sources: np.ndarray | None = None,
) -> Scores:
    """Scores probabilities [N, classes] against labels [N].

    `sources` is `Split.sources`. Without it, each image counts as independent of the others.
    """
    answers, every = probabilities.argmax(1), np.arange(len(classes))
    right = answers == labels
    recalls = metrics.recall_score(
        labels, answers, labels=every, average=None, zero_division=np.nan
    )
    return Scores(
        accuracy=float(right.mean()),
        accuracy_interval=clustered_interval(
            right, np.arange(len(labels)) if sources is None else sources
        ),
        balanced_accuracy=float(np.nanmean(recalls)),
        worst_class_accuracy=float(np.nanmin(recalls)),
        calibration_error=calibration_error(probabilities, labels),
        class_recall={
            name: None if np.isnan(recall) else float(recall)
            for name, recall in zip(classes, recalls, strict=True)
        },
        confusion=metrics.confusion_matrix(labels, answers, labels=every).tolist(),
    )
