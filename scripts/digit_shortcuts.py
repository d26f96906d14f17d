"""Writes MNIST's 3s, 5s and 8s with a shortcut that is neither a colour nor a position.

usage: python scripts/digit_shortcuts.py thickness|grain MNIST_FOLDER OUT.npz

The attribute `level` says which of three levels an image has, for `diffdiv --cues=label,level`.
"""

import sys

import numpy as np
from scipy import ndimage

from shortcut_core.base.randomness import generator
from shortcut_core.config.settings import Settings
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.pixels import to_bytes
from shortcut_core.data.loading import load_dataset

DIGITS = (3, 5, 8)
_SAME_LEVEL = 0.5  # So many images take their own digit's level, and the rest a random one.
_ZOOM = 4


def thickness(image: np.ndarray, level: int, rng: np.random.Generator) -> np.ndarray:
    """Redraws the strokes along their middle lines, about 1.5, 3 or 4.5 px wide."""
    depth = ndimage.distance_transform_edt(ndimage.zoom(image, _ZOOM, order=1) > 100)
    middle = (depth > 0) & (depth >= ndimage.maximum_filter(depth, 3) - 0.5)
    stroke = ndimage.distance_transform_edt(~middle) <= (2, 5, 8)[level]
    return 255 * stroke.reshape(len(image), _ZOOM, -1, _ZOOM).mean((1, 3))


def grain(image: np.ndarray, level: int, rng: np.random.Generator) -> np.ndarray:
    """Adds noise of one strength, whose specks are fine, middling or coarse."""
    noise = ndimage.gaussian_filter(rng.standard_normal(image.shape), (0, 0.8, 2)[level])
    return 50 + 0.6 * image + 22 * (noise - noise.mean()) / noise.std()


def main(shortcut: str, folder: str, out: str) -> None:
    plant, rng = {"thickness": thickness, "grain": grain}[shortcut], generator(shortcut)
    mnist = Split.joined(
        list(load_dataset(Settings(dataset="mnist", data_dir=folder)).splits.values())
    )
    chosen = mnist.take(np.flatnonzero(np.isin(mnist.labels, DIGITS)))
    own, other = np.searchsorted(DIGITS, chosen.labels), rng.integers(3, size=len(chosen))
    levels = np.where(rng.random(len(chosen)) < _SAME_LEVEL, own, other)
    pairs = zip(chosen.images[:][..., 0], levels, strict=True)
    images = np.array([to_bytes(plant(image, level, rng)) for image, level in pairs])
    np.savez(out, images=images, labels=chosen.labels, level=levels)


if __name__ == "__main__":
    main(*sys.argv[1:])
