"""Tasks made from the animals of PACS (Li et al., 2017), with a cue tied to one of two classes.

Each class holds two animals, which doubles the images and makes the task hard enough for a
shortcut to pay. The first 110 files of each animal, by name, train and validate, and the next
100 at most test. Methods get pixels alone, as the files' names would give the style away.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images.reading import read_image
from shortcut_core.data.paths.walking import files_below, find_folder
from shortcut_core.data.splits.carving import held_out, sample_positions
from shortcut_tools.benchmark.artefacts import plant
from shortcut_tools.benchmark.problem import MissingData, Problem

CLASSES = ("dog or giraffe", "elephant or horse")
EXAMPLES = 20
_LABELS = {"dog": 0, "giraffe": 0, "elephant": 1, "horse": 1}
_POOL_FILES = 110
_TEST_FILES = 100
_VALIDATION_FRACTION = 0.15
_UNBIASED = 0.5


@lru_cache(maxsize=2)
def _read_style(root: Path, style: str, size: int) -> tuple[Split, Split]:
    """The images of one style that train and validate, and those that test."""
    folder = find_folder(root, lambda f: all((f / style / name).is_dir() for name in _LABELS))
    if folder is None:
        raise MissingData(f"{root} holds no PACS images as {style}/dog, {style}/horse and so on.")
    paths = {animal: files_below(folder / style / animal) for animal in _LABELS}
    if min(map(len, paths.values())) <= _POOL_FILES:
        raise UserError(f"{folder / style} has too few images: each animal needs over 110.")

    def read(part: slice) -> Split:
        chosen = [(path, _LABELS[animal]) for animal in paths for path in paths[animal][part]]
        images = [read_image(Path(path), (size, size, 3)) for path, _ in chosen]
        return Split.of(np.stack(images), [label for _, label in chosen])

    return read(slice(_POOL_FILES)), read(slice(_POOL_FILES, _POOL_FILES + _TEST_FILES))


def carriers(labels: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Marks `share` of the first class's images, and 1 - `share` of the second's."""
    marked = np.zeros(len(labels), bool)
    for label, rate in enumerate((share, 1 - share)):
        members = rng.permutation(np.flatnonzero(labels == label))
        marked[members[: round(rate * len(members))]] = True
    return marked


def _train_and_validation(pool: Split, seed: int) -> dict[str, np.ndarray]:
    held = held_out(pool.labels, pool.digests, _VALIDATION_FRACTION, generator(seed, "validation"))
    return {"train": np.flatnonzero(~held), "validation": np.flatnonzero(held)}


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
    test = _read_style(root, "photo", size)[1]
    combinations = [
        {name: np.full(len(test), bool(on)) for name, on in zip(artefacts, states, strict=True)}
        for states in np.ndindex(*[2] * len(artefacts))
    ]
    return Split.joined([_planted(test, marked) for marked in combinations])


def planted(artefacts: Sequence[str], share: float, root: Path, size: int, seed: int) -> Problem:
    """Photographs in which `share` of one class bears each artefact, drawn independently."""
    pool, test = _read_style(root, "photo", size)[0], _planted_test(tuple(artefacts), root, size)

    def draw(rate: float) -> Dataset:
        splits = {}
        for name, positions in _train_and_validation(pool, seed).items():
            part = pool.take(positions)
            marked = {a: carriers(part.labels, rate, generator(seed, name, a)) for a in artefacts}
            splits[name] = _planted(part, marked)
        return Dataset("planted", CLASSES, splits | {"test": test})

    return Problem(draw(share), tuple(artefacts), draw(_UNBIASED))


def styled(share: float, root: Path, size: int, seed: int) -> Problem:
    """`share` of one class is cartoons, and as much of the other is photographs.

    When that is all of them, nothing tells style from class, and the task gives 20 examples.
    """
    photos, test_photos = _read_style(root, "photo", size)
    cartoons, test_cartoons = _read_style(root, "cartoon", size)

    def both_styles(photo: Split, cartoon: Split) -> Split:
        styles = np.repeat(["photo", "cartoon"], [len(photo), len(cartoon)])
        return dataclasses.replace(Split.joined([photo, cartoon]), attributes={"style": styles})

    pool, test = both_styles(photos, cartoons), both_styles(test_photos, test_cartoons)

    def draw(rate: float) -> Dataset:
        splits = {}
        for name, positions in _train_and_validation(photos, seed).items():
            is_cartoon = carriers(photos.labels[positions], rate, generator(seed, name, "style"))
            splits[name] = pool.take(positions + len(photos) * is_cartoon)
        return Dataset("pacs", CLASSES, splits | {"test": test})

    examples = None
    if share == 1:
        conflicting = np.flatnonzero((pool.attributes["style"] == "cartoon") == (pool.labels == 1))
        chosen = conflicting[sample_positions(pool.labels[conflicting], EXAMPLES, seed)]
        examples = dataclasses.replace(pool.take(chosen), attributes={})
    return Problem(draw(share), ("style",), draw(_UNBIASED), examples)


def plain(label_noise: float, root: Path, size: int, seed: int) -> Problem:
    """Photographs with no shortcut. A share `label_noise` of the labels outside test is wrong."""
    pool, test = _read_style(root, "photo", size)
    wrong = generator(seed, "label noise").permutation(len(pool)) < label_noise * len(pool)
    pool = dataclasses.replace(pool, labels=np.where(wrong, 1 - pool.labels, pool.labels))
    splits = {name: pool.take(part) for name, part in _train_and_validation(pool, seed).items()}
    return Problem(Dataset("plain", CLASSES, splits | {"test": test}))
