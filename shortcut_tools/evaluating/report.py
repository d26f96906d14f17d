"""The page of `evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.monitoring.drift import status_of
from shortcut_core.report.page import Block, Cell, Grid, Report, Section, Table
from shortcut_core.report.plots import image_url
from shortcut_core.report.wording import percent
from shortcut_tools.evaluating.outcome import Answered, Outcome
from shortcut_tools.evaluating.sentences import (
    drift_sentence,
    finding,
    group_name,
    points,
    share_with_interval,
)

_LISTED = 200
_IMAGES_IN_A_ROW = 6
_STATUS = {"found": "changed", "clear": "unchanged", "not_checked": "not checked"}


def _accuracy_table(outcome: Outcome) -> Table:
    """A row for all images, each class and each group. Models are compared with the first."""
    records, first = outcome.results["models"], outcome.models[0]
    compared = [c for c in outcome.results["comparisons"] if c["first"] == first.model.name]
    split, classes = first.model.split, first.model.dataset.classes
    rows = [
        ["all images", f"{len(split):,}"]
        + [share_with_interval(r["accuracy"], r["accuracy_interval"]) for r in records.values()]
        + [points(comparison["accuracy"]) for comparison in compared]
    ]
    for label, count in zip(*np.unique(split.labels, return_counts=True), strict=True):
        name = classes[label]
        shares = [
            (r["class_recall"][name], r["class_recall_interval"][name]) for r in records.values()
        ]
        rows.append(
            [f"{name!r} images", f"{count:,}"]
            + [share_with_interval(*share) for share in shares]
            + [points(comparison["classes"][name]) for comparison in compared]
        )
    groups = [
        dict(zip(record.get("group_accuracy", ()), record.get("groups", ()), strict=True))
        for record in records.values()
    ]
    for key, group in sorted(groups[0].items(), key=lambda pair: group_name(pair[1])):
        rows.append(
            [group_name(group), f"{group['images']:,}"]
            + [share_with_interval(own[key]["accuracy"], own[key]["interval"]) for own in groups]
            + [points(comparison["groups"][key]) for comparison in compared]
        )
    header = ["", "count", *records, *(f"{c['second']} minus {c['first']}" for c in compared)]
    caption = "Accuracy, with 95% intervals" + (", and paired differences" if compared else "")
    if len(rows) > _LISTED:
        caption += f" (the first {_LISTED} rows; results.json has all)"
    return Table(caption, header, rows[:_LISTED])


def _answers_table(outcome: Outcome) -> Table:
    """The share of the batch that each model gives to each class."""
    shares = [record["answer_shares"] for record in outcome.results["models"].values()]
    classes = dict.fromkeys(name for own in shares for name in own)
    given = [name for name in classes if any(own.get(name) for own in shares)]
    rows = [[name, *(percent(own.get(name, 0)) for own in shares)] for name in given[:_LISTED]]
    caption = f"The models' answers for the {len(outcome.models[0].answers):,} unlabelled images"
    return Table(caption, ["class", *outcome.results["models"]], rows)


def _opening(outcome: Outcome, data: Mapping[str, Any]) -> Section:
    blocks: list[Block] = [(_accuracy_table if outcome.is_labelled else _answers_table)(outcome)]
    if outcome.is_labelled and outcome.inferred_by and outcome.inferred_by.model.record:
        model = outcome.inferred_by.model
        blocks.append(
            f"The data has no column of conditions, so they were inferred from the features of "
            f"{model.name}. On images like those in training, that gives the same condition as in "
            f"training {percent(outcome.inferred_by.model.record.agreement)} of the time. A column "
            "of your own is more exact."
        )
    if data["independent_images"] < data["images"]:
        blocks.append(
            f"Some images are copies or show the same subject, so the intervals and tests count "
            f"the {data['images']:,} images as {data['independent_images']:,} independent ones."
        )
    blocks += [
        f"The model {one.model.name} has a threshold: it answers {threshold.label!r} whenever that "
        f"class's probability is at least {threshold.value:.3g}."
        for one in outcome.models
        if (threshold := one.model.threshold)
    ]
    return Section("", blocks)


def _gallery(caption: str, one: Answered, positions: np.ndarray, is_labelled: bool) -> Grid:
    split, classes = one.model.split, one.model.dataset.classes
    assert split.names is not None
    cells = []
    for position, image in zip(positions, split.images[positions], strict=True):
        answer = one.answers[position]
        lines = [f"Label: {classes[split.labels[position]]}"] if is_labelled else []
        lines.append(f"Answer: {classes[answer]} ({percent(one.probabilities[position, answer])})")
        cells.append(Cell([image_url(image)], [*lines, Path(split.names[position]).name]))
    starts = range(0, len(cells), _IMAGES_IN_A_ROW)
    rows = {" " * start: cells[start : start + _IMAGES_IN_A_ROW] for start in starts}
    return Grid(caption, [], rows)


def _mistakes(outcome: Outcome, one: Answered) -> Section:
    record = outcome.results["models"][one.model.name]
    blocks: list[Block] = [found["sentence"] for found in record["slices"] if found["stands_out"]]
    caption = "The mistakes in which the label had the lowest probability. The label may be wrong."
    blocks.append(_gallery(caption, one, one.worst, True) if len(one.worst) else "It made none.")
    return Section(f"The worst mistakes of {one.model.name}", blocks)


def _drift(outcome: Outcome, one: Answered) -> Section:
    title, status = f"Changes from the training images of {one.model.name}", status_of(one.changes)
    blocks: list[Block] = [drift_sentence(one)]
    if status != "not_checked":
        rows = [
            [c.cue, _STATUS[c.status], c.sentence, f"{c.strength:.2f}" if c.strength else ""]
            for c in one.changes
        ]
        caption = "Strength runs from 0 to 1. A change in the classes' shares alone does not count."
        blocks = [Table(caption, ["cue", "result", "detail", "strength"], rows, 3)]
    if sum(change.status == "found" for change in one.changes) > 1:
        blocks.append(
            "One cause can show in several rows. For example, blurred images may also be taken "
            "for another condition."
        )
    if status == "found" and not outcome.is_labelled:
        blocks.append(
            "Look for a change in the camera, the light or the material. To learn whether "
            "accuracy has fallen, label some of these images and evaluate them."
        )
    if one.unfamiliar is not None and (count := int(one.unfamiliar.sum())):
        caption = (
            f"{count:,} of the {len(one.unfamiliar):,} images {'is' if count == 1 else 'are'} "
            "unlike any in training. These are the least familiar; predictions.csv marks all."
        )
        blocks.append(_gallery(caption, one, one.least_familiar, outcome.is_labelled))
    return Section(title, blocks)


def _data(data: Mapping[str, Any]) -> Section:
    blocks: list[Block] = [f"{data['name']}: {data['images']:,} images.", *data["notes"]]
    if skipped := data["skipped"]:
        rows = [(item["path"], item["reason"]) for item in skipped[:_LISTED]]
        caption = f"Skipped files ({len(skipped):,}; results.json lists all)"
        blocks.append(Table(caption, ["path", "reason"], rows, 2))
    return Section("Data", blocks)


def evaluation_report(outcome: Outcome, data: Mapping[str, Any]) -> Report:
    """`data` is the entry of that name in results.json."""
    sections = [_opening(outcome, data)]
    sections += [_mistakes(outcome, one) for one in outcome.models if outcome.is_labelled]
    sections += [_drift(outcome, one) for one in outcome.models]
    return Report(f"Evaluation on {data['name']!r}", finding(outcome), [*sections, _data(data)])
