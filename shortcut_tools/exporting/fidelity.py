"""Measures how much accuracy an exported file loses against its source, in each group of images.

Counting right answers cannot resolve one point in a group of 30 images: an image that lies on the
decision boundary moves the count by 3 points if it falls the other way, and a file that shifts
every answer may happen to flip none. So each image counts by how far it is on the right side of
the boundary. That is the kernel estimate of the share of positive margins, and it approaches the
plain count as the group grows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit, logsumexp, ndtr

from shortcut_core.config.settings import MIN_GROUP_SIZE
from shortcut_core.models.threshold import Threshold, decide

MOST_LOSS = 0.01
ALL_IMAGES = "all images"
_LEAST_PROBABILITY = 1e-30
_LEAST_SPREAD = 1e-3  # In log-odds. It is far above float32's rounding errors.


@dataclass(frozen=True)
class GroupScore:
    """The accuracy of a model and of its exported file, on one group of held-out images.

    Attributes:
      group: A class, a class under a condition, or "all images".
      images: How many images it has.
      source_accuracy: The share that the model gets right.
      file_accuracy: The share that the file gets right.
      changed: How many images the two give different classes.
      loss: The estimated accuracy that the file loses on images like these. A gain is negative.
      counted: Whether the group has enough images for its loss to refuse a file.
    """

    group: str
    images: int
    source_accuracy: float
    file_accuracy: float
    changed: int
    loss: float
    counted: bool

    @property
    def fails(self) -> bool:
        """Whether the file loses over a point here. A loss of NaN fails too."""
        return self.counted and not self.loss <= MOST_LOSS


def compare(
    source: np.ndarray,
    exported: tuple[np.ndarray, np.ndarray],
    labels: np.ndarray,
    classes: Sequence[str],
    threshold: Threshold | None,
    groups: Mapping[str, np.ndarray],
) -> list[GroupScore]:
    """A score for all the images, and then for each of the groups.

    Args:
      source: The model's probabilities, [N, classes].
      exported: The file's two outputs: its probabilities, and the classes that it decided.
      labels: The true classes, [N].
      classes: Their names.
      threshold: The model's decision threshold, if it has one.
      groups: The positions of each group's images, by the group's name.
    """
    probabilities, decided = exported
    expected = decide(source, classes, threshold)
    before = margins(source, labels, classes, threshold)
    # The sign comes from the file's own decision, so that both of its outputs are checked.
    after = np.abs(margins(probabilities, labels, classes, threshold))
    after *= np.where(decided == labels, 1, -1)
    spread = max(_spread(before, labels), _LEAST_SPREAD)

    def score(name: str, members: np.ndarray, counted: bool) -> GroupScore:
        # The n^(-1/3) rate is the one that suits a kernel estimate of a distribution function.
        bandwidth = spread * len(members) ** (-1 / 3)
        loss = np.mean(ndtr(before[members] / bandwidth) - ndtr(after[members] / bandwidth))
        return GroupScore(
            name,
            len(members),
            float(np.mean(expected[members] == labels[members])),
            float(np.mean(decided[members] == labels[members])),
            int(np.sum(decided[members] != expected[members])),
            float(loss),
            counted,
        )

    scores = [score(name, own, len(own) >= MIN_GROUP_SIZE) for name, own in groups.items()]
    return [score(ALL_IMAGES, np.arange(len(labels)), True), *scores]


def margins(
    probabilities: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    threshold: Threshold | None,
) -> np.ndarray:
    """Each image's distance from a change of decision, in log-odds. Positive if it is right."""
    logs = np.log(np.maximum(probabilities.astype(np.float64), _LEAST_PROBABILITY))
    outputs = np.arange(len(classes))
    is_true = outputs == labels[:, None]
    if threshold is None:
        return logs[is_true] - np.where(is_true, -np.inf, logs).max(1)
    label = list(classes).index(threshold.label)
    needed = logit(np.clip(threshold.value, _LEAST_PROBABILITY, 1 - np.finfo(np.float32).eps))
    above = logs[:, label] - logsumexp(np.delete(logs, label, 1), 1) - needed
    lead = logs[is_true] - np.where(is_true | (outputs == label), -np.inf, logs).max(1)
    return np.where(labels == label, above, np.minimum(-above, lead))


def _spread(values: np.ndarray, labels: np.ndarray) -> float:
    """The standard deviation within classes. If no class has two images, that over all images."""
    _, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if counts.max() < 2:
        return float(values.std())
    deviations = values - (np.bincount(index, values) / counts)[index]
    return float(np.sqrt(np.sum(deviations**2) / (len(values) - len(counts))))
