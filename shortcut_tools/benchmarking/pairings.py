"""Tasks with a real shortcut: two classes whose images are of two kinds, such as two styles.

Methods get pixels alone, as the files' names would give the kind away.
"""

import dataclasses
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images.reading import read_image
from shortcut_core.data.splits.carving import held_out, sample_positions
from shortcut_tools.benchmarking.problem import Problem
from shortcut_tools.benchmarking.sources import Cell, Pairing

EXAMPLES = 20
UNBIASED = 0.5
_VALIDATION_FRACTION = 0.15


def carriers(labels: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Marks `share` of the first class's images, and 1 - `share` of the second's."""
    marked = np.zeros(len(labels), bool)
    for label, rate in enumerate((share, 1 - share)):
        members = rng.permutation(np.flatnonzero(labels == label))
        marked[members[: round(rate * len(members))]] = True
    return marked


def train_and_validation(pool: Split, seed: int) -> dict[str, np.ndarray]:
    """The positions in `pool` of the training images and of the validation images."""
    held = held_out(pool.labels, pool.digests, _VALIDATION_FRACTION, generator(seed, "validation"))
    return {"train": np.flatnonzero(~held), "validation": np.flatnonzero(held)}


def read_cells(cells: Sequence[Cell], size: int) -> tuple[Split, Split]:
    """The pool of training and validation images, and the test images. Each cell is a class."""

    def read(by_class: Sequence[Sequence[Path]]) -> Split:
        images = [read_image(path, (size, size, 3)) for paths in by_class for path in paths]
        return Split.of(np.stack(images), np.repeat([0, 1], list(map(len, by_class))))

    return read([cell.pool for cell in cells]), read([cell.test for cell in cells])


@lru_cache(maxsize=1)
def read_pairing(pairing: Pairing, root: Path, size: int) -> tuple[Split, Split]:
    """The pool and the test split, each with all of the first kind before all of the second."""
    by_kind = [
        read_cells([pairing.cell(root, label, kind) for label in (0, 1)], size) for kind in (0, 1)
    ]
    pool, test = (
        dataclasses.replace(
            Split.joined(parts),
            attributes={pairing.attribute: np.repeat(pairing.kinds, list(map(len, parts)))},
        )
        for parts in zip(*by_kind, strict=True)
    )
    return pool, test


def paired(
    pairing: Pairing, share: float, names: tuple[str, str] | None, root: Path, size: int, seed: int
) -> Problem:
    """`share` of the first class is of the first kind, and as much of the second is not.

    With a share of 1 the kind and the class cannot be told apart, so the task has 20 examples.
    `names` take the place of the classes' own.
    """
    pool, test = read_pairing(pairing, root, size)
    count = len(pool) // 2
    places = pool.take(np.arange(count))

    def draw(rate: float) -> Dataset:
        splits = {}
        for name, positions in train_and_validation(places, seed).items():
            is_first = carriers(places.labels[positions], rate, generator(seed, name, "style"))
            splits[name] = pool.take(positions + count * ~is_first)
        return Dataset(pairing.attribute, names or pairing.classes, splits | {"test": test})

    examples = None
    if share == 1:
        conflicting = np.flatnonzero((np.arange(len(pool)) < count) == (pool.labels == 1))
        chosen = conflicting[sample_positions(pool.labels[conflicting], EXAMPLES, seed)]
        examples = dataclasses.replace(pool.take(chosen), attributes={})
    unbiased = draw(UNBIASED)
    unlabeled = {"unlabeled": dataclasses.replace(unbiased.splits["train"], attributes={})}
    return Problem(
        draw(share), (pairing.attribute,), unbiased, examples, unlabeled if examples else {}
    )


def kind_as_class(
    pairing: Pairing, names: tuple[str, str], root: Path, size: int, seed: int
) -> Problem:
    """The kinds are the classes, so what looks like a shortcut is the task."""

    def relabelled(split: Split) -> Split:
        is_second = split.attributes[pairing.attribute] == pairing.kinds[1]
        return Split(split.images, is_second.astype(np.int32), split.digests, {})

    pool, test = map(relabelled, read_pairing(pairing, root, size))
    splits = {name: pool.take(part) for name, part in train_and_validation(pool, seed).items()}
    return Problem(Dataset(pairing.attribute, names, splits | {"test": test}))
