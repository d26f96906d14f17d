"""Finds kinds of image (clusters) that are correlated with the classes, from features alone.

k-means finds the main clusters, but misplaces the images that matter most: those whose kind is rare
in their class. So k-means only says which classes share a kind. Every image then starts in its
class's kind, and moves to the kind that a linear model of the other images gives it, until no
image moves. The result counts only if k-means, which saw no label, largely agrees with it.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.utils.extmath import randomized_svd

from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.conditions.evidence import ImageEvidence, image_evidence
from shortcut_core.conditions.ridge import Ridge
from shortcut_core.config.thresholds import CLUSTERS_AGREE, RIDGE_PENALTY, WEAKEST_UNNAMED

MOST_KINDS = 12
_PENALTY = 3 * RIDGE_PENALTY  # A weaker one fits the labels, and misses conflicting images.
_COMPONENTS = 8
_ROUNDS = 8
_COMPARED_IMAGES = 1000
_CLEAR_DEPTH = 0.6


@dataclass(frozen=True)
class Kinds:
    """Clusters of the training images, with the linear model that assigns new images to them."""

    conditions: Conditions
    weights: np.ndarray  # [D, kinds]
    bias: np.ndarray  # [kinds]
    evidence: ImageEvidence

    def scores(self, features: np.ndarray) -> np.ndarray:
        """The scores of new images, [N, kinds], whose features are scaled as in training."""
        return features @ self.weights + self.bias

    @property
    def predicts_class(self) -> bool:
        """Whether the kind of an image predicts its class well."""
        return self.conditions.strength >= WEAKEST_UNNAMED

    @property
    def is_shortcut(self) -> bool:
        """Whether the kinds predict the class, and real images show that they are not the class."""
        return self.predicts_class and self.evidence.is_confirmed

    @property
    def looks_mislabelled(self) -> np.ndarray:
        """A mask of the images that are clearly of another class's kind, and unlike their class."""
        shows_class = self.evidence.is_convincing & (self.evidence.ranks >= 0.5)
        return self.predicts_class & (self.conditions.depths >= _CLEAR_DEPTH) & ~shows_class


class _Refiner:
    """Reassigns each image to the kind that a ridge classifier of the other images predicts."""

    def __init__(
        self, features: np.ndarray, labels: np.ndarray, classes: int, sources: np.ndarray
    ) -> None:
        self._features, self._labels, self._sources = features, labels, sources
        self._classes, self._ridge = classes, Ridge(features, _PENALTY, sources)

    def kinds(self, codes: np.ndarray) -> Kinds | None:
        """Iterates from the kinds `codes`. Returns None if fewer than two kinds remain."""
        for _ in range(_ROUNDS):
            present, previous = np.unique(codes, return_inverse=True)
            if len(present) < 2:
                return None
            targets = one_hot(previous, len(present))
            scores = self._ridge.held_out_scores(targets)
            centres = np.array([np.median(scores[members], 0) for members in targets.T > 0])
            # The nearest centre wins, so that a large kind has no advantage over a small one.
            bias = -np.square(centres).sum(1) / 2
            closeness = scores @ centres.T + bias
            codes = closeness.argmax(1)
            if np.array_equal(codes, previous):
                break
        conditions = Conditions.from_scores(closeness, self._labels, self._classes)
        if len(np.unique(conditions.usual[np.unique(self._labels)])) < 2:
            return None
        evidence = image_evidence(self._features, conditions, self._sources)
        return Kinds(conditions, self._ridge.weights(targets) @ centres.T, bias, evidence)


def _agreement(clusters: np.ndarray, codes: np.ndarray) -> float:
    """The mean share of a kind that lies in the clusters in which it is the commonest kind."""
    shares = Conditions.known(clusters, codes, codes.max() + 1).shares
    return float(shares.max(0).sum() / len(np.unique(codes)))


def kinds_from_classes(
    features: np.ndarray, labels: np.ndarray, classes: int, sources: np.ndarray
) -> Kinds | None:
    """Starts from one kind for each class, and skips the check by k-means.

    This is for when the user says that there is a shortcut.
    """
    return _Refiner(features, labels, classes, sources).kinds(labels)


def find_kinds(
    features: np.ndarray, labels: np.ndarray, classes: int, sources: np.ndarray, seed: int = 0
) -> Kinds | None:
    """The kinds, or None if the main clusters of the images do not go with the classes.

    There are at most as many kinds as classes: clusters that go with the same class are one kind.
    Several numbers of clusters are tried. A result that is a shortcut is preferred, and then the
    one with the best silhouette.

    Args:
      features: [N, D], standardised.
      labels: [N], from 0.
      classes: The number of classes.
      sources: [N], equal for images that are not independent.
      seed: For k-means.
    """
    compared = slice(None, None, 1 + len(labels) // _COMPARED_IMAGES)
    most = min(classes + 1, MOST_KINDS, len(np.unique(features[compared], axis=0)) - 1)
    if most < 2:
        return None
    left, sizes, _ = randomized_svd(features, max(_COMPONENTS, most), random_state=seed)
    components, refiner = left * sizes, _Refiner(features, labels, classes, sources)
    found = []
    for count in range(2, most + 1):
        clusters = KMeans(count, n_init=3, random_state=seed).fit_predict(components)
        kinds = refiner.kinds(Conditions.known(clusters, labels, classes).usual[labels])
        if kinds and _agreement(clusters, kinds.conditions.codes) >= CLUSTERS_AGREE:
            found.append(kinds)

    def merit(kinds: Kinds) -> tuple[bool, float]:
        codes = kinds.conditions.codes[compared]
        return kinds.is_shortcut, silhouette_score(components[compared], codes)

    return max(found, key=merit, default=None)
