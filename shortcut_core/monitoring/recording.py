"""Makes a model's TrainingRecord from its training and validation images."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans

from shortcut_core.audit.sampling import deal_folds
from shortcut_core.conditions.clusters import find_kinds
from shortcut_core.conditions.conditions import one_hot
from shortcut_core.conditions.ridge import standardized
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.carving import sample as sample_of
from shortcut_core.models.familiarity import Familiar
from shortcut_core.models.predictor import Predictor
from shortcut_core.monitoring.measures import MEASURES
from shortcut_core.monitoring.probes import Probed, Probes
from shortcut_core.monitoring.record import (
    Sample,
    TrainingRecord,
    count_groups,
    feature_statistics,
    group_statistics,
)
from shortcut_core.monitoring.reference import Reference
from shortcut_core.report.wording import ORDINALS

_MOST_IMAGES = 2000  # Of the training split, and as many of the validation split.
_MOST_CONDITIONS = 100
_SHARE_RESOLUTION = 0.1  # The standard deviation of an event that 1 image in 100 has.
_CLUSTERED_COMPONENTS = 8
# Two clusters are distinct if they leave less than this share of the variance along the line
# between them. Halving one normal distribution leaves 0.36, and a uniform one 0.25.
_DISTINCT_CLUSTERS = 0.2


@dataclass(frozen=True)
class KnownConditions:
    """The conditions of the training and validation images, as a run has found them.

    Attributes:
      images: Every training and validation image, in any order. Any others are ignored.
      codes: [N], each image's condition, from 0.
      descriptions: For each condition, what completes "These images ...", such as "are darker".
    """

    images: Split
    codes: np.ndarray
    descriptions: Sequence[str]

    @classmethod
    def from_columns(cls, images: Split, columns: Sequence[str]) -> "KnownConditions | None":
        """Each combination of the columns' values is a condition. None if a column is missing."""
        if not columns or not set(columns) <= set(images.attributes):
            return None
        rows = np.column_stack([images.attributes[name].astype(str) for name in columns])
        distinct, codes = np.unique(rows, axis=0, return_inverse=True)
        if len(distinct) > _MOST_CONDITIONS:
            return None
        descriptions = [
            "have " + " and ".join(f"{c} {v!r}" for c, v in zip(columns, row, strict=True))
            for row in distinct.tolist()
        ]
        return cls(images, codes.reshape(-1), descriptions)

    def of(self, split: Split) -> np.ndarray:
        """The codes of some of the images."""
        is_asked = np.isin(self.images.digests, split.digests)
        digests, codes = self.images.digests[is_asked], self.codes[is_asked]
        by_digest = dict(zip(digests.tolist(), codes.tolist(), strict=True))
        return np.array([by_digest[digest] for digest in split.digests.tolist()], int)


def record_training(
    predictor: Predictor,
    dataset: Dataset,
    conditions: KnownConditions | None = None,
    *,
    features_are_fitted: bool = True,
) -> TrainingRecord | None:
    """The record for a model that was trained on `dataset`. None if it gives no features.

    `features_are_fitted` is as for `fit_record`.
    """
    train, validation = (
        sample_of(dataset.splits[name], _MOST_IMAGES, "familiar")
        for name in ("train", "validation")
    )
    trained, held_out = predictor.features(train.images), predictor.features(validation.images)
    if trained is None or held_out is None:
        return None
    features, both = np.vstack([trained, held_out]), Split.joined([train, validation])
    if not np.isfinite(features).all():
        return None
    return fit_record(
        Sample.of(both, features),
        np.arange(len(both)) >= len(train),
        Familiar.fit(trained, train.images, held_out),
        len(dataset.classes),
        (conditions.of(both), conditions.descriptions) if conditions else None,
        features_are_fitted=features_are_fitted,
    )


