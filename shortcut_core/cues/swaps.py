"""Parts from which cues make their swaps."""

from collections.abc import Callable

import numpy as np

from shortcut_core.cues.cue import Swap
from shortcut_core.data.images.pixels import to_bytes


def pairwise(swap_one: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]) -> Swap:
    """Makes a Swap from a function of one image and its donor, which may give floats in 0..255."""

    def swap(images: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        swapped = np.empty_like(images)
        for index, (image, donor) in enumerate(zip(images, donors, strict=True)):
            swapped[index] = to_bytes(swap_one(image, donor, rng))
        return swapped

    return swap


def copy_inside(mask: np.ndarray) -> Swap:
    """A Swap that takes the donors' pixels where `mask`, [H, W], is set."""

    def swap(images: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.where(mask[..., None], donors, images)

    return swap
