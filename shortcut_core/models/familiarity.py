"""Marks single images that are unlike a model's training images, by features and by contrast.

The training images' features are summarised as one Gaussian (Lee et al., 2018).
"""

import dataclasses
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.utils.extmath import randomized_svd

from shortcut_core.base.errors import UserError
from shortcut_core.base.rows import Rows
from shortcut_core.data.images.pixels import intensity, measure_each

FILE = "familiar.npz"
_MOST_AXES = 64
_IMAGES_PER_AXIS = 5
# A share of the mean variance that is added to every variance. Without it, a feature that was
# constant in training would dominate the distance.
_VARIANCE_FLOOR = 0.01
_DEVIATIONS = 3.0  # Of held-out images' log distances: about one image in 700 lies further.
# A network may give a blank image average features, so an image is also marked if its contrast is
# under this share of the lowest contrast in training.
_LOWEST_CONTRAST_SHARE = 0.5


def _contrasts(images: Rows) -> np.ndarray:
    return measure_each(images, lambda image: [intensity(image).std()])[:, 0]


@contextmanager
def stored_arrays(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    """The arrays in a model's FILE. One that is missing or unreadable raises UserError."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            yield arrays
    except (KeyError, OSError, TypeError, ValueError, EOFError, zipfile.BadZipFile):
        raise UserError(f"{path} is damaged. Copy it again from the run folder.") from None


@dataclass(frozen=True)
class Familiar:
    """A Gaussian fitted to the training images' features, and the limits of a familiar image.

    Attributes:
      mean: The features' mean, [D].
      axes: Their leading principal axes, [k, D].
      variances: The variance along each axis, and then along any other direction, [k + 1].
      limit: The greatest `distances` of a familiar image.
      least_contrast: The least standard deviation of a familiar image's grey levels.
    """

    mean: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    limit: float = np.inf
    least_contrast: float = 0.0

    @classmethod
    def without_limits(cls, features: np.ndarray) -> "Familiar":
        """The Gaussian alone, for `features` [N, D]. It marks no image."""
        mean = features.mean(0)
        centred, width = features - mean, features.shape[1]
        count = max(1, min(_MOST_AXES, width // 2, len(features) // _IMAGES_PER_AXIS))
        axes = randomized_svd(centred, count, random_state=0)[2]
        along, total = np.var(centred @ axes.T, 0), centred.var(0).sum()
        rest = max(total - along.sum(), 0) / max(1, width - len(axes))
        return cls(mean, axes, np.append(along, rest) + _VARIANCE_FLOOR * total / width + 1e-12)

    @classmethod
    def fit(cls, features: np.ndarray, images: Rows, held_out: np.ndarray) -> "Familiar":
        """From some training `images` with their `features`, and held-out images' features."""
        gaussian = cls.without_limits(features)
        # Held-out images lie further out than the fitted ones, so they set the mean. They may be
        # too few to show the spread, so the larger of the two spreads is taken.
        own, others = (np.log1p(gaussian.distances(some)) for some in (features, held_out))
        logs = max(own, others, key=np.mean) if len(others) else own
        limit = max(logs.mean() + _DEVIATIONS * max(own.std(), logs.std()), np.quantile(logs, 0.99))
        least_contrast = _LOWEST_CONTRAST_SHARE * float(_contrasts(images).min())
        return dataclasses.replace(
            gaussian, limit=float(np.expm1(limit)), least_contrast=least_contrast
        )

    @classmethod
    def load(cls, path: Path | None) -> "Familiar":
        """Reads a model's FILE. Raises UserError if the model has none."""
        if path is None or not path.is_file():
            raise UserError(
                f"--mark_unfamiliar needs the {FILE} that `shortcut train` and `shortcut fix` "
                "write into models/NAME, and this model has none."
            )
        with stored_arrays(path) as arrays:
            stored = {field.name: arrays[field.name] for field in dataclasses.fields(cls)}
            return cls(**stored)  # type: ignore[arg-type]

    def components(self, features: np.ndarray) -> np.ndarray:
        """Each image's position along the principal axes, [N, k]."""
        return (features - self.mean) @ self.axes.T

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Each image's squared Mahalanobis distance, [N]."""
        along = self.components(features)
        rest = np.square(features - self.mean - along @ self.axes).sum(1, keepdims=True)
        return np.sum(np.hstack([np.square(along), rest]) / self.variances, 1)

    def marks(self, features: np.ndarray, images: Rows) -> np.ndarray:
        """Whether each image is unfamiliar."""
        return (self.distances(features) > self.limit) | (_contrasts(images) < self.least_contrast)
