"""Tasks whose classes only an expert can tell, and whose shortcut is a material or a laboratory.

Methods get pixels alone, as the files' names would give the condition away.
"""

import dataclasses
from functools import lru_cache
from pathlib import Path

import numpy as np

from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images.reading import read_image
from shortcut_tools.benchmarking.expert_sources import ExpertData
from shortcut_tools.benchmarking.pairings import EXAMPLES, train_and_validation
from shortcut_tools.benchmarking.problem import Problem

UNLABELED = 200
RARE_SHARE = 0.2


@lru_cache(maxsize=1)
def read_groups(data: ExpertData, root: Path, size: int) -> tuple[Split, Split]:
    """The pool from which training images are drawn, and the test split."""
    cells = {
        (label, condition): data.cell(root, name, condition)
        for label, name in enumerate(data.classes)
        for condition in data.conditions
    }

    def read(part: str) -> Split:
        rows = [(*group, path) for group, cell in cells.items() for path in getattr(cell, part)]
        labels, conditions, paths = zip(*rows, strict=True)
        images = np.stack([read_image(path, (size, size, 3)) for path in paths])
        return Split.of(images, labels, {data.attribute: conditions})

    return read("pool"), read("test")


def draw_groups(
    labels: np.ndarray, conditions: np.ndarray, counts: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """The positions of the first `counts[label, condition]` images of each group in `order`."""
    taken = [
        order[(labels[order] == label) & (conditions[order] == condition)][:count]
        for (label, condition), count in np.ndenumerate(counts)
    ]
    return np.sort(np.concatenate(taken))


def biased_counts(data: ExpertData, share: float | None, turn: int) -> np.ndarray:
    """The images of each group, [classes, conditions]. With no `share`, all are equally many.

    Class i has condition i + `turn` in `share` of its images, and the others evenly in the rest.
    """
    classes, conditions = len(data.classes), len(data.conditions)
    share = 1 / conditions if share is None else share
    each_other = round((1 - share) * data.images_per_class / (conditions - 1) + 1e-9)
    counts = np.full((classes, conditions), each_other)
    usual = (np.arange(classes) + turn) % conditions
    counts[np.arange(classes), usual] = data.images_per_class - each_other * (conditions - 1)
    return counts


def expert(
    data: ExpertData, share: float | None, turn: int, root: Path, size: int, seed: int
) -> Problem:
    """One draw of training images, with the arguments of `biased_counts`."""
    pool, test = read_groups(data, root, size)
    conditions = np.array([data.conditions.index(c) for c in pool.attributes[data.attribute]])
    order = generator(seed, "expert draw").permutation(len(pool))

    def dataset(positions: np.ndarray) -> Dataset:
        drawn = pool.take(positions)
        splits = {
            name: drawn.take(part) for name, part in train_and_validation(drawn, seed).items()
        }
        return Dataset(data.attribute, data.classes, splits | {"test": test})

    def draw(counts: np.ndarray, order: np.ndarray) -> np.ndarray:
        return draw_groups(pool.labels, conditions, counts, order)

    counts = biased_counts(data, share, turn)
    trained = draw(counts, order)
    unbiased = dataset(draw(biased_counts(data, None, turn), order))
    unused = order[~np.isin(order, trained)]

    def others(counts: np.ndarray) -> Split:
        return dataclasses.replace(pool.take(draw(counts, unused)), attributes={})

    def in_use(class_shares: np.ndarray) -> Split:
        each = np.rint(UNLABELED * class_shares / len(data.conditions)).astype(int)
        return others(np.broadcast_to(each[:, None], counts.shape))

    classes = len(data.classes)
    rare = np.where(np.arange(classes) == 0, RARE_SHARE, (1 - RARE_SHARE) / (classes - 1))
    balanced = in_use(np.full(classes, 1 / classes))
    problem = Problem(dataset(trained), (data.attribute,), unbiased, unlabeled={"images": balanced})
    if share != 1:
        return problem
    return dataclasses.replace(
        problem,
        examples=others(np.where(counts == 0, EXAMPLES // np.sum(counts == 0), 0)),
        unlabeled={"images": balanced, "unlabeled": balanced, "rare": in_use(rare)},
    )


def one_condition(data: ExpertData, root: Path, size: int, seed: int) -> Problem:
    """Every training and test image has the first condition, so there is no shortcut."""
    pool, test = (
        split.take(np.flatnonzero(split.attributes[data.attribute] == data.conditions[0]))
        for split in read_groups(data, root, size)
    )
    order = generator(seed, "expert draw").permutation(len(pool))
    counts = np.full((len(data.classes), 1), data.images_per_class)
    drawn = pool.take(draw_groups(pool.labels, np.zeros(len(pool), int), counts, order))
    splits = {name: drawn.take(part) for name, part in train_and_validation(drawn, seed).items()}
    return Problem(Dataset(data.attribute, data.classes, splits | {"test": test}))
