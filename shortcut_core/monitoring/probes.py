"""Linear probes that recognise an image's class and condition in a model's own features."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import Ridge

from shortcut_core.conditions.conditions import one_hot
from shortcut_core.models.familiarity import Familiar

_PENALTY = 0.005  # Times the total variance of the features.
_SHARPNESS = 3.0  # Times log2 of the classes, it turns a ridge's scores into logits.
_LEAST_GROUP = 3  # A smaller group is weighted as if it had so many images.


@dataclass(frozen=True)
class Probed:
    """What the probes make of N images. Each array has a row for each image.

    Attributes:
      predicted: The class, by whatever predicts it in training, shortcuts included.
      balanced: Each class's probability, by a probe that weighted all groups equally.
      conditions: The condition.
      distances: The logarithm of the distance from the training images' features.
    """

    predicted: np.ndarray
    balanced: np.ndarray
    conditions: np.ndarray
    distances: np.ndarray


@dataclass(frozen=True)
class Probes:
    """Weights on the principal components, [k + 1, outputs], whose last row is the bias.

    Each gives the field of `Probed` that has its name.
    """

    predicted: np.ndarray
    balanced: np.ndarray
    conditions: np.ndarray

    @classmethod
    def fit(
        cls, components: np.ndarray, labels: np.ndarray, codes: np.ndarray, shape: tuple[int, int]
    ) -> "Probes":
        """`codes` are the images' conditions, and `shape` is (classes, conditions)."""
        classes, conditions = shape
        groups = labels * conditions + codes
        by_class, by_group = (
            1 / np.maximum(np.bincount(keys), _LEAST_GROUP)[keys] for keys in (labels, groups)
        )
        return cls(
            _ridge(components, one_hot(labels, classes), by_class),
            _ridge(components, one_hot(labels, classes), by_group),
            _ridge(components, one_hot(codes, conditions), by_group),
        )

    def apply(self, familiar: Familiar, features: np.ndarray) -> Probed:
        """For `features` [N, D]. `familiar` gave the components that the probes were fitted to."""
        components = familiar.components(features)
        predicted, balanced, conditions = (
            components @ weights[:-1] + weights[-1]
            for weights in (self.predicted, self.balanced, self.conditions)
        )
        return Probed(
            predicted.argmax(1),
            softmax(_SHARPNESS * np.log2(balanced.shape[1]) * balanced, 1),
            conditions.argmax(1),
            np.log1p(familiar.distances(features)),
        )


def _ridge(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    penalty = _PENALTY * inputs.var(0).sum() + 1e-12
    fitted = Ridge(penalty).fit(inputs.astype(float), targets, weights / weights.sum())
    slopes = fitted.coef_.reshape(targets.shape[1], -1).T
    return np.vstack([slopes, fitted.intercept_]).astype(np.float32)
