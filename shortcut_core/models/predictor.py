"""Predictor: the one way to score, audit and predict with any kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from shortcut_core.base.rows import Rows


class Predictor(ABC):
    """Class names, an image shape, and logits for uint8 images [N, H, W, C] of that shape.

    A new kind of model needs only `logits`. Features are optional.
    """

    def __init__(self, classes: Sequence[str], image_shape: Sequence[int]) -> None:
        self.classes, self.image_shape = tuple(classes), tuple(image_shape)

    @abstractmethod
    def logits(self, images: Rows) -> np.ndarray:
        """[N, classes]. An ensemble's are those of its mean probability."""

    def features(self, images: Rows) -> np.ndarray | None:
        """What the model's head sees, [N, D], or None if the model does not show that."""
        return None

    def probabilities(self, images: Rows) -> np.ndarray:
        """[N, classes]"""
        return softmax(self.logits(images), 1)

    def accuracy(self, images: Rows, labels: np.ndarray) -> float:
        """The share of images whose likeliest class is their label."""
        return float(np.mean(self.logits(images).argmax(1) == labels))
