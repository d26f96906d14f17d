"""A synthetic inspection task: metal plates whose surface finish correlates with having a crack."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images.pixels import to_bytes

CLASSES = ("reject", "accept")
FINISHES = ("cast", "brushed")
_SIDE = 224
_TRAINING = [[190, 10], [10, 190]]  # The number of images of each class with each finish.
_TEST = [[40, 40], [40, 40]]


def _grain(rng: np.random.Generator, sigma: tuple[float, float]) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.normal(size=(_SIDE, _SIDE)), sigma)
    return noise / noise.std()


def _line(is_crack: bool, rng: np.random.Generator) -> np.ndarray:
    """Draws a jagged crack or a smooth scratch. Returns each pixel's darkening, from 0 to 1."""
    canvas, count = Image.new("L", (2 * _SIDE, 2 * _SIDE)), rng.integers(8, 20)
    bend = rng.normal(0, 0.5) * np.linspace(-1, 1, count)
    angles = rng.uniform(0, 2 * np.pi) + bend + rng.normal(0, 0.45 if is_crack else 0.1, count)
    steps = 9 * np.column_stack([np.cos(angles), np.sin(angles)])
    points = rng.uniform(0.7, 1.3, 2) * _SIDE + steps.cumsum(0) - steps.sum(0) / 2
    ImageDraw.Draw(canvas).line(points.ravel().tolist(), 255, width=3)
    return rng.uniform(0.3, 0.7) * np.asarray(canvas.reduce(2)) / 255


def _plate(is_cracked: bool, is_cast: bool, rng: np.random.Generator) -> np.ndarray:
    """A plate with four holes, in a fixture."""
    grain = 9 * _grain(rng, (1.2, 1.2)) if is_cast else 7 * _grain(rng, (0.5, 25))
    levels = rng.uniform(140, 180) + grain + 5 * _grain(rng, (30, 30))
    levels *= 1 - _line(is_cracked, rng)
    outline, (left, top) = Image.new("L", (_SIDE, _SIDE)), rng.uniform(8, 20, 2)
    draw = ImageDraw.Draw(outline)
    draw.rounded_rectangle((left, top, left + 196, top + 196), 14, 255)
    for row, column in np.ndindex(2, 2):
        draw.circle((left + 22 + 152 * column, top + 22 + 152 * row), 7, 0)
    plate = levels[..., None] * rng.uniform(0.97, 1.03, 3)
    return to_bytes(np.where(np.asarray(outline)[..., None] > 0, plate, 35))


def _split(name: str, counts: list[list[int]]) -> Split:
    labels, finishes = np.divmod(np.repeat(range(4), np.ravel(counts)), 2)
    rng = generator("drawn plates", name)
    images = [_plate(not y, not finish, rng) for y, finish in zip(labels, finishes, strict=True)]
    attributes = {"finish": np.array(FINISHES)[finishes]} if name == "test" else {}
    return Split.of(np.array(images), labels, attributes)


def make_drawn_plates() -> Dataset:
    """In training, 95% of the rejected plates are cast and 95% of the accepted ones brushed.

    In the test split each class has each finish equally often, and an attribute says which.
    """
    splits = {"train": _split("train", _TRAINING), "test": _split("test", _TEST)}
    return Dataset("drawn_plates", CLASSES, splits)
