"""Parts from which cues make their swaps."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from shortcut_core.cues.cue import Swap
from shortcut_core.data.images.pixels import bounding_box, to_bytes

_FADE = 0.02  # Of the side.
_MARGIN = 0.08  # Of the room that a mark has to move in.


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


def blended(image: np.ndarray, donor: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The donor's pixels inside `mask`, [H, W], fading into the image's own just outside it."""
    if not mask.any():
        return image
    fade = 1 + _FADE * min(mask.shape)
    share = np.maximum(0, 1 - ndimage.distance_transform_edt(~mask) / fade)[..., None]
    return share * donor + (1 - share) * image


def blend_inside(mask: np.ndarray) -> Swap:
    """As `copy_inside`, without the hard edge that a model could learn to look for."""
    return pairwise(lambda image, donor, rng: blended(image, donor, mask))


def transplant_marks(locate: Callable[[np.ndarray], np.ndarray]) -> Swap:
    """A Swap that covers an image's own mark, and pastes in the real pixels of the donor's.

    `locate` gives the mask of each image's mark, [n, H, W], which is empty if it has none.
    """

    def swap(images: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        edited = []
        for image, own, donor, theirs in zip(
            images, locate(images), donors, locate(donors), strict=True
        ):
            halfway = np.roll(image, np.array(own.shape) // 2, (0, 1))
            edited.append(blended(blended(image, halfway, own), *_aside(donor, theirs, rng)))
        return to_bytes(np.array(edited))

    return swap


def _aside(
    image: np.ndarray, mask: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Both, moved so that the mask lies at a random place along the edge, off the subject."""
    if not mask.any():
        return image, mask
    top, left, bottom, right = bounding_box(mask)
    room = np.array(mask.shape) - (bottom - top, right - left)
    place = rng.permutation([rng.random(), rng.choice([_MARGIN, 1 - _MARGIN])])
    shift = np.rint(place * room).astype(int) - (top, left)
    return np.roll(image, shift, (0, 1)), np.roll(mask, shift, (0, 1))


def matched_histogram(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`values` in their own order, with the distribution of `wanted`, which has as many."""
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(np.sort(wanted, None).astype(float), np.cumsum(counts) - counts)
    return (sums / counts)[level].reshape(values.shape)
