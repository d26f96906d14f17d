"""Reads --examples: images of the kind that goes wrong, or marks from the audit's page."""

import dataclasses
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.config.data import DataConfig
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.loading import read_dataset, resized_split
from shortcut_core.data.spelling import column_key, plain_form
from shortcut_core.data.splits.sources import shares_a_source
from shortcut_core.methods.guidance import Examples
from shortcut_core.runs.launch import data_in_memory

_ANSWERS = {"yes": 1, "true": 1, "1": 1, "no": 0, "false": 0, "0": 0, "": -1}


def _read(source: Any, settings: DataConfig, like: Dataset) -> Dataset:
    """Reads images at the size and the grey levels of `like`."""
    given, chosen = data_in_memory(source, {"cache_dir": settings.cache_dir})
    if given is not None:
        return given
    own_columns = dataclasses.replace(settings, dataset=chosen["dataset"], data_dir="")
    usual_columns = dataclasses.replace(
        own_columns, path_column=DataConfig.path_column, label_column=DataConfig.label_column
    )
    try:
        return read_dataset(own_columns, like.image_shape, like.grey_ranges)
    except UserError:
        if own_columns == usual_columns:
            raise
        # As the audit's page writes them.
        return read_dataset(usual_columns, like.image_shape, like.grey_ranges)


def _labels(examples: Dataset, split: Split, classes: tuple[str, ...]) -> np.ndarray:
    exact = {plain_form(name): index for index, name in enumerate(classes)}
    any_case = {name.casefold(): index for name, index in exact.items()}
    positions = []
    for name in map(plain_form, examples.classes):
        # The audit's page puts an apostrophe before a label that looks like a formula.
        position = exact.get(name, any_case.get(name.casefold().removeprefix("'")))
        if position is None:
            raise UserError(
                f"it has the class {name!r}, which the data lacks. "
                f"The data's classes are {', '.join(classes[:20])}."
            )
        positions.append(position)
    return np.array(positions, np.int32)[split.labels]


def _marks(split: Split) -> dict[str, np.ndarray]:
    marks = {}
    for cue in (name for name in split.attributes if name in CUES):
        answers = [str(value).strip().casefold() for value in split.attributes[cue]]
        if odd := [answer for answer in answers if answer not in _ANSWERS]:
            raise UserError(f"its column {cue} holds {odd[0]!r}. Write yes or no, or nothing.")
        if any(answers):
            marks[cue] = np.array([_ANSWERS[answer] for answer in answers])
    return marks


def not_held_out(split: Split, dataset: Dataset) -> np.ndarray:
    """The positions of the images that share no picture or subject with a held-out image."""
    held_out = Split.joined([dataset.splits["validation"], dataset.splits["test"]])
    return np.flatnonzero(~shares_a_source(split, held_out, dataset.subjects))


def _say_unchecked(split: Split, dataset: Dataset) -> None:
    """Without the data's subject column, a new image of a held-out subject cannot be known."""
    train, given = dataset.splits["train"], set(map(column_key, split.attributes))
    lacking = [n for n in dataset.subjects if n in train.attributes and column_key(n) not in given]
    if lacking and not np.isin(split.digests, train.digests).all():
        say(
            f"--examples has no column {lacking[0]}, so new images of validation or test subjects "
            "cannot be left out, and would flatter the proof. Give a table with that column."
        )


def read_examples(source: Any, dataset: Dataset, settings: DataConfig) -> Examples:
    """Reads examples in any form that data takes, at the dataset's shape and with its classes.

    Copies of validation and test images, and new images of their subjects, are left out, since
    the proof rests on those.
    """
    try:
        read = _read(source, DataConfig.of(settings), dataset)
        split = Split.joined(list(read.splits.values()))
        labels, marks = _labels(read, split, dataset.classes), _marks(split)
    except UserError as error:
        reason = str(error).replace("--dataset=", "")
        raise UserError(f"--examples cannot be used: {reason}") from None
    for item in read.skipped:
        say(f"Skipped the example {item['path']}: {item['reason']}")
    if tuple(split.images.shape[1:]) != dataset.image_shape:
        split = resized_split(split, dataset.image_shape, settings)
    names = None if split.names is None else list(split.names)
    split = Split.of(split.images, labels, split.attributes, names)
    _say_unchecked(split, dataset)
    usable = not_held_out(split, dataset)
    if not len(usable):
        raise UserError(
            "Every image of --examples is a validation or test image, or shows the same subject, "
            "so nothing would be left to prove the repair. Give other images."
        )
    if len(usable) < len(split):
        say(
            f"Left out {len(split) - len(usable)} examples that are validation or test images, "
            "or show the same subjects."
        )
    kept = dataclasses.replace(split.take(usable), attributes={}, names=None)
    return Examples(kept, {cue: values[usable] for cue, values in marks.items()})
