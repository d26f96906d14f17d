"""Predictor: the interface for scoring, auditing and predicting with any kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from shortcut_core.base.rows import Rows


class Predictor(ABC):
    """Class names, an image shape, and logits for uint8 images [N, H, W, C] of that shape.

    A new kind of model needs to implement only `logits`. `features` is optional.
    """

    def __init__(self, classes: Sequence[str], image_shape: Sequence[int]) -> None:
        self.classes, self.image_shape = tuple(classes), tuple(image_shape)

    @abstractmethod
    def logits(self, images: Rows) -> np.ndarray:
        """Returns logits [N, classes]. An ensemble's come from its mean probability."""

    def features(self, images: Rows) -> np.ndarray | None:
        """Returns the input of the model's head, [N, D], or None if that is not available."""
        return None

    def features_and_logits(self, images: Rows) -> tuple[np.ndarray | None, np.ndarray]:
        """Returns `features` and `logits`, from one pass of the model where that is possible."""
        return self.features(images), self.logits(images)

    def probabilities(self, images: Rows) -> np.ndarray:
        """Returns class probabilities [N, classes]."""
        return softmax(self.logits(images), 1)

    def accuracy(self, images: Rows, labels: np.ndarray) -> float:
        """Returns the share of images whose likeliest class is their label."""
        return float(np.mean(self.logits(images).argmax(1) == labels))
