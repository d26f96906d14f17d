"""The condition of every image, such as its hospital, and the groups that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_MOST_SEPARATE = 4  # With more conditions than this, `summarized` merges them into two.


@dataclass(frozen=True)
class Conditions:
    """Labelled images, each under one condition. A group is one class under one condition.

    An image is conflicting (bias-conflicting) if its condition is over twice as common in another
    class. Reports say that it goes against the shortcut.

    Attributes:
      scores: [N, conditions]. An image has the condition that scores highest.
      labels: [N], from 0.
      sizes: The number of training images in each group, [classes, conditions]. It says which
        groups are rare, even if these images are held out or are a sample.
    """

    scores: np.ndarray
    labels: np.ndarray
    sizes: np.ndarray

    @classmethod
    def from_scores(cls, scores: np.ndarray, labels: np.ndarray, classes: int) -> "Conditions":
        """The conditions of training images, whose own counts are the groups' sizes."""
        sizes = _count_groups(labels, scores.argmax(1), classes, scores.shape[1])
        return cls(scores, labels, sizes)

    @classmethod
    def known(cls, values: np.ndarray, labels: np.ndarray, classes: int) -> "Conditions":
        """From one value for each image. The conditions are the sorted distinct values."""
        distinct, codes = np.unique(values, return_inverse=True)
        return cls.from_scores(one_hot(codes, len(distinct)), labels, classes)

    @cached_property
    def codes(self) -> np.ndarray:
        """Each image's condition, as a number from 0."""
        return self.scores.argmax(1)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many of these images each group has, [classes, conditions]."""
        return _count_groups(self.labels, self.codes, *self.sizes.shape)

    @property
    def groups(self) -> np.ndarray:
        """Each image's group, as a position in the flattened `counts`."""
        return self.labels * self.scores.shape[1] + self.codes

    @property
    def shares(self) -> np.ndarray:
        """The share of each class that has each condition in training, [classes, conditions]."""
        return self.sizes / np.maximum(self.sizes.sum(1, keepdims=True), 1)

    @property
    def usual(self) -> np.ndarray:
        """Each class's commonest condition."""
        return self.sizes.argmax(1)

    @property
    def is_rare(self) -> np.ndarray:
        """Whether each group's condition is over twice as common in another class."""
        return 2 * self.shares < self.shares.max(0)

    @property
    def is_conflicting(self) -> np.ndarray:
        """Whether each image is in a rare group, and so goes against the shortcut."""
        return self.is_rare[self.labels, self.codes]

    def pooled(self, counts: np.ndarray) -> np.ndarray:
        """Replaces each of `counts` [classes, conditions] by its `summarized` group's total."""
        if self.sizes.shape[1] <= _MOST_SEPARATE:
            return counts
        rare, common = (np.sum(counts * side, 1)[:, None] for side in (self.is_rare, ~self.is_rare))
        return np.where(self.is_rare, rare, common)

    @property
    def weights(self) -> np.ndarray:
        """A weight for each image, with a mean of 1, under which `summarized` groups are equal."""
        weights = 1 / self.pooled(self.counts).ravel()[self.groups]
        return weights / weights.mean()

    def balanced(self, targets: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Scales any images' soft labels, [N, classes], so that `summarized` groups are equal."""
        counts = targets.T @ one_hot(codes, self.sizes.shape[1])
        return targets / np.maximum(self.pooled(counts), 1).T[codes]

    @property
    def frequencies(self) -> np.ndarray:
        """How many training images each of these stands for, if they are a sample."""
        return np.maximum(self.sizes, 1).ravel()[self.groups] / self.counts.ravel()[self.groups]

    @property
    def strength(self) -> float:
        """Youden's J of the condition for the class that it predicts best, from 0 to 1."""
        others = self.sizes.sum(0) - self.sizes
        other_shares = others / np.maximum(others.sum(1, keepdims=True), 1)
        return float(np.maximum(self.shares - other_shares, 0).sum(1).max())

    @property
    def depths(self) -> np.ndarray:
        """How clearly each conflicting image has its condition. Other images get 0.

        It is 0 on the border with the class's usual condition, and 1 for an image that is at least
        as clear as the median image of its condition.
        """
        depths, usual = np.zeros(len(self.labels)), self.usual[self.labels]
        pairs = np.column_stack([self.codes, usual])[self.is_conflicting]
        for code, other in np.unique(pairs, axis=0):
            leads, inside = self.scores[:, code] - self.scores[:, other], self.codes == code
            rows = inside & (usual == other) & self.is_conflicting
            depths[rows] = leads[rows] / (np.median(leads[inside]) + 1e-12)
        return np.minimum(depths, 1)

    def summarized(self) -> "Conditions":
        """Merges many conditions into two: common in the image's class, and rare in it.

        With many conditions most groups have one image or none, which is too few to score a model.
        """
        if self.sizes.shape[1] <= _MOST_SEPARATE:
            return self
        sides = [np.sum(self.sizes * side, 1) for side in (~self.is_rare, self.is_rare)]
        return TwoSides(one_hot(self.is_conflicting, 2), self.labels, np.column_stack(sides))

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The sorted positions of `count` images, of which up to half are conflicting ones."""
        order = rng.permutation(len(self.labels))
        conflicting = order[self.is_conflicting[order]][: count // 2]
        first_of_class = order[np.unique(self.labels[order], return_index=True)[1]]
        first = np.union1d(conflicting, first_of_class)
        rest = order[~np.isin(order, first)][: max(0, count - len(first))]
        return np.union1d(first, rest)

    def take(self, rows: np.ndarray) -> "Conditions":
        """The conditions of some of the images."""
        return type(self)(self.scores[rows], self.labels[rows], self.sizes)

    def of_others(self, scores: np.ndarray, labels: np.ndarray) -> "Conditions":
        """The conditions of held-out images, which do not change which groups are rare."""
        return Conditions(scores, labels, self.sizes)

    @staticmethod
    def joined(parts: Sequence["Conditions"]) -> "Conditions":
        """Concatenates the parts. The first part says which groups are rare."""
        scores = np.vstack([part.scores for part in parts])
        return type(parts[0])(
            scores, np.concatenate([part.labels for part in parts]), parts[0].sizes
        )


class TwoSides(Conditions):
    """Images that go with the shortcut, which have the code 0, and images that go against it."""

    @property
    def is_rare(self) -> np.ndarray:
        return np.broadcast_to([False, True], self.sizes.shape)


def one_hot(codes: np.ndarray, count: int) -> np.ndarray:
    """The one-hot encoding of `codes`, [N, count], in float32."""
    return (codes[:, None] == np.arange(count)).astype(np.float32)


def _count_groups(labels: np.ndarray, codes: np.ndarray, classes: int, width: int) -> np.ndarray:
    return np.bincount(labels * width + codes, minlength=classes * width).reshape(classes, width)
