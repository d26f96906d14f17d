"""Reads --unlabeled, and asks for the labels of some of its images."""

import csv
import os
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import bar, say
from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images.reading import (
    BrokenImage,
    fit,
    quiet_decoders,
    read_image,
    read_original,
    to_pillow,
)
from shortcut_core.data.paths.walking import files_below, may_be_image
from shortcut_core.methods.trial import Trial
from shortcut_core.models.crops import CroppedDataset
from shortcut_core.report.cells import as_text
from shortcut_core.report.page import Block, Command, Labeller, Section, Sheet
from shortcut_core.report.plots import image_url
from shortcut_tools.fixing.advice import Rerun
from shortcut_tools.fixing.examples import not_held_out

TO_LABEL = "to_label.csv"
_IN_MEMORY = "unlabeled"
_MOST_IMAGES = 2000
_FEWEST_IMAGES = 20


def _read(source: Any, dataset: Dataset) -> dict[str, np.ndarray]:
    """A sample at the dataset's shape, by each image's path or by its place in memory."""
    if isinstance(source, str):
        if not (folder := Path(source).expanduser()).is_dir():
            raise UserError(f"--unlabeled={source} is not a folder. Give a folder of images.")
        source = list(filter(may_be_image, files_below(folder)))
    chosen = np.sort(generator("unlabeled").permutation(len(source))[:_MOST_IMAGES])
    if isinstance(source, np.ndarray):
        return {
            f"{_IN_MEMORY}[{i}]": fit(to_pillow(source[i]), dataset.image_shape) for i in chosen
        }
    images = {}
    for name in bar([os.path.abspath(source[index]) for index in chosen], "Reading --unlabeled"):
        try:
            with quiet_decoders():
                images[name] = _read_file(name, dataset)
        except BrokenImage as problem:
            say(f"Skipped {name}: {problem}")
    return images


def _read_file(path: str, dataset: Dataset) -> np.ndarray:
    if isinstance(dataset, CroppedDataset) and dataset.crop:
        return dataset.crop.apply(read_original(path, dataset.grey_ranges), dataset.image_shape)
    return read_image(path, dataset.image_shape, dataset.grey_ranges)


def read_unlabeled(source: Any, dataset: Dataset) -> Split:
    """A sample of the images, less any copy of a validation or test image.

    `source` is a folder, a list of files, or uint8 images [N, H, W, C].
    """
    images = _read(source, dataset)
    usable: Any = []
    if images:
        pixels = np.stack(list(images.values()))
        split = Split.of(pixels, np.zeros(len(pixels), np.int32), names=list(images))
        usable = not_held_out(split, dataset)
    if len(usable) < _FEWEST_IMAGES:
        raise UserError(
            f"--unlabeled has {len(usable)} readable images that are not validation or "
            f"test images. Give {_FEWEST_IMAGES} or more; a few hundred are best."
        )
    if len(usable) < len(split):
        say(f"Left out {len(split) - len(usable)} unlabelled copies of validation or test images.")
    return split.take(usable)


def ask_for_labels(trial: Trial, asked: Split, rerun: Rerun) -> Section:
    """Shows the images to label, and lists them in TO_LABEL after those that have labels."""
    unlabeled, examples, classes = (
        trial.guidance.unlabeled,
        trial.guidance.examples,
        trial.dataset.classes,
    )
    assert unlabeled is not None and unlabeled.names is not None and asked.names is not None
    title = f"{len(asked)} images to label"
    if asked.names[0].startswith(_IN_MEMORY):
        caption = "These images are likely to go against the shortcut."
        sheet = Sheet(caption, {"": list(map(image_url, asked.images[:]))}, list(asked.names))
        places = f"They are {', '.join(asked.names)}."
        return Section(
            title, [sheet, f"{places} Label them, and give them to `fix` as `examples`."]
        )
    known = (
        dict(zip(examples.split.digests, examples.split.labels, strict=True)) if examples else {}
    )
    labelled = {
        name: classes[known[digest]]
        for name, digest in zip(unlabeled.names, unlabeled.digests, strict=True)
        if digest in known
    }
    table = trial.workspace.folder / TO_LABEL
    if not table.exists():  # The user may have filled it in.
        with (
            trial.workspace.writing(table) as scratch,
            scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            rows = [*labelled.items(), *((name, "") for name in asked.names)]
            csv.writer(file).writerows([["path", "label"], *(map(as_text, row) for row in rows)])
    shown = dict(zip(asked.names, map(image_url, asked.images[:]), strict=True))
    blocks: list[Block] = [
        "These images are likely to go against the shortcut. "
        f"Click each one's class and save the file, or fill in the {TO_LABEL} beside this page.",
        Labeller(TO_LABEL, classes, shown, labelled),
        Command("Then run:", rerun.command(examples=TO_LABEL)),
    ]
    return Section(title, blocks)
