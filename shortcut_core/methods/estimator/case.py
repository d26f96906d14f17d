"""FeatureCase: the training problem that a repair of a last layer is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils.extmath import randomized_svd

from shortcut_core.conditions.conditions import Conditions
from shortcut_core.methods.estimator.plain import best_ridge
from shortcut_core.methods.head import Head, fit_head

if TYPE_CHECKING:
    from shortcut_core.methods.fitted import Fitted

_MOST_FEATURES = 768


def reducer_of(features: np.ndarray, swapped: Sequence[np.ndarray], seed: int) -> Head:
    """The linear map that centres features and gives them a mean variance of 1.

    Over _MOST_FEATURES features are also reduced to that many principal components. All features
    share one scale, since a scale for each would magnify the features that are seldom active.
    """
    mean, width = features.mean(0), features.shape[1]
    if width <= _MOST_FEATURES:
        axes = np.eye(width, dtype=features.dtype)
    else:
        rows = np.vstack([features[:: 1 + len(features) // 2000], *swapped])
        axes = randomized_svd(rows - mean, _MOST_FEATURES, n_iter=2, random_state=seed)[2].T
    weights = axes / np.sqrt(features.var(0).sum() / axes.shape[1] + 1e-12)
    return Head(weights, -mean @ weights)


@dataclass(frozen=True)
class SwappedFeatures:
    """The features of training images that were given another class's cue. One row a swap."""

    hosts: np.ndarray  # The positions of the original images.
    donor_labels: np.ndarray
    features: np.ndarray

    def take(self, chosen: np.ndarray) -> "SwappedFeatures":
        """The swaps that `chosen` selects."""
        return SwappedFeatures(self.hosts[chosen], self.donor_labels[chosen], self.features[chosen])


@dataclass(frozen=True)
class Unlabeled:
    """Images from where the model will be used: their features, and their conditions as numbers."""

    features: np.ndarray
    codes: np.ndarray


class FeatureCase:
    """A training problem: images as features, each with a class and a condition.

    Attributes:
      features: [N, D], centred, with a mean variance of 1.
      conditions: The images' conditions and labels.
      sources: [N], equal for images that are not independent, such as one patient's.
      swaps: Edited images that are known to keep their class.
      name_directions: The zero-shot classifier of the class names, [classes, D]. None unless the
        encoder also encodes text, and the names describe the images.
      unlabeled: Images with a condition and no label, if the user has given any.
      seed: For the folds.
      trains_whole: Whether a repair may retrain the whole network. False for features alone.
      in_baseline: A mask of the images that the baseline learned from. It did not learn from the
        examples that the user gave for the repair.
    """

    trains_whole = False

    def __init__(
        self,
        features: np.ndarray,
        conditions: Conditions,
        sources: np.ndarray,
        swaps: Sequence[SwappedFeatures] = (),
        name_directions: np.ndarray | None = None,
        unlabeled: Unlabeled | None = None,
        seed: int = 0,
    ) -> None:
        self.features, self.conditions, self.sources = features, conditions, sources
        self.swaps, self.name_directions = swaps, name_directions
        self.unlabeled, self.seed = unlabeled, seed
        self.in_baseline = np.ones(len(features), bool)

    @property
    def labels(self) -> np.ndarray:
        """Each image's class, as a number from 0."""
        return self.conditions.labels

    @property
    def classes(self) -> int:
        """The number of classes."""
        return len(self.conditions.sizes)

    @property
    def weights(self) -> np.ndarray:
        """A weight for each image, under which all groups count equally."""
        return self.conditions.weights

    @property
    def can_swap(self) -> bool:
        """Whether there are edited images to learn from."""
        return bool(self.swaps)

    @cached_property
    def plain_ridge(self) -> float:
        """The cross-validated L2 penalty of a plain logistic head."""
        return best_ridge(self.features, self.labels, self.sources, self.classes, self.seed)

    def plain_head(self, known: np.ndarray) -> Head:
        """The baseline's last layer, refitted to those of its images that are in the mask `known`.

        A large training set is sampled in favour of conflicting images, and weights undo that.
        """
        rows = known & self.in_baseline
        weights = self.conditions.take(known).frequencies[rows[known]]
        return fit_head(
            self.features[rows], self.labels[rows], weights, self.plain_ridge, self.classes
        )

    def logits(self, model: "Head | Fitted", rows: np.ndarray) -> list[np.ndarray]:
        """A model's logits for the images in the mask `rows`, and then for each kind of edit."""
        assert isinstance(model, Head)
        edited = [swap.features[rows[swap.hosts]] for swap in self.swaps]
        return [model.logits(features) for features in (self.features[rows], *edited)]
