"""How a classifier does on labelled images, overall and in each class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn import metrics

from shortcut_core.evaluation.calibration import calibration_error
from shortcut_core.evaluation.intervals import clustered_interval


@dataclass(frozen=True)
class Scores:
    """A classifier's figures on some labelled images. The fields are keys of results.json."""

    accuracy: float
    accuracy_interval: Sequence[float]  # 95%, counting independent sources and not images.
    balanced_accuracy: float  # The mean recall of the classes that have images.
    worst_class_accuracy: float
    calibration_error: float
    class_recall: Mapping[str, float | None]  # None for a class with no image.
    class_specificity: Mapping[str, float | None]  # The true negative rate of each class.
    class_auc: Mapping[str, float | None]  # Each class against all the others.
    confusion: Sequence[Sequence[int]]  # Rows are labels, and columns are answers.


def _specificity(answers: np.ndarray, labels: np.ndarray, label: int) -> float | None:
    others = answers[labels != label]
    return float(np.mean(others != label)) if len(others) else None


def _auc(probabilities: np.ndarray, own: np.ndarray) -> float | None:
    is_defined = 0 < own.sum() < len(own) and np.isfinite(probabilities).all()
    return float(metrics.roc_auc_score(own, probabilities)) if is_defined else None


def score(
    probabilities: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    sources: np.ndarray | None = None,
    answers: np.ndarray | None = None,
) -> Scores:
    """Scores probabilities [N, classes] against labels [N].

    `sources` is `Split.sources`. Without it, each image counts as independent of the others.
    `answers` [N] are the classes that the model gives, if those are not always the likeliest.
    """
    answers = probabilities.argmax(1) if answers is None else answers
    right, every = answers == labels, np.arange(len(classes))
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
        class_specificity={
            name: _specificity(answers, labels, label) for label, name in enumerate(classes)
        },
        class_auc={
            name: _auc(probabilities[:, label], labels == label)
            for label, name in enumerate(classes)
        },
        confusion=metrics.confusion_matrix(labels, answers, labels=every).tolist(),
    )


def mistakes(probabilities: np.ndarray, labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """The positions of the wrong `answers`, starting with the lowest probability of the label."""
    wrong = np.flatnonzero(answers != labels)
    return wrong[np.argsort(probabilities[wrong, labels[wrong]], kind="stable")]
