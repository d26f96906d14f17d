"""Reads --unlabeled, and asks for the labels of the ten images that would tell most."""

import csv
import os
from pathlib import Path
from typing import Any

import numpy as np

from diffdiv_tf.heads import Ensemble
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import bar, say
from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images.reading import BrokenImage, quiet_decoders, read_image
from shortcut_core.data.paths.walking import files_below, may_be_image
from shortcut_core.methods.trial import Trial
from shortcut_core.report.cells import as_text
from shortcut_core.report.page import Block, Section
from shortcut_core.report.plots import image_grid
from shortcut_tools.fix.examples import not_held_out

TO_LABEL = "to_label.csv"
_MOST_IMAGES = 2000
_FEWEST_IMAGES = 20
_IN_A_ROW = 5


def read_unlabeled(folder: Any, dataset: Dataset) -> Split:
    """A sample of the images below a folder, less any copy of a validation or test image."""
    path = Path(folder).expanduser()
    if not path.is_dir():
        raise UserError(f"--unlabeled={folder} is not a folder. Give a folder of images.")
    paths = list(filter(may_be_image, files_below(path)))
    chosen = np.sort(generator("unlabeled").permutation(len(paths))[:_MOST_IMAGES])
    images = {}
    for name in bar([os.path.abspath(paths[index]) for index in chosen], "Reading --unlabeled"):
        try:
            with quiet_decoders():
                images[name] = read_image(name, dataset.image_shape, dataset.grey_ranges)
        except BrokenImage as problem:
            say(f"Skipped {name}: {problem}")
    usable: Any = []
    if images:
        pixels = np.stack(list(images.values()))
        split = Split.of(pixels, np.zeros(len(pixels), np.int32), names=list(images))
        usable = not_held_out(split, dataset)
    if len(usable) < _FEWEST_IMAGES:
        raise UserError(
            f"--unlabeled={folder} has {len(usable)} readable images that are no validation or "
            f"test images. Give {_FEWEST_IMAGES} or more; a few hundred are best."
        )
    if len(usable) < len(split):
        say(f"Left out {len(split) - len(usable)} unlabelled copies of validation or test images.")
    return split.take(usable)


def ask_for_labels(trial: Trial, unlabeled: Split) -> Section:
    """Shows the images on which the heads disagree most, and lists them in TO_LABEL."""
    asked = unlabeled.take(trial.shared(Ensemble).most_disputed(unlabeled))
    assert asked.names is not None
    table = trial.workspace.folder / TO_LABEL
    if not table.exists():  # The user may have filled it in.
        with (
            trial.workspace.writing(table) as scratch,
            scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            rows = [[as_text(name), ""] for name in asked.names]
            csv.writer(file).writerows([["path", "label"], *rows])
    blocks: list[Block] = [
        "Heads that fit the training images equally well disagree most on these. Write each one's "
        f"class into {TO_LABEL}, which lies beside this page, and run the same command with that "
        "file as --examples and another --out."
    ]
    for start in range(0, len(asked), _IN_A_ROW):
        part = slice(start, start + _IN_A_ROW)
        titles = [os.path.basename(name) for name in asked.names[part]]
        blocks.append(image_grid("", {"": asked.images[part]}, titles))
    return Section(f"{len(asked)} images to label", blocks)
