"""The sections that every run's report has."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shortcut_core.config.model import ModelConfig
from shortcut_core.config.presets import as_flag
from shortcut_core.config.settings import RunSettings
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.splits.carving import unscored_sentences
from shortcut_core.evaluation.intervals import effective_count, wilson_interval
from shortcut_core.report.cells import cell
from shortcut_core.report.page import Block, Picture, Section, Table
from shortcut_core.report.plots import line_charts
from shortcut_core.report.wording import listed
from shortcut_core.runs.left_out import left_out_sentences, pair_sheets

Results = Mapping[str, Any]
FALL = 0.1
"""A report opens with a warning if test accuracy is this far below validation accuracy."""
_LISTED = 200
_MATRIX_CLASSES = 25


def opening_sentences(results: Results, dataset: Dataset, split_name: str) -> list[str]:
    """The warnings that come before any accuracy on that split, the most serious first."""
    fall = fall_sentence(results) if _fall_is_beyond_chance(results, dataset) else None
    return [
        *missed_class_sentences(results, results["models"], dataset.classes),
        *left_out_sentences(results, dataset, split_name),
        *unscored_sentences(dataset, split_name),
        *([fall] if fall else []),
    ]


def missed_class_sentences(
    results: Results, models: Iterable[str], classes: tuple[str, ...]
) -> list[str]:
    """Names the classes on which a model scores 0% with at least one seed."""
    sentences = []
    seeds = results.get("seeds", [results])
    for name in models:
        confusions = np.array([seed["models"][name]["confusion"] for seed in seeds])
        counts = confusions[0].sum(1)
        missed = (confusions.diagonal(axis1=1, axis2=2) == 0) & (counts > 0)
        if not missed.any():
            continue
        labels = np.flatnonzero(missed.any(0))
        is_never_given = not confusions.sum(1)[missed].any()
        verb = "never predicts" if is_never_given else "never recognises"
        when = "" if missed[:, labels].all() else "With some seeds, "
        sentences.append(
            f"{when}{'the' if when else 'The'} {name} model {verb} "
            f"{listed([classes[label] for label in labels])}: it scores 0% on those images "
            f"({counts[labels].sum():,} of {counts.sum():,})."
        )
    return sentences


def _fall_is_beyond_chance(results: Results, dataset: Dataset) -> bool:
    """A validation split of a few subjects can score well by luck."""
    if not (baseline := results["models"].get("baseline")):
        return False
    total = effective_count(dataset.splits["validation"].sources)
    low, _ = wilson_interval(round(baseline["validation_accuracy"] * total), total)
    return bool(low > baseline["accuracy"])


def fall_sentence(results: Results) -> str | None:
    """A warning, if the baseline does far worse on the test images than on validation images."""
    baseline = results["models"].get("baseline")
    if not baseline or baseline["validation_accuracy"] - baseline["accuracy_interval"][1] < FALL:
        return None
    return (
        f"The baseline falls from {baseline['validation_accuracy']:.1%} on validation images to "
        f"{baseline['accuracy']:.1%} on test images, so it probably relies on something that "
        "the test images lack."
    )


def seeds_phrase(results: Results) -> str:
    """How many seeds a table's figures come from."""
    count = len(results["seeds"])
    return f"mean of {count} seeds ± 95% interval" if count > 1 else "one seed"


def training_curves(results: Results, *measures: str) -> list[Picture]:
    """Charts of the first seed's training, if any model has a history."""
    panels = {
        measure.replace("_", " "): {
            name: ([row["step"] for row in rows], [row[measure] for row in rows])
            for name, rows in results["seeds"][0]["history"].items()
            if rows and measure in rows[0]
        }
        for measure in measures
    }
    panels = {title: lines for title, lines in panels.items() if lines}
    return [line_charts("Training, for the first seed.", "step", panels)] if panels else []


def class_section(results: Results, dataset: Dataset) -> Section:
    """Each class's images and recall, and each model's confusion matrix."""
    classes, first = dataset.classes, results.get("seeds", [results])[0]["models"]
    counts = [np.bincount(s.labels, minlength=len(classes)) for s in dataset.splits.values()]
    rows = [
        [
            label,
            *(f"{count[index]:,}" for count in counts),
            *(cell(results, name, "class_recall", label) for name in first),
        ]
        for index, label in enumerate(classes)
    ]
    header = ["class", *(f"{name} images" for name in dataset.splits), *first]
    tables = [Table("Images in each class, and each model's recall (%)", header, rows)]
    tables += [_confusion_table(name, m["confusion"], classes) for name, m in first.items()]
    return Section("Classes", tables)


def _confusion_table(model: str, confusion: list[list[int]], classes: tuple[str, ...]) -> Table:
    if len(classes) <= _MATRIX_CLASSES:
        rows = [[label, *map(str, row)] for label, row in zip(classes, confusion, strict=True)]
        caption = f"Confusion matrix of {model}: a row for each label, a column for each prediction"
        return Table(caption, ["label", *classes], rows)
    mistakes = np.array(confusion) * (1 - np.eye(len(classes), dtype=int))
    largest = np.argsort(-mistakes, None, kind="stable")[:_MATRIX_CLASSES]
    rows = [
        [classes[label], classes[answer], str(mistakes[label, answer])]
        for label, answer in zip(*np.unravel_index(largest, mistakes.shape), strict=True)
        if mistakes[label, answer]
    ]
    caption = f"The commonest confusions of {model}; results.json has the whole matrix"
    return Table(caption, ["label", "prediction", "images"], rows, 2)


def group_section(results: Results) -> list[Section]:
    """Accuracy by group, if the data has groups."""
    names = [name for name, metrics in results["models"].items() if "group_accuracy" in metrics]
    if not names:
        return []
    first = results["models"][names[0]]
    records = dict(zip(first["group_accuracy"], first["groups"], strict=True))
    worst_first = sorted(records, key=lambda g: (not records[g]["counted"], records[g]["accuracy"]))
    rows = [
        [
            group if records[group]["counted"] else f"{group}, too few to count",
            *(cell(results, name, "group_accuracy", group) for name in names),
            "{:.0%} to {:.0%}".format(*records[group]["interval"]),
        ]
        for group in worst_first[:_LISTED]
    ]
    caption = "Accuracy (%) for each class and attribute value, worst first"
    header = ["group", *names, f"95% interval of {names[0]}"]
    return [Section("Groups", [Table(caption, header, rows)])]


def provenance(dataset: Dataset, settings: RunSettings) -> Section:
    """The closing section: what data and settings the figures come from."""
    counts = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    shape = "x".join(map(str, dataset.image_shape))
    blocks: list[Block] = [
        f"{dataset.name}: {len(dataset.classes)} classes; images of {shape}; {counts}.",
        *dataset.notes,
        *pair_sheets(dataset),
    ]
    if dataset.skipped:
        rows = [(item["path"], item["reason"]) for item in dataset.skipped[:_LISTED]]
        caption = f"Skipped files ({len(dataset.skipped):,}; results.json lists all)"
        blocks.append(Table(caption, ["path", "reason"], rows, 2))
    if dataset.duplicates:
        copies = [[" = ".join(group)] for group in dataset.duplicates[:_LISTED]]
        blocks.append(
            Table("Pictures that occur in two of the data's own splits", ["copies"], copies)
        )
    changes = settings.changes()
    if ModelConfig.of(settings).uses_backbone:
        changes.pop("network", None)
    flags = " ".join(f"--{name}={as_flag(value)}" for name, value in changes.items())
    blocks.append(
        f"config.json has every setting. Those that differ from the defaults: {flags or 'none'}"
    )
    return Section("Data and settings", blocks)
