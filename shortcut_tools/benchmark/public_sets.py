"""Tasks from the public sets that papers on shortcuts use."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.config.data import DataConfig
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.loading import read_dataset
from shortcut_core.data.named import colored_digits
from shortcut_core.data.paths.walking import find_folder
from shortcut_core.data.splits import carving
from shortcut_tools.benchmark.animals import carriers
from shortcut_tools.benchmark.problem import MissingData, Problem

_FACES_A_CLASS = {"train": 600, "validation": 200, "test": 500}
_DIGITS = {"train": 6000, "validation": 1000}
_YOUNG, _OLD = (18, 29), (45, 200)


def _located(root: Path, what: str, holds: Callable[[Path], bool]) -> Path:
    folder = find_folder(root, holds)
    if folder is None:
        raise MissingData(f"{root} does not hold {what}.")
    return folder


@lru_cache(maxsize=1)
def _named(name: str, root: Path, size: int) -> Dataset:
    return read_dataset(DataConfig(dataset=name, data_dir=str(root), image_size=size))


def _as_published(dataset: Dataset, config: DataConfig) -> Dataset:
    """The test split stays whole, so that figures compare with the papers'."""
    return carving.complete(dataclasses.replace(dataset, published=True), config)


def bar(root: Path, size: int, seed: int) -> Problem:
    """Biased Action Recognition (Nam et al., 2020). The seed draws the validation split."""
    folder = _located(root, "BAR as train/climbing", lambda f: (f / "train" / "climbing").is_dir())
    config = DataConfig(dataset=str(folder), image_size=size, split_seed=seed)
    return Problem(_as_published(read_dataset(config), config))


def colored_mnist(conflicting: float, root: Path, size: int, seed: int) -> Problem:
    """MNIST in ten colours, of which the training images' nearly always tell the digit."""
    _located(root, "MNIST's IDX files", lambda folder: any(folder.glob("t10k-images*")))
    digits = carving.complete(_named("mnist", root, size), DataConfig())
    drawn = {
        name: carving.sample(split, _DIGITS.get(name), seed, name)
        for name, split in digits.splits.items()
    }
    digits = dataclasses.replace(digits, splits=drawn)
    return Problem(colored_digits.colored_mnist(digits, conflicting, seed), ("color",))


def demo_digits(root: Path, size: int, seed: int) -> Problem:
    """The dataset `colored_digits`, which needs no files."""
    digits = colored_digits.make_colored_digits()
    return Problem(_as_published(digits, DataConfig(split_seed=seed)), ("color",))


def utkface(share: float, root: Path, size: int, seed: int) -> Problem:
    """Gender, where `share` of the men are over 44 and as many of the women are 18 to 29."""
    _located(root, "UTKFace's files", lambda folder: any(folder.glob("*_*_*.chip.jpg")))
    faces = _named("utkface", root, size)
    everyone = faces.splits["train"]
    ages = everyone.attributes["age"]
    young, old = ((low <= ages) & (ages <= high) for low, high in (_YOUNG, _OLD))
    everyone = Split(
        everyone.images, everyone.labels, everyone.digests, {"age": np.where(old, "old", "young")}
    )
    # The same faces serve every seed, and a split takes each group's from its own stretch of them.
    order = generator("faces").permutation(np.unique(everyone.digests, return_index=True)[1])
    groups = [
        [order[(is_age & (everyone.labels == label))[order]] for is_age in (old, young)]
        for label in range(2)
    ]
    if min(len(group) for pair in groups for group in pair) < sum(_FACES_A_CLASS.values()):
        raise UserError(f"{root} holds only a part of UTKFace, and this task needs all of it.")

    def draw(rate: float) -> Dataset:
        drawn, start = {}, 0
        for name, count in _FACES_A_CLASS.items():
            labels = np.repeat([0, 1], count)
            rng = generator(name) if name == "test" else generator(seed, name)
            is_young = carriers(labels, 0.5 if name == "test" else rate, rng)
            stretch = slice(start, start + count)
            older, younger = (
                np.concatenate([pair[age][stretch] for pair in groups]) for age in range(2)
            )
            drawn[name] = everyone.take(np.where(is_young, younger, older))
            start += count
        return Dataset("utkface", faces.classes, drawn)

    return Problem(draw(share), ("age",), draw(0.5))


def waterbirds(root: Path, size: int, seed: int) -> Problem:
    """Waterbirds (Sagawa et al., 2020), in its official splits."""
    folder = _located(
        root,
        "Waterbirds: metadata.csv beside the folders of species",
        lambda f: (f / "metadata.csv").is_file() and any(f.glob("001.*")),
    )
    config = DataConfig(
        dataset=str(folder / "metadata.csv"),
        path_column="img_filename",
        label_column="y",
        image_size=size,
    )
    birds = dataclasses.replace(read_dataset(config), classes=("landbird", "waterbird"))
    return Problem(_as_published(birds, config), ("place",))


def celeba(root: Path, size: int, seed: int) -> Problem:
    """Blond hair in CelebA, where few of the blond are men (Sagawa et al., 2020)."""
    _located(root, "CelebA's list_attr_celeba", lambda f: any(f.glob("list_attr_celeba.*")))
    faces = _named("celeba", root, size)
    relabelled = {
        name: dataclasses.replace(
            split,
            labels=split.attributes["blond_hair"].astype(np.int32),
            attributes={"male": split.attributes["male"]},
        )
        for name, split in faces.splits.items()
    }
    faces = dataclasses.replace(faces, classes=("not blond", "blond"), splits=relabelled)
    return Problem(carving.complete(faces, DataConfig()), ("male",))
