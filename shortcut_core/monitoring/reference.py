"""Tests whether the mean of a statistic in a batch fits some mixture of the training classes.

A statistic is any number computed from one image. Its mean differs between classes, so it moves
when the classes' shares do. To cancel that, each image's value is reduced by an offset for its
predicted class. The offsets solve a linear system in the confusion matrix, so that the adjusted
value has the same mean in every true class, in spite of wrong predictions. Where predictions are
too poor for that, any mean between the lowest and the highest class's counts as unchanged.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from shortcut_core.conditions.conditions import one_hot
from shortcut_core.evaluation.intervals import effective_count

FEWEST_REFERENCE_IMAGES = 20
_OUTLIER_DEVIATIONS = 4.0
_OFFSET_PENALTY = 0.02
_PRIOR_IMAGES = 10  # A class's variance is shrunk towards the pooled one, as if by so many images.


@dataclass(frozen=True)
class Shifts:
    """How far a batch's means lie outside what the training classes explain. Each array is [T].

    Attributes:
      excess: In the statistics' own units. Negative below that range, and 0 inside it.
      deviation: The standard deviation of one training image's adjusted value.
      p_value: One-sided, in the direction of the excess.
    """

    excess: np.ndarray
    deviation: np.ndarray
    p_value: np.ndarray


@dataclass(frozen=True)
class Reference:
    """T statistics of the training images, summarised for each of the C classes.

    Attributes:
      limits: [2, T]. Values are clipped to these, so that a few outliers raise no alarm.
      offsets: [C, T], subtracted from the values of an image that is predicted to be of a class.
      means: [C, T], each class's mean after the adjustment.
      variances: [C, T], after the adjustment.
      counts: [C], how many independent images each class's figures rest on.
    """

    limits: np.ndarray
    offsets: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    counts: np.ndarray

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        predicted: np.ndarray | None,
        labels: np.ndarray,
        sources: np.ndarray,
        classes: int,
        resolution: np.ndarray | float = 0.0,
    ) -> "Reference":
        """Summarises images that neither `values` nor `predicted` were fitted to.

        Args:
          values: [N, T].
          predicted: [N], each image's predicted class. With None, nothing is adjusted.
          labels: [N], its true class.
          sources: [N], equal for images that are not independent.
          classes: How many there are. Some may have no image.
          resolution: The least standard deviation that each statistic is taken to have.
        """
        values, members = values.astype(float), one_hot(labels, classes).astype(float)
        sizes = members.sum(0)[:, None]
        averaging = members.T / np.maximum(sizes, 1)
        margin = _OUTLIER_DEVIATIONS * np.maximum(values.std(0), resolution)
        limits = np.array([values.min(0) - margin, values.max(0) + margin])
        offsets, adjusted = np.zeros((classes, values.shape[1])), values
        if predicted is not None:
            confusion = averaging @ one_hot(predicted, classes)
            gram = confusion.T @ confusion + _OFFSET_PENALTY * np.eye(classes)
            offsets = np.linalg.solve(gram, confusion.T @ averaging @ (values - values.mean(0)))
            adjusted = values - offsets[predicted]
        means = averaging @ adjusted
        squares = members.T @ np.square(adjusted - means[labels])
        pooled = squares.sum(0) / max(1, len(labels) - np.count_nonzero(sizes))
        variances = (squares + _PRIOR_IMAGES * pooled) / (np.maximum(sizes - 1, 0) + _PRIOR_IMAGES)
        variances = np.maximum(variances, np.square(resolution) + 1e-12)
        counts = [effective_count(sources[own > 0]) if own.any() else 0 for own in members.T]
        return cls(limits, offsets, means, variances, np.array(counts))

    @property
    def is_large_enough(self) -> bool:
        """Whether it rests on enough independent images to compare a batch with."""
        return bool(self.counts.sum() >= FEWEST_REFERENCE_IMAGES)

    def compare(
        self, values: np.ndarray, predicted: np.ndarray, count: int, between_batches: float
    ) -> Shifts:
        """Compares a batch with the training images.

        Args:
          values: [N, T].
          predicted: [N], each image's class, predicted as in `fit`.
          count: How many independent images the batch is worth.
          between_batches: The standard deviation of unchanged batches' means beyond their sampling
            error, in standard deviations of a single image.
        """
        adjusted = np.clip(values, *self.limits) - self.offsets[predicted]
        mean, known = adjusted.mean(0), self.means[self.counts > 0]
        excess = mean - np.clip(mean, known.min(0), known.max(0))
        shares = np.bincount(predicted, minlength=len(self.counts)) / len(predicted)
        trained = 1 / np.sum(np.square(shares) / np.maximum(self.counts, 1))
        variance = shares @ self.variances
        # As in a two-sample test. The variance of a rare event is poorly known from training alone.
        pooled = (trained * variance + count * adjusted.var(0)) / (trained + count)
        error = np.sqrt(
            np.maximum(variance, pooled) * (1 / count + 1 / trained) + variance * between_batches**2
        )
        p_value = stats.t.sf(np.abs(excess) / error, max(1, trained + count - 2))
        return Shifts(excess, np.sqrt(variance), p_value)
