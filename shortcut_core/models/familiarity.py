"""Tells images that are unlike a model's training images, by their features and their contrast.

Features are compared with one Gaussian (Lee et al., 2018). No training image's own are kept.
"""

import dataclasses
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.utils.extmath import randomized_svd

from shortcut_core.base.errors import UserError
from shortcut_core.base.rows import Rows
from shortcut_core.data.images.pixels import intensity, measure_each

FILE = "familiar.npz"
_MOST_AXES = 64
_IMAGES_AN_AXIS = 5
_FLOOR = 0.01  # Of the mean variance. Else a feature that never fired in training would decide.
_DEVIATIONS = 3.0  # Of held-out images' log distances: about one image in 700 lies further.
_FLATTEST = 0.5  # Of the lowest contrast in training. A network may take a blank for the average.


def _contrasts(images: Rows) -> np.ndarray:
    return measure_each(images, lambda image: [intensity(image).std()])[:, 0]


@dataclass(frozen=True)
class Familiar:
    """What the training images were like.

    Attributes:
      mean: Of their features, [D].
      axes: Their main axes, [k, D].
      variances: Along each of those, and then along any other direction, [k + 1].
      limit: The greatest `distances` of a familiar image.
      least_contrast: The least deviation of its grey levels.
    """

    mean: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    limit: float
    least_contrast: float

    @classmethod
    def fit(cls, features: np.ndarray, images: Rows, held_out: np.ndarray) -> "Familiar":
        """From some training `images` with their `features`, and held-out images' features."""
        mean = features.mean(0)
        centred, width = features - mean, features.shape[1]
        count = max(1, min(_MOST_AXES, width // 2, len(features) // _IMAGES_AN_AXIS))
        axes = randomized_svd(centred, count, random_state=0)[2]
        along, total = np.var(centred @ axes.T, 0), centred.var(0).sum()
        rest = max(total - along.sum(), 0) / max(1, width - len(axes))
        variances = np.append(along, rest) + _FLOOR * total / width + 1e-12
        unlimited = cls(mean, axes, variances, np.inf, _FLATTEST * float(_contrasts(images).min()))
        # Held-out images lie further than those that were fitted, and a few give a poor spread.
        own, others = (np.log1p(unlimited.distances(some)) for some in (features, held_out))
        logs = max(own, others, key=np.mean) if len(others) else own
        limit = max(logs.mean() + _DEVIATIONS * max(own.std(), logs.std()), np.quantile(logs, 0.99))
        return dataclasses.replace(unlimited, limit=float(np.expm1(limit)))

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Each image's squared Mahalanobis distance, [N]."""
        centred = features - self.mean
        along = centred @ self.axes.T
        rest = np.square(centred - along @ self.axes).sum(1, keepdims=True)
        return np.sum(np.hstack([np.square(along), rest]) / self.variances, 1)

    def marks(self, features: np.ndarray, images: Rows) -> np.ndarray:
        """Whether each image is unfamiliar."""
        return (self.distances(features) > self.limit) | (_contrasts(images) < self.least_contrast)

    def save(self, path: Path) -> None:
        """As arrays, with nothing pickled."""
        np.savez(path, **dataclasses.asdict(self))

    @classmethod
    def load(cls, path: Path | None) -> "Familiar":
        """Raises UserError if the model has no such record."""
        if path is None or not path.is_file():
            raise UserError(
                f"--mark_unfamiliar needs the {FILE} that `shortcut train` and `shortcut fix` "
                "write into models/NAME, and this model has none."
            )
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return cls(**arrays)
        except (OSError, TypeError, ValueError, EOFError, zipfile.BadZipFile):
            raise UserError(f"{path} is damaged. Copy it again from the run folder.") from None
