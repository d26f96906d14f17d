"""Embeds the class names with a vision-language encoder, for zero-shot classification."""

from collections.abc import Sequence

import numpy as np

from shortcut_core.base.rows import Rows
from shortcut_core.config.thresholds import NAMES_DESCRIBE
from shortcut_core.encoders.phrasebook import Language

_CAPTIONS = ("a photo of {}", "a photo of a {}", "{}", "a picture of the {}", "a drawing of a {}")
_MEANINGLESS_NAMES = ("a", "b", "0", "1", "first", "second", "class a", "example")
_ROUNDING = 1e-3  # So that a class named like one of _MEANINGLESS_NAMES cannot outscore that name.
_MOST_CAPTIONS = 500  # Encoding a caption takes about 0.1 s, the first time.


def name_vectors(encoder: Language, names: Sequence[str]) -> np.ndarray:
    """Returns a unit vector for each name, [classes, D]: the mean over several captions."""
    captions = _CAPTIONS[: max(1, _MOST_CAPTIONS // len(names))]
    vectors = encoder.texts([caption.format(name) for name in names for caption in captions])
    means = vectors.reshape(len(names), len(captions), -1).mean(1)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


class ClassNames:
    """A zero-shot classifier made of the class names.

    Attributes:
      vectors: A unit vector for each class, [classes, D].
    """

    def __init__(self, encoder: Language, names: Sequence[str]) -> None:
        self._encoder, self.vectors = encoder, name_vectors(encoder, names)

    def scores(self, images: Rows) -> np.ndarray:
        """Returns each image's cosine with each name, [N, classes]."""
        return self._encoder.pooled(images) @ self.vectors.T

    def describe_the_images(self, images: Rows, labels: np.ndarray) -> bool:
        """Returns whether the names describe the images well enough to be trusted.

        The images must match their names better than meaningless names such as "a" or "0", and
        balanced accuracy must be at least halfway from chance to 100%. Accuracy alone is not
        enough, since any two names may separate two styles by chance.
        """
        features, counts = self._encoder.pooled(images), np.bincount(labels)
        scores, weights = features @ self.vectors.T, 1 / counts[labels]
        empty = features @ name_vectors(self._encoder, _MEANINGLESS_NAMES).T
        describes = scores[np.arange(len(labels)), labels] > empty.max(1) + _ROUNDING
        is_correct = (scores - np.average(scores, 0, weights)).argmax(1) == labels
        halfway = (1 + 1 / np.count_nonzero(counts)) / 2
        return bool(
            np.average(describes, weights=weights) >= NAMES_DESCRIBE
            and np.average(is_correct, weights=weights) >= halfway
        )
