"""Tasks made from the photographs of animals in PACS, with an artefact planted or with none.

Each class holds two animals, which doubles the images and makes the task hard enough that a
model gains from taking a shortcut.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Dataset, Split
from shortcut_tools.benchmarking.artefacts import CUE_OF_ARTEFACT, plant
from shortcut_tools.benchmarking.pairings import (
    UNBIASED,
    carriers,
    read_cells,
    train_and_validation,
)
from shortcut_tools.benchmarking.problem import Problem
from shortcut_tools.benchmarking.sources import animal_cell

CLASSES = ("dog or giraffe", "elephant or horse")


@lru_cache(maxsize=1)
def _photographs(root: Path, size: int) -> tuple[Split, Split]:
    """The pool of training and validation images, and the test images."""
    return read_cells([animal_cell(root, "photo", name.split(" or ")) for name in CLASSES], size)


def _planted(split: Split, marked: Mapping[str, np.ndarray]) -> Split:
    """The split with each named artefact in the images that are marked for it."""
    images = np.array(split.images[:])
    for name, has_it in marked.items():
        for index in np.flatnonzero(has_it):
            images[index] = plant(name, images[index], int(split.digests[index]))
    attributes = {name: np.where(has_it, "yes", "no") for name, has_it in marked.items()}
    return Split.of(images, split.labels, attributes)


@lru_cache(maxsize=1)
def _planted_test(artefacts: tuple[str, ...], root: Path, size: int) -> Split:
    """Each test image with every combination of the artefacts."""
    test = _photographs(root, size)[1]
    combinations = [
        {name: np.full(len(test), bool(on)) for name, on in zip(artefacts, states, strict=True)}
        for states in np.ndindex(*[2] * len(artefacts))
    ]
    return Split.joined([_planted(test, marked) for marked in combinations])


def planted(artefacts: Sequence[str], share: float, root: Path, size: int, seed: int) -> Problem:
    """Photographs in which `share` of one class bears each artefact, drawn independently."""
    pool, test = _photographs(root, size)[0], _planted_test(tuple(artefacts), root, size)

    def draw(rate: float) -> Dataset:
        splits = {}
        for name, positions in train_and_validation(pool, seed).items():
            part = pool.take(positions)
            marked = {a: carriers(part.labels, rate, generator(seed, name, a)) for a in artefacts}
            splits[name] = _planted(part, marked)
        return Dataset("planted", CLASSES, splits | {"test": test})

    cues = tuple(CUE_OF_ARTEFACT.get(name, name) for name in artefacts)
    return Problem(draw(share), tuple(artefacts), draw(UNBIASED), cues=cues)


def plain(label_noise: float, root: Path, size: int, seed: int) -> Problem:
    """Photographs with no shortcut. A share `label_noise` of the labels outside test is wrong."""
    pool, test = _photographs(root, size)
    wrong = generator(seed, "label noise").permutation(len(pool)) < label_noise * len(pool)
    pool = dataclasses.replace(pool, labels=np.where(wrong, 1 - pool.labels, pool.labels))
    splits = {name: pool.take(part) for name, part in train_and_validation(pool, seed).items()}
    return Problem(Dataset("plain", CLASSES, splits | {"test": test}))
