"""The sections that every run's report has."""

from collections.abc import Mapping
from typing import Any

from shortcut_core.data.dataset import Dataset
from shortcut_core.report.cells import cell
from shortcut_core.report.page import Picture, Section, Table
from shortcut_core.settings import RunSettings

_LISTED = 200


def group_section(results: Mapping[str, Any]) -> list[Section]:
    """Accuracy by group, if the data has groups."""
    names = [name for name, metrics in results["models"].items() if "group_accuracy" in metrics]
    if not names:
        return []
    groups = results["models"][names[0]]["group_accuracy"]
    worst_first = sorted(groups, key=groups.get)[:_LISTED]
    rows = [[g, *(cell(results, name, "group_accuracy", g) for name in names)] for g in worst_first]
    caption = "Accuracy (%) for each class and attribute value, worst first"
    return [Section("Groups", [Table(caption, ["group", *names], rows)])]


def provenance(dataset: Dataset, settings: RunSettings) -> Section:
    """The closing section: what data and settings the figures come from."""
    counts = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    shape = "x".join(map(str, dataset.image_shape))
    blocks: list[str | Table | Picture] = [
        f"{dataset.name}: {len(dataset.classes)} classes; images of {shape}; {counts}.",
        *dataset.notes,
    ]
    if dataset.skipped:
        rows = [(item["path"], item["reason"]) for item in dataset.skipped[:_LISTED]]
        caption = f"Skipped files ({len(dataset.skipped):,}; results.json lists all)"
        blocks.append(Table(caption, ["path", "reason"], rows, 2))
    if dataset.duplicates:
        copies = [[" = ".join(group)] for group in dataset.duplicates[:_LISTED]]
        blocks.append(Table("Images that occur in two splits", ["copies"], copies))
    flags = {
        name: ",".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in settings.identity().items()
        if value is not None
    }
    blocks.append(" ".join(f"--{name}={value}" for name, value in flags.items() if value))
    return Section("Data and settings", blocks)
