"""ColorDSprites, drawn at any size from the geometry of dSprites (Matthey et al., 2017)."""

import math
from collections.abc import Mapping

import numpy as np

from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import slices
from shortcut_core.config.data import DataConfig
from shortcut_core.data.cache import hold
from shortcut_core.data.dataset import Dataset, Split

SHAPES = ("square", "ellipse", "heart")
COLORS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "white": (255, 255, 255)}
SYMMETRY = np.array([np.pi / 2, np.pi, 2 * np.pi])  # The rotation that leaves each shape unchanged.
SCALES = np.linspace(0.5, 1, 6)
CUES = ("color", "orientation", "scale", "shape")
DIAGONAL_COUNT = 6_000
MIXED_COUNT = 16_000
_NATIVE_SIZE = 64


def _heart_outline() -> tuple[np.ndarray, np.ndarray]:
    """Returns the heart's outline in polar coordinates: angles and radii."""
    t = np.linspace(0, 2 * np.pi, 4096, endpoint=False)
    x = 9.6 * np.sin(t) ** 3
    y = -0.663 * (13 * np.cos(t) - 5 * np.cos(2 * t) - 2 * np.cos(3 * t) - np.cos(4 * t)) - 1.45
    return np.arctan2(y, x), np.hypot(x, y)


def silhouettes(
    shape: np.ndarray, scale: np.ndarray, angle: np.ndarray, position: np.ndarray, size: int
) -> np.ndarray:
    """bool [N, size, size]. `angle` is counter-clockwise; `position` [N, 2] is (x, y) in [0, 1]."""
    centres = (np.arange(size, dtype=np.float32) + 0.5) * (_NATIVE_SIZE / size)
    left, top, cos, sin = (
        value.astype(np.float32)[:, None, None]
        for value in (*(16 + 32 * position.T), np.cos(angle) / scale, np.sin(angle) / scale)
    )
    dx, dy = centres[None, None, :] - left, centres[None, :, None] - top
    x, y = cos * dx - sin * dy, sin * dx + cos * dy
    inside = np.where(
        (shape == 0)[:, None, None],
        np.maximum(abs(x), abs(y)) <= 9.6,
        (x / 12.76) ** 2 + (y / 7.22) ** 2 <= 1,
    )
    inside[shape == 2] = False
    near = (shape == 2)[:, None, None] & (x * x + y * y < 14**2)
    reach = np.interp(np.arctan2(y[near], x[near]), *_heart_outline(), period=2 * np.pi)
    inside[near] = np.hypot(x[near], y[near]) <= reach
    return inside


def render(cues: Mapping[str, np.ndarray], size: int, rng: np.random.Generator) -> np.ndarray:
    """Draws random sprites, uint8 [N, size, size, 3], with the given class of each cue.

    A scale class is two of dSprites' six scales. An orientation class is a third of the shape's
    own symmetry. Below 64 px, edge pixels average several samples, as in a shrunken image.
    """
    count = len(cues["shape"])
    scale = SCALES[2 * cues["scale"] + rng.integers(2, size=count)]
    angle = (cues["orientation"] + rng.random(count)) / 3 * SYMMETRY[cues["shape"]]
    position = rng.integers(32, size=(count, 2)) / 31
    samples = math.ceil(_NATIVE_SIZE / size)
    inside = silhouettes(cues["shape"], scale, angle, position, size * samples)
    shifts = range(samples)
    cover = sum(
        inside[:, i::samples, j::samples] / np.float32(samples**2) for i in shifts for j in shifts
    )
    colors = np.array(list(COLORS.values()), np.float32)[cues["color"]]
    return np.rint(np.asarray(cover)[..., None] * colors[:, None, None, :]).astype(np.uint8)


def make_color_dsprites(settings: DataConfig) -> Dataset:
    """Returns sprites labelled by shape, with each cue's class (0, 1 or 2) as an attribute.

    Only one random sprite in 27 is on the diagonal, where all four cues agree, so extra ones are
    drawn. White, colour class 3, belongs to no label and so is never on the diagonal.
    """
    rng = generator(settings.split_seed, "sprites")
    size = settings.image_size or _NATIVE_SIZE
    diagonal_count = 2 * settings.max_train_images if settings.max_train_images else DIAGONAL_COUNT
    mixed_count = min(MIXED_COUNT, 3_000 + 4 * diagonal_count)
    diagonal = np.arange(diagonal_count) % 3
    cues = {
        cue: np.concatenate([diagonal, rng.integers(3 + (cue == "color"), size=mixed_count)])
        for cue in CUES
    }
    parts = slices(diagonal_count + mixed_count, max(1, 2**20 // max(size, _NATIVE_SIZE) ** 2))
    drawn = (render({cue: cues[cue][part] for cue in CUES}, size, rng) for part in parts)
    split = Split.of(hold(drawn, settings), cues["shape"], cues)
    return Dataset("color_dsprites", SHAPES, {"train": split})
