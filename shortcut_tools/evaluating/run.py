"""The `evaluate` verb: opens the models and the batch, and writes the run folder."""

import csv
import dataclasses
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.data.splits.sources import trace
from shortcut_core.evaluation.groups import attribute_named
from shortcut_core.evaluation.intervals import effective_count
from shortcut_core.models.loaders.user_model import load_user_model
from shortcut_core.report.cells import as_text
from shortcut_core.runs.given_images import GivenImage
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import open_workspace, publish
from shortcut_core.runtime.devices import open_devices
from shortcut_tools.evaluating.batch import SPLIT, open_batch, unlabelled_batch
from shortcut_tools.evaluating.opening import Opened, open_on_batch
from shortcut_tools.evaluating.outcome import Outcome, measure
from shortcut_tools.evaluating.report import evaluation_report
from shortcut_tools.evaluating.result import PREDICTIONS, Evaluation
from shortcut_tools.evaluating.settings import EvaluateSettings

FAILED = 3  # The exit status under --fail_above, as in the audit. A user's mistake gives 2.
_SKIPS_SHOWN = 10


def _with_same_images(models: Sequence[Opened], settings: EvaluateSettings) -> list[Opened]:
    """Keeps the images that every model could read, and gives each a name and a source."""
    splits = [model.split for model in models]
    if splits[0].names is None:
        names = np.array([f"images[{index}]" for index in range(len(splits[0]))], object)
        splits = [dataclasses.replace(split, names=names) for split in splits]
    files: list[list[str]] = [
        [] if split.names is None else split.names.tolist() for split in splits
    ]
    readers = Counter(file for own in files for file in set(own))
    kept = [np.flatnonzero([readers[file] == len(models) for file in own]) for own in files]
    if not len(kept[0]):
        raise UserError("No image can be read for all of the models. Evaluate each on its own.")
    first = models[0].split.take(kept[0])
    # With a test split, which is empty, even a batch of two or three subjects is accepted.
    ties = trace({SPLIT: first, "test": first.take(np.empty(0, int))}, settings).splits[SPLIT].ties
    return [
        dataclasses.replace(
            model,
            dataset=dataclasses.replace(
                model.dataset, splits={SPLIT: dataclasses.replace(split.take(rows), ties=ties)}
            ),
        )
        for model, split, rows in zip(models, splits, kept, strict=True)
    ]


def _describe_data(models: Sequence[Opened]) -> dict[str, Any]:
    """Also says on standard error what was skipped or looks wrong."""
    skipped = {item["path"]: item for model in models for item in model.dataset.skipped}
    notes = [note for model in models for note in model.dataset.notes]
    notes += [warning for model in models for warning in model.warnings]
    for item in list(skipped.values())[:_SKIPS_SHOWN]:
        say(f"Skipped {item['path']}: {item['reason']}")
    if len(skipped) > _SKIPS_SHOWN:
        say(f"Skipped {len(skipped):,} files in all. The report lists them.")
    for note in dict.fromkeys(notes):
        say(note)
    return {
        "name": models[0].dataset.name,
        "images": len(models[0].split),
        "independent_images": effective_count(models[0].split.sources),
        "skipped": list(skipped.values()),
        "notes": list(dict.fromkeys(notes)),
    }


def _write_predictions(path: Path, outcome: Outcome) -> None:
    """A row for each model and image. A cell that does not apply is empty."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = csv.writer(file)
        header = ["path", "label", "model", "answer", "probability", "unfamiliar"]
        table.writerow([*header, *map(as_text, outcome.attributes)])
        for one in outcome.models:
            split, classes = one.model.split, one.model.dataset.classes
            assert split.names is not None
            for row, answer in enumerate(one.answers):
                label = classes[split.labels[row]] if outcome.is_labelled else ""
                mark = "" if one.unfamiliar is None else "yes" if one.unfamiliar[row] else "no"
                cells = [split.names[row], label, one.model.name, classes[answer]]
                cells += [f"{one.probabilities[row, answer]:.6f}", mark]
                cells += [str(column[row]) for column in outcome.attributes.values()]
                table.writerow(map(as_text, cells))


def _exit_status(settings: EvaluateSettings, outcome: Outcome) -> int:
    """A model without a record is passed over, as long as another's check gave a result."""
    if settings.fail_above is None:
        return 0
    wanted = [c for one in outcome.models for c in one.changes if c.cue not in settings.allow]
    failed = [c.cue for c in wanted if c.status == "found" and c.strength > settings.fail_above]
    if failed:
        say(f"Above --fail_above={settings.fail_above:g}: {', '.join(dict.fromkeys(failed))}.")
    elif all(change.status == "not_checked" for change in wanted):
        say("A batch that could not be checked does not pass --fail_above.")
    else:
        return 0
    return FAILED


def run_evaluate(
    call: Call[EvaluateSettings],
    sources: Mapping[str, Any],
    unlabelled: Sequence[GivenImage] | None,
) -> Evaluation:
    """Evaluates the models `sources`, by name, on the call's data or else on `unlabelled`."""
    started, settings = time.monotonic(), call.settings
    devices = open_devices(settings).unreplicated()
    loaded = {name: load_user_model(s, devices, settings.image_size) for name, s in sources.items()}
    classes = next(filter(None, (model.classes for model in loaded.values())), settings.classes)
    if unlabelled is None:
        batch = open_batch(settings, call.given, classes)
    else:
        batch = unlabelled_batch(unlabelled, settings.dataset)
    opened = [
        open_on_batch(name, sources[name], model, batch, settings, devices)
        for name, model in loaded.items()
    ]
    models = _with_same_images(opened, settings)
    for name in settings.groups:
        attribute_named(name, models[0].split, "groups")
    data = _describe_data(models)
    fingerprints = {
        "data": models[0].dataset.fingerprint(),
        "models": {model.name: model.identity for model in models},
    }
    with open_workspace(settings, devices, "evaluate", fingerprints) as workspace:
        outcome = measure(models, batch.is_labelled, settings)
        with workspace.writing(workspace.folder / PREDICTIONS) as scratch:
            _write_predictions(scratch, outcome)
        results = {**outcome.results, "data": data}
        result = publish(workspace, results, evaluation_report(outcome, data), started)
    return Evaluation(
        result.folder, result.results, result.summary, _exit_status(settings, outcome)
    )
