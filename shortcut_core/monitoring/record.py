"""The record of the training images that travels in models/NAME.

It holds means, variances and linear probes, and nothing about any single image.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.data.dataset import Split
from shortcut_core.models.familiarity import Familiar, stored_arrays
from shortcut_core.monitoring.measures import measure_pixels
from shortcut_core.monitoring.probes import Probed, Probes
from shortcut_core.monitoring.reference import Reference

_COMPONENTS = 6  # The leading principal components, whose means are watched.
_MOST_GROUPS = 12


@dataclass(frozen=True)
class Sample:
    """Images as a record sees them. Each array has a row for each image.

    Attributes:
      features: [N, D], the model's own.
      measures: From `measure_pixels`.
      sources: Equal for images that are not independent.
      labels: Their classes, if known.
    """

    features: np.ndarray
    measures: np.ndarray
    sources: np.ndarray
    labels: np.ndarray | None = None

    @classmethod
    def of(cls, split: Split, features: np.ndarray, is_labelled: bool = True) -> "Sample":
        """Measures the images of a split."""
        labels = split.labels if is_labelled else None
        return cls(features, measure_pixels(split.images), split.sources, labels)

    def take(self, rows: np.ndarray) -> "Sample":
        """Some of the images."""
        labels = None if self.labels is None else self.labels[rows]
        return Sample(self.features[rows], self.measures[rows], self.sources[rows], labels)


@dataclass(frozen=True)
class TrainingRecord:
    """What is needed to compare new images with a model's training images.

    Attributes:
      familiar: The Gaussian of the features, which also marks single unfamiliar images.
      probes: They recognise classes and conditions in its components.
      descriptions: [K], for each condition, what completes "These images ...". With one entry,
        no conditions are known.
      group_sizes: [C, K], the training and validation images of each class in each condition.
      probed_sizes: [C, K], the held-out images that the probes put in each group.
      agreement: How often the probe gives a held-out image its known condition, as a mean over the
        groups.
      pixels: The reference for MEASURES.
      features: The reference for `feature_statistics`.
      groups: The reference for `group_statistics`, with the classes that a probe gives.
      labelled_groups: The same, with the true classes.
    """

    familiar: Familiar
    probes: Probes
    descriptions: np.ndarray
    group_sizes: np.ndarray
    probed_sizes: np.ndarray
    agreement: float
    pixels: Reference
    features: Reference
    groups: Reference
    labelled_groups: Reference

    @property
    def has_conditions(self) -> bool:
        """Whether the training images are known to be of several conditions."""
        return len(self.descriptions) > 1

    def probe(self, features: np.ndarray) -> Probed:
        """The classes, conditions and distances of images, from the model's `features` [N, D]."""
        return self.probes.apply(self.familiar, features)

    def save(self, path: Path) -> None:
        """As plain arrays. Those of `familiar` keep their bare names, for `Familiar.load`."""
        arrays: dict[str, Any] = {}
        for name, value in dataclasses.asdict(self).items():
            if isinstance(value, dict):
                arrays |= {_prefix(name) + key: array for key, array in value.items()}
            else:
                arrays[name] = value
        np.savez(path, **arrays)

    @classmethod
    def load(cls, path: Path | None) -> "TrainingRecord | None":
        """None if there is no such file, or if it holds a `Familiar` alone, as older ones do."""
        if path is None or not path.is_file():
            return None
        with stored_arrays(path) as arrays:
            if "group_sizes" not in arrays:
                return None
            return cls(**{field.name: _stored(field, arrays) for field in dataclasses.fields(cls)})


def _prefix(part: str) -> str:
    return "" if part == "familiar" else f"{part}."


def _stored(field: dataclasses.Field[Any], arrays: Mapping[str, np.ndarray]) -> Any:
    kind: Any = field.type
    if not dataclasses.is_dataclass(field.type):
        return arrays[field.name][()]
    return kind(*(arrays[_prefix(field.name) + one.name] for one in dataclasses.fields(kind)))


def feature_statistics(
    familiar: Familiar, features: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    """Each image's distance, and then its leading principal components."""
    return np.column_stack([distances, familiar.components(features)[:, :_COMPONENTS]])


def group_statistics(sizes: np.ndarray, of_classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Statistics whose means rise when the mix of conditions changes, [N, T].

    The first is the probability that an image is in a group that is rare in training. Then comes
    whether it has each condition. Where the groups are few, each group also has the product of its
    class's probability and its condition's indicator, both centred. That rises when the class and
    the condition go together more often.

    Args:
      sizes: [C, K], the training images of each class in each condition.
      of_classes: [N, C], each class's probability.
      codes: [N], each image's condition.
    """
    classes, conditions = sizes.shape
    is_rare = Conditions(np.empty((0, conditions)), np.empty(0, int), sizes).is_rare
    of_conditions = one_hot(codes, conditions)
    values = [np.sum(of_classes * is_rare.T[codes], 1), of_conditions]
    if sizes.size <= _MOST_GROUPS:
        products = np.einsum("nc,nk->nck", of_classes - 1 / classes, of_conditions - 1 / conditions)
        values.append(2 * products.reshape(len(codes), -1))  # As wide in range as a share.
    return np.column_stack(values)


def count_groups(labels: np.ndarray, codes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The images of each class in each condition, as an array of the `shape` [C, K]."""
    return np.bincount(labels * shape[1] + codes, minlength=shape[0] * shape[1]).reshape(shape)
