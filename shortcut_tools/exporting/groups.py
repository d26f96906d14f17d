"""The groups of held-out images in which an export is compared with its model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.data.dataset import Split
from shortcut_core.evaluation.groups import find_groups
from shortcut_core.models import familiarity
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.models.loaders.keras_files import load_model
from shortcut_core.models.loaders.model_paths import beside_export
from shortcut_core.monitoring.record import TrainingRecord
from shortcut_core.runtime.devices import Devices

Groups = dict[str, np.ndarray]
"""The positions of each group's images, by the group's name."""


def labelled_groups(images: Split, classes: Sequence[str], attributes: Sequence[str]) -> Groups:
    """Each class, and each class under each value of the data's own attributes."""
    groups = {
        classes[label]: np.flatnonzero(images.labels == label) for label in np.unique(images.labels)
    }
    for group in find_groups(images, attributes, classes):
        values = (f"{name}={value}" for name, value in group.attributes.items())
        groups[", ".join([group.label, *values])] = group.members
    return groups


def inferred_groups(source: Any, images: Split, classes: Sequence[str], devices: Devices) -> Groups:
    """Each class under each condition that the model's run found. Empty if it recorded none."""
    record = TrainingRecord.load(beside_export(source, familiarity.FILE))
    if record is None or not record.has_conditions:
        return {}
    if any(str(record.descriptions[0]).startswith(f"have {name} ") for name in images.attributes):
        return {}  # They are the values of a column, which these images have and need not infer.
    # The record is of the features of the stored model, and not of one wrapped for an input range.
    predictor = KerasPredictor(load_model(Path(source)), classes, devices)
    codes = record.probe(predictor.features(images.images)).conditions
    return {
        f"{classes[label]}, images that {record.descriptions[code]}": np.flatnonzero(
            (images.labels == label) & (codes == code)
        )
        for label, code in np.unique(np.column_stack([images.labels, codes]), axis=0)
    }
