"""What the class names mean to a vision-language encoder."""

from collections.abc import Sequence

import numpy as np

from shortcut_core.base.rows import Rows
from shortcut_core.config.thresholds import NAMES_DESCRIBE
from shortcut_core.encoders.phrasebook import Language

_CAPTIONS = ("a photo of {}", "a photo of a {}", "{}", "a picture of the {}", "a drawing of a {}")
_EMPTY_NAMES = ("a", "b", "0", "1", "first", "second", "class a", "example")
_ROUNDING = 1e-3  # So that none of those beats itself.
_MOST_CAPTIONS = 500  # Each takes a tenth of a second, once.


def name_vectors(encoder: Language, names: Sequence[str]) -> np.ndarray:
    """A unit vector for each name, [classes, D]: the mean of several captions of it."""
    captions = _CAPTIONS[: max(1, _MOST_CAPTIONS // len(names))]
    vectors = encoder.texts([caption.format(name) for name in names for caption in captions])
    means = vectors.reshape(len(names), len(captions), -1).mean(1)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


class ClassNames:
    """The class names, as a classifier that has seen no label.

    Attributes:
      vectors: A unit vector a class, [classes, D].
    """

    def __init__(self, encoder: Language, names: Sequence[str]) -> None:
        self._encoder, self.vectors = encoder, name_vectors(encoder, names)

    def scores(self, images: Rows) -> np.ndarray:
        """Each image's cosine with each name, [N, classes]."""
        return self._encoder.pooled(images) @ self.vectors.T

    def are_borne_out(self, images: Rows, labels: np.ndarray) -> bool:
        """Whether the names describe their images, and go halfway to telling the classes apart.

        Any two names may rank two styles apart by chance, so the second alone is not enough.
        """
        features, counts = self._encoder.pooled(images), np.bincount(labels)
        scores, weights = features @ self.vectors.T, 1 / counts[labels]
        empty = features @ name_vectors(self._encoder, _EMPTY_NAMES).T
        describes = scores[np.arange(len(labels)), labels] > empty.max(1) + _ROUNDING
        tells = (scores - np.average(scores, 0, weights)).argmax(1) == labels
        halfway = (1 + 1 / np.count_nonzero(counts)) / 2
        return bool(
            np.average(describes, weights=weights) >= NAMES_DESCRIBE
            and np.average(tells, weights=weights) >= halfway
        )
