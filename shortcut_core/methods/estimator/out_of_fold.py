"""K-fold cross-validation, which chooses both the baseline's penalty and the repair."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

Model = TypeVar("Model")

_CROSS_VALIDATED_IMAGES = 3000
_CROSS_VALIDATED_PER_CLASS = 10


def sample_size(classes: int) -> int:
    """How many images of a large training set take part in cross-validation."""
    return max(_CROSS_VALIDATED_IMAGES, _CROSS_VALIDATED_PER_CLASS * classes)


class OutOfFold(Generic[Model]):
    """One classifier's logits for images that it was not fitted to.

    For nested cross-validation, an outer fold can be left out of every fit as well. Each set of
    left-out folds is fitted only once.

    Args:
      folds: [N], each image's fold. An image with -1 takes no part.
      fit: Fits the classifier to the images that a mask selects.
      predict: Takes a fitted classifier and a mask. It returns the logits of the selected images,
        and then the logits of their edited copies, as one array for each kind of edit.
      originals: For each kind of edit, the position of the image that each copy was made from.
    """

    def __init__(
        self,
        folds: np.ndarray,
        fit: Callable[[np.ndarray], Model],
        predict: Callable[[Model, np.ndarray], list[np.ndarray]],
        originals: Sequence[np.ndarray] = (),
    ) -> None:
        self._folds, self._fit, self._predict = folds, fit, predict
        self._positions = [np.arange(len(folds)), *originals]
        self._logits: dict[frozenset[int], dict[int, list[np.ndarray]]] = {}

    def of_fold(self, fold: int, outer: int | None = None) -> list[np.ndarray]:
        """What `predict` returns for one fold, after a fit without that fold and `outer`."""
        left_out = frozenset([fold] if outer is None else [fold, outer])
        if left_out not in self._logits:
            model = self._fit(~np.isin(self._folds, [-1, *left_out]))
            self._logits[left_out] = {
                one: self._predict(model, self._folds == one) for one in left_out
            }
        return self._logits[left_out][fold]

    def of_all_folds(self, outer: int | None = None) -> list[tuple[np.ndarray, np.ndarray]]:
        """The logits of every fold but `outer`, with the position of each row's image.

        The first pair is for the real images, and each further pair for one kind of edit.
        """
        inner = [fold for fold in np.unique(self._folds).tolist() if fold not in (-1, outer)]
        by_fold = [self.of_fold(fold, outer) for fold in inner]
        return [
            (np.vstack(logits), np.concatenate([rows[self._folds[rows] == fold] for fold in inner]))
            for logits, rows in zip(zip(*by_fold, strict=True), self._positions, strict=True)
        ]
