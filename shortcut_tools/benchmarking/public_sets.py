"""Tasks from the public sets that papers on shortcuts use."""

import dataclasses
from functools import lru_cache
from pathlib import Path

import numpy as np

from shortcut_core.base.randomness import generator
from shortcut_core.config.data import DataConfig
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.loading import read_dataset
from shortcut_core.data.named import colored_digits
from shortcut_core.data.splits import carving
from shortcut_tools.benchmarking.experts import UNLABELED
from shortcut_tools.benchmarking.problem import Problem
from shortcut_tools.benchmarking.sources import located

_DIGITS = {"train": 6000, "validation": 1000}


@lru_cache(maxsize=1)
def _named(name: str, root: Path, size: int) -> Dataset:
    return read_dataset(DataConfig(dataset=name, data_dir=str(root), image_size=size))


def _as_published(dataset: Dataset, config: DataConfig) -> Dataset:
    """The test split stays whole, so that figures compare with the papers'."""
    return carving.complete(dataclasses.replace(dataset, published=True), config)


def bar(root: Path, size: int, seed: int) -> Problem:
    """Biased Action Recognition (Nam et al., 2020). The seed draws the validation split."""
    folder = located(root, "BAR as train/climbing", lambda f: (f / "train" / "climbing").is_dir())
    config = DataConfig(dataset=str(folder), image_size=size, split_seed=seed)
    return Problem(_as_published(read_dataset(config), config))


def bar_with_unlabeled(root: Path, size: int, seed: int) -> Problem:
    """BAR, scored on every second test image. The unlabelled images are drawn from the others."""
    dataset = bar(root, size, seed).dataset
    test, rows = dataset.splits["test"], np.arange(len(dataset.splits["test"]))
    drawn = generator(seed, "unlabelled").permutation(rows[::2])[:UNLABELED]
    halved = dataclasses.replace(dataset, splits={**dataset.splits, "test": test.take(rows[1::2])})
    return Problem(halved, unlabeled={"images": test.take(np.sort(drawn))})


def colored_mnist(conflicting: float, root: Path, size: int, seed: int) -> Problem:
    """MNIST in ten colours, which in the training images nearly always predict the digit."""
    located(root, "MNIST's IDX files", lambda folder: any(folder.glob("t10k-images*")))
    digits = carving.complete(_named("mnist", root, size), DataConfig())
    drawn = {
        name: carving.sample(split, _DIGITS.get(name), seed, name)
        for name, split in digits.splits.items()
    }
    digits = dataclasses.replace(digits, splits=drawn)
    return Problem(
        colored_digits.colored_mnist(digits, conflicting, seed),
        ("color",),
        cues=("color", "exposure"),
    )


def demo_digits(root: Path, size: int, seed: int) -> Problem:
    """The dataset `colored_digits`, which needs no files."""
    digits = colored_digits.make_colored_digits()
    return Problem(_as_published(digits, DataConfig(split_seed=seed)), ("color",))


def waterbirds(root: Path, size: int, seed: int) -> Problem:
    """Waterbirds (Sagawa et al., 2020), in its official splits."""
    folder = located(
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
    located(root, "CelebA's list_attr_celeba", lambda f: any(f.glob("list_attr_celeba.*")))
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
