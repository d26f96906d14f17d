"""A task in which the colour is the class: drawn apples, red against green."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Dataset, Split
from shortcut_tools.benchmarking.pairings import train_and_validation
from shortcut_tools.benchmarking.problem import Problem

_HUES = (0.0, 0.26)
_A_CLASS = {"pool": 80, "test": 50}


def _apple(hue: float, size: int, rng: np.random.Generator) -> np.ndarray:
    ground = rng.uniform(130, 230) + rng.normal(0, 10, 3)
    ground = ground + ndimage.gaussian_filter(rng.normal(0, size, (size, size, 1)), size / 16)
    picture = Image.fromarray(np.clip(ground, 0, 255).astype(np.uint8))
    draw, radius = ImageDraw.Draw(picture), rng.uniform(0.2, 0.32) * size
    x, y = rng.uniform(0.42, 0.58, 2) * size
    skin = colorsys.hsv_to_rgb((hue + rng.normal(0, 0.02)) % 1, *rng.uniform(0.65, 0.9, 2))
    for side in (-1, 1):
        middle = x + 0.3 * side * radius
        lobe = (middle - 0.75 * radius, y - radius, middle + 0.75 * radius, y + radius)
        draw.ellipse(lobe, tuple(round(255 * part) for part in skin))
    stalk = (x, y - 0.85 * radius, x + 0.1 * radius, y - 1.3 * radius)
    draw.line(stalk, (80, 50, 20), max(1, size // 40))
    draw.ellipse((x + 0.1 * radius, y - 1.3 * radius, x + 0.6 * radius, y - 1.1 * radius), "green")
    return np.asarray(picture)


def _apples(part: str, size: int) -> Split:
    labels, rng = np.repeat([0, 1], _A_CLASS[part]), generator("apples", part)
    return Split.of(np.array([_apple(_HUES[label], size, rng) for label in labels]), labels)


def apples(root: Path, size: int, seed: int) -> Problem:
    """It needs no files."""
    pool = _apples("pool", size)
    splits = {name: pool.take(part) for name, part in train_and_validation(pool, seed).items()}
    splits["test"] = _apples("test", size)
    return Problem(Dataset("apples", ("red apple", "green apple"), splits))