def fit_record(
    sample: Sample,
    is_validation: np.ndarray,
    familiar: Familiar,
    classes: int,
    conditions: tuple[np.ndarray, Sequence[str]] | None = None,
    *,
    features_are_fitted: bool,
) -> TrainingRecord:
    """Summarises labelled training and validation images.

    Args:
      sample: The images.
      is_validation: [N]. The others are training images.
      familiar: Fitted to the training images.
      classes: How many there are.
      conditions: Each image's condition and each condition's description, if they are known.
      features_are_fitted: Whether the network behind the features learned from the training
        images. Their features are then unlike those of new images, so only the validation images
        can show what to expect of a batch's features.
    """
    labels = sample.labels
    assert labels is not None
    codes, descriptions = conditions or _clusters(sample, familiar, classes)
    shape = (classes, len(descriptions))
    sizes = count_groups(labels, codes, shape)

    def fit_probes(gaussian: Familiar, rows: np.ndarray) -> Probes:
        components = gaussian.components(sample.features[rows])
        return Probes.fit(components, labels[rows], codes[rows], shape)

    probes = fit_probes(familiar, ~is_validation)
    probed = probes.apply(familiar, sample.features)
    is_held_out = is_validation.copy()
    if not features_are_fitted:
        # Cross-fitting gives each training image the values that it would have as a new image.
        folds = np.where(is_validation, -1, deal_folds(labels, sample.sources, 0))
        for fold in np.unique(folds[~is_validation]):
            rows = folds == fold
            gaussian = Familiar.without_limits(sample.features[~rows])
            own = fit_probes(gaussian, ~rows).apply(gaussian, sample.features[rows])
            for field in dataclasses.fields(Probed):
                getattr(probed, field.name)[rows] = getattr(own, field.name)
            is_held_out |= rows

    def reference(
        values: np.ndarray, predicted: np.ndarray, resolution: np.ndarray | float
    ) -> Reference:
        rows = is_held_out
        return Reference.fit(
            values[rows], predicted[rows], labels[rows], sample.sources[rows], classes, resolution
        )

    resolutions = np.array([measure.resolution for measure in MEASURES])
    pixels = reference(sample.measures, probed.predicted, resolutions)
    if not pixels.is_large_enough:  # All the images' pixels can serve, but not their predictions.
        pixels = Reference.fit(sample.measures, None, labels, sample.sources, classes, resolutions)
    of_features = feature_statistics(familiar, sample.features, probed.distances)
    of_groups = group_statistics(sizes, probed.balanced, probed.conditions)
    of_labelled_groups = group_statistics(sizes, one_hot(labels, classes), probed.conditions)
    agrees = (probed.conditions == codes)[is_held_out]
    groups = (labels * shape[1] + codes)[is_held_out]
    return TrainingRecord(
        familiar,
        probes,
        np.array(descriptions, str),
        sizes,
        probed_sizes=count_groups(
            probed.balanced[is_held_out].argmax(1), probed.conditions[is_held_out], shape
        ),
        agreement=float(np.mean([agrees[groups == group].mean() for group in np.unique(groups)])),
        pixels=pixels,
        features=reference(of_features, probed.predicted, 0.0),
        groups=reference(of_groups, probed.predicted, _SHARE_RESOLUTION),
        labelled_groups=reference(of_labelled_groups, labels, _SHARE_RESOLUTION),
    )


def _clusters(sample: Sample, familiar: Familiar, classes: int) -> tuple[np.ndarray, Sequence[str]]:
    """Where no conditions are known, clusters in the features stand in for them.

    Clusters that go with the classes come first, and otherwise any two distinct ones.
    """
    assert sample.labels is not None
    if kinds := find_kinds(standardized(sample.features), sample.labels, classes, sample.sources):
        codes, count = kinds.conditions.codes, kinds.conditions.scores.shape[1]
    else:
        codes = _two_clusters(familiar.components(sample.features)[:, :_CLUSTERED_COMPONENTS])
        count = codes.max() + 1
    return codes, [f"are of the {word} kind" for word in ORDINALS[:count]]


def _two_clusters(components: np.ndarray) -> np.ndarray:
    """Each image's cluster, or all zeros if the images do not fall into two distinct ones."""
    single = np.zeros(len(components), int)
    if len(np.unique(components, axis=0)) < 2:
        return single
    fitted = KMeans(2, n_init=3, random_state=0).fit(components)
    line = np.subtract(*fitted.cluster_centers_)
    within = (components - fitted.cluster_centers_[fitted.labels_]) @ line
    is_distinct = within.var() < _DISTINCT_CLUSTERS * np.var(components @ line)
    return fitted.labels_ if is_distinct else single
