"""Colored MNIST, after Nam et al., 2020: digits whose colour predicts their class."""

import dataclasses

import numpy as np

from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.named.mnist import read_mnist_5k
from shortcut_core.data.splits.carving import held_out

COLORS = {
    "red": (230, 25, 25),
    "green": (40, 200, 60),
    "blue": (40, 80, 255),
    "yellow": (250, 235, 30),
    "magenta": (240, 40, 230),
    "cyan": (50, 235, 240),
    "orange": (250, 135, 30),
    "violet": (140, 50, 200),
    "pink": (250, 175, 200),
    "teal": (10, 130, 130),
}
_COLOR_NOISE = 4.0  # The standard deviation of an image's colour, in grey levels.
_UNIFORM = 0.9  # With this share of conflicting images, every digit takes every colour equally.


def colored(split: Split, conflicting: float, rng: np.random.Generator) -> Split:
    """Colours grey digits by class, except for a share `conflicting`, which get another colour.

    The attribute `color` names each image's colour.
    """
    others = rng.permutation(len(split))[: round(conflicting * len(split))]
    colors = split.labels.copy()
    colors[others] = (colors[others] + rng.integers(1, len(COLORS), len(others))) % len(COLORS)
    inks = np.array(list(COLORS.values()))[colors] + rng.normal(0, _COLOR_NOISE, (len(split), 3))
    inks = np.clip(inks / 255, 0, 1).astype(np.float32)
    images = np.rint(split.images[:] * inks[:, None, None]).astype(np.uint8)
    return Split.of(images, split.labels, {"color": np.array(list(COLORS))[colors]})


def colored_mnist(digits: Dataset, conflicting: float, seed: int) -> Dataset:
    """Colours the splits of MNIST. In the test split, colour is independent of the class."""
    splits = {
        name: colored(split, _UNIFORM if name == "test" else conflicting, generator(seed, name))
        for name, split in digits.splits.items()
    }
    return dataclasses.replace(digits, splits=splits)


def make_colored_digits() -> Dataset:
    """Returns mnist_5k with 99% of training digits and 50% of test digits in their class's colour.

    The test split's attribute `color` is "usual" or "other".
    """
    digits = read_mnist_5k()
    everything = digits.splits["train"]
    rng = generator("colored digits")
    held = held_out(everything.labels, everything.digests, 0.2, rng)
    train = colored(everything.take(np.flatnonzero(~held)), 0.01, rng)
    test = colored(everything.take(np.flatnonzero(held)), 0.5, rng)
    usual = test.attributes["color"] == np.array(list(COLORS))[test.labels]
    splits = {
        "train": dataclasses.replace(train, attributes={}),
        "test": dataclasses.replace(test, attributes={"color": np.where(usual, "usual", "other")}),
    }
    return Dataset("colored_digits", digits.classes, splits)
