"""What the class names mean to a vision-language encoder."""

from collections.abc import Sequence

import numpy as np

from shortcut_core.encoders.phrasebook import Language

_CAPTIONS = ("a photo of {}", "a photo of a {}", "{}", "a picture of the {}", "a drawing of a {}")
_MOST_CAPTIONS = 500  # Each takes a tenth of a second, once.


def name_vectors(encoder: Language, names: Sequence[str]) -> np.ndarray:
    """A unit vector for each name, [classes, D]: the mean of several captions of it."""
    captions = _CAPTIONS[: max(1, _MOST_CAPTIONS // len(names))]
    vectors = encoder.texts([caption.format(name) for name in names for caption in captions])
    means = vectors.reshape(len(names), len(captions), -1).mean(1)
    return means / np.linalg.norm(means, axis=1, keepdims=True)
