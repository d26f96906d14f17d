"""The `export` verb: converts the model, scores the file, and writes it only if it passes."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import bar, say
from shortcut_core.base.rows import slices
from shortcut_core.config.settings import MIN_GROUP_SIZE
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.carving import sample
from shortcut_core.evaluation.groups import group_attributes
from shortcut_core.models.crops import CroppedDataset
from shortcut_core.models.loaders.loading import OpenedModel
from shortcut_core.models.portable.conversion import CALIBRATION_IMAGES, convert
from shortcut_core.models.portable.predictor import PortablePredictor
from shortcut_core.models.portable.snippet import snippet
from shortcut_core.runs.launch import Call
from shortcut_core.runs.model_card import warning_of
from shortcut_core.runs.model_ranges import trained_grey_ranges
from shortcut_core.runs.users_model import open_users_model
from shortcut_core.runtime.devices import open_devices
from shortcut_tools.exporting import fidelity
from shortcut_tools.exporting.fidelity import GroupScore
from shortcut_tools.exporting.groups import Groups, inferred_groups, labelled_groups
from shortcut_tools.exporting.result import ExportResult, groups_text
from shortcut_tools.exporting.settings import ExportSettings
from shortcut_tools.exporting.source import NOT_KERAS

_BATCH = 64


def run_export(call: Call[Any], source: Any, path: Path) -> ExportResult:
    """Writes `source`, which is a Keras model or its path, to the file `path`."""
    settings: ExportSettings = call.settings
    if warning := warning_of(source):
        say(f"The card of this model says: {warning}")
    devices = open_devices(dataclasses.replace(settings, strategy="single", mixed_precision="off"))
    opened = open_users_model(call, source, devices).opened
    if opened.keras_model is None:
        raise UserError(NOT_KERAS)
    if opened.doubt:
        raise UserError(opened.doubt)
    dataset, held_out = opened.dataset, _held_out(opened.dataset, settings)
    attributes = group_attributes(dataset, settings.groups, settings.evaluate_on)
    crop = dataset.crop if isinstance(dataset, CroppedDataset) else None
    say(f"Converting the model, and scoring the file on {len(held_out):,} held-out images.")
    content = convert(
        opened.keras_model,
        dataset.classes,
        opened.threshold,
        format=settings.format,
        int8=settings.int8,
        calibration=sample(dataset.splits["train"], CALIBRATION_IMAGES, "calibration").images,
        crop=crop,
        grey_ranges=trained_grey_ranges(source) or dataset.grey_ranges,
    )
    groups = labelled_groups(held_out, dataset.classes, attributes)
    for name, members in inferred_groups(source, held_out, dataset.classes, devices).items():
        if not any(np.array_equal(members, known) for known in groups.values()):
            groups[name] = members
    scores = _score(opened, PortablePredictor(content, threads=None), held_out, groups)
    _refuse_if_worse(scores, settings)
    seconds = PortablePredictor(content).seconds_for(held_out.images[:1][0])
    with files.atomic_write(path) as scratch:
        scratch.write_bytes(content)
    code = snippet(settings.format, str(path), crop)
    return ExportResult(
        path,
        settings.format,
        len(content),
        seconds,
        dataset.classes,
        opened.threshold,
        scores,
        code,
    )


def _held_out(dataset: Dataset, settings: ExportSettings) -> Split:
    """The images to score on. None of them is used to calibrate the rounding to int8."""
    names = dict.fromkeys([settings.evaluate_on, "validation"])
    held_out = Split.joined([dataset.splits[name] for name in names])
    if len(held_out) < MIN_GROUP_SIZE:
        raise UserError(
            f"The data has {len(held_out)} held-out images, and scoring an export needs "
            f"{MIN_GROUP_SIZE}. Give more with --dataset, or raise --test_fraction."
        )
    return held_out


def _score(
    opened: OpenedModel, file: PortablePredictor, held_out: Split, groups: Groups
) -> tuple[GroupScore, ...]:
    parts = []
    for part in bar(slices(len(held_out), _BATCH), "Scoring the file"):
        images = held_out.images[part]
        parts.append((opened.predictor.probabilities(images), *file.answers(images)))
    source, probabilities, decided = map(np.concatenate, zip(*parts, strict=True))
    classes, threshold = opened.dataset.classes, opened.threshold
    exported = probabilities, decided
    return tuple(fidelity.compare(source, exported, held_out.labels, classes, threshold, groups))


def _refuse_if_worse(scores: Sequence[GroupScore], settings: ExportSettings) -> None:
    if not (failed := [score for score in scores if score.fails]):
        return
    say(groups_text(tuple(scores)))
    worst = max(failed, key=lambda score: score.loss)
    other = "onnx" if settings.format == "tflite" else "tflite"
    cure = "Export it without --int8." if settings.int8 else f"Try --format={other}."
    harm = f"loses an estimated {100 * worst.loss:.1f} points of accuracy on {worst.group!r}"
    if np.isnan(worst.loss):
        harm = "gives NaN"
    raise UserError(
        f"Nothing was written: the file {harm}, and may lose at most "
        f"{100 * fidelity.MOST_LOSS:g} point.\n{cure}"
    )
