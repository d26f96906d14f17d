"""Accuracy in groups: the images of one class that share the values of some attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.manifest import column_key
from shortcut_core.errors import UserError

MAX_GROUP_VALUES = 20


def attribute_named(name: str, split: Split, flag: str) -> str:
    known = {column_key(attribute): attribute for attribute in split.attributes}
    if column_key(name) not in known:
        has = ", ".join(split.attributes) or "none"
        raise UserError(f"--{flag} names {name!r}, which is not an attribute. The data has: {has}.")
    return known[column_key(name)]


def group_attributes(dataset: Dataset, chosen: Sequence[str]) -> list[str]:
    """The attributes that define groups: those chosen, or else all that have few values."""
    held_out = Split.joined([dataset.splits["validation"], dataset.splits["test"]])
    if chosen:
        return [attribute_named(name, held_out, "groups") for name in chosen]
    values = held_out.attributes
    return [name for name in values if 2 <= len(np.unique(values[name])) <= MAX_GROUP_VALUES]


def group_metrics(
    predictions: np.ndarray, split: Split, attributes: Sequence[str], classes: Sequence[str]
) -> dict[str, Any]:
    """Accuracy in each group, which is one class with one value of one attribute."""
    accuracies = {}
    for attribute in attributes:
        values = split.attributes[attribute]
        for value in np.unique(values[values.astype(str) != ""]):
            for label in np.unique(split.labels[values == value]):
                members = (values == value) & (split.labels == label)
                name = f"{classes[label]}, {attribute}={value} (n={members.sum()})"
                accuracies[name] = float(np.mean(predictions[members] == label))
    if not accuracies:
        return {}
    return {"worst_group_accuracy": min(accuracies.values()), "group_accuracy": accuracies}
