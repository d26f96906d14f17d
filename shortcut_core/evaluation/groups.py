"""Accuracy in groups: the images of one class that share the values of some attributes."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.config.settings import MIN_GROUP_SIZE
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.spelling import column_key
from shortcut_core.evaluation.intervals import clustered_interval

MAX_GROUP_VALUES = 20
MAX_INTERSECTED = 4
"""With more attributes than this, their combinations make no groups."""


def attribute_named(name: str, split: Split, flag: str) -> str:
    """The split's attribute that a flag names, whatever its letter case."""
    known = {column_key(attribute): attribute for attribute in split.attributes}
    if column_key(name) not in known:
        has = ", ".join(split.attributes) or "none"
        raise UserError(f"--{flag} names {name!r}, which is not an attribute. The data has: {has}.")
    return known[column_key(name)]


def has_few_values(column: np.ndarray) -> bool:
    """Whether an attribute makes groups when the user has chosen none."""
    return 2 <= len(np.unique(column)) <= MAX_GROUP_VALUES


def group_attributes(
    dataset: Dataset, chosen: Sequence[str], evaluate_on: str = "test"
) -> list[str]:
    """The attributes that define groups: those chosen, or else all that have few values."""
    scored = dataset.splits[evaluate_on]
    if chosen:
        return [attribute_named(name, scored, "groups") for name in chosen]
    held_out = Split.joined([dataset.splits["validation"], dataset.splits["test"]])
    values = {**scored.attributes, **held_out.attributes}
    return [name for name in values if has_few_values(values[name])]


@dataclass(frozen=True)
class Group:
    """The images of one class that share the values of one or more attributes."""

    label: str
    attributes: Mapping[str, str]
    members: np.ndarray  # Their positions in the split.

    @property
    def name(self) -> str:
        """The class, the attributes' values and the size, as reports show them."""
        values = ", ".join(f"{name}={value}" for name, value in self.attributes.items())
        return f"{self.label}, {values} (n={len(self.members)})"


def find_groups(split: Split, attributes: Sequence[str], classes: Sequence[str]) -> list[Group]:
    """The groups of each attribute, then of their combinations. Blank values make no group."""
    attributes = [name for name in attributes if name in split.attributes]
    most = len(attributes) if len(attributes) <= MAX_INTERSECTED else 1
    groups = []
    for size in range(1, most + 1):
        for names in itertools.combinations(attributes, size):
            coded = [np.unique(split.attributes[name], return_inverse=True) for name in names]
            keys = np.stack([*(codes for _, codes in coded), split.labels], 1)
            cells, cell_of = np.unique(keys, axis=0, return_inverse=True)
            for index, (*codes, label) in enumerate(cells):
                values = [str(distinct[c]) for (distinct, _), c in zip(coded, codes, strict=True)]
                if all(values):
                    members = np.flatnonzero(cell_of.reshape(-1) == index)
                    named = dict(zip(names, values, strict=True))
                    groups.append(Group(classes[label], named, members))
    return groups


def group_metrics(
    predictions: np.ndarray,
    split: Split,
    attributes: Sequence[str],
    classes: Sequence[str],
    min_size: int = MIN_GROUP_SIZE,
) -> dict[str, Any]:
    """Accuracy in each group, and the worst of those with at least `min_size` images.

    The result is empty if the split has no groups. The worst group is None if all are too small.
    """
    records: dict[str, dict[str, Any]] = {}
    for group in find_groups(split, attributes, classes):
        count = len(group.members)
        right = predictions[group.members] == split.labels[group.members]
        records[group.name] = {
            "class": group.label,
            "attributes": dict(group.attributes),
            "images": count,
            "accuracy": float(right.mean()),
            "interval": clustered_interval(right, split.sources[group.members]),
            "counted": count >= min_size,
        }
    if not records:
        return {}
    counted = [name for name, record in records.items() if record["counted"]]
    worst = min(counted, key=lambda name: records[name]["accuracy"], default=None)
    return {
        "worst_group_accuracy": worst and records[worst]["accuracy"],
        "worst_group_interval": worst and records[worst]["interval"],
        "worst_group": worst,
        "group_accuracy": {name: record["accuracy"] for name, record in records.items()},
        "groups": list(records.values()),
    }
