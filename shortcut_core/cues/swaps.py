"""Building blocks for the cues' swaps."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from shortcut_core.cues.cue import Swap
from shortcut_core.data.images.pixels import bounding_box, to_bytes

_FADE = 0.02  # Of the side.
_MARGIN = 0.08  # As a share of the range of positions that a mark can take.


def pairwise(swap_one: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]) -> Swap:
    """Makes a Swap from a function of one image and its donor. It may return floats in 0..255."""

    def swap(images: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        swapped = np.empty_like(images)
        for index, (image, donor) in enumerate(zip(images, donors, strict=True)):
            swapped[index] = to_bytes(swap_one(image, donor, rng))
        return swapped

    return swap


def copy_inside(mask: np.ndarray) -> Swap:
    """Returns a Swap that copies the donors' pixels where `mask`, [H, W], is set."""

    def swap(images: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.where(mask[..., None], donors, images)

    return swap


def blended(image: np.ndarray, donor: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Pastes the donor's pixels inside `mask`, [H, W], with a soft edge just outside the mask."""
    if not mask.any():
        return image
    fade = 1 + _FADE * min(mask.shape)
    share = np.maximum(0, 1 - ndimage.distance_transform_edt(~mask) / fade)[..., None]
    return share * donor + (1 - share) * image


def blend_inside(mask: np.ndarray) -> Swap:
    """Like `copy_inside`, but without the hard edge that a model could learn to look for."""
    return pairwise(lambda image, donor, rng: blended(image, donor, mask))


def transplant_marks(locate: Callable[[np.ndarray], np.ndarray]) -> Swap:
    """Returns a Swap that covers an image's own mark and pastes in the pixels of the donor's mark.

    `locate` returns the mask of each image's mark, [n, H, W], which is empty if it has none.
    """

    def swap(images: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        edited = []
        for image, own, donor, theirs in zip(
            images, locate(images), donors, locate(donors), strict=True
        ):
            halfway = np.roll(image, np.array(own.shape) // 2, (0, 1))
            edited.append(
                blended(blended(image, halfway, own), *_moved_to_edge(donor, theirs, rng))
            )
        return to_bytes(np.array(edited))

    return swap


def _moved_to_edge(
    image: np.ndarray, mask: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Shifts the image and its mask to put the mask somewhere near an edge, off the subject."""
    if not mask.any():
        return image, mask
    top, left, bottom, right = bounding_box(mask)
    room = np.array(mask.shape) - (bottom - top, right - left)
    place = rng.permutation([rng.random(), rng.choice([_MARGIN, 1 - _MARGIN])])
    shift = np.rint(place * room).astype(int) - (top, left)
    return np.roll(image, shift, (0, 1)), np.roll(mask, shift, (0, 1))


def matched_histogram(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Returns `values` with the histogram of `wanted`, keeping their ranks. Sizes must be equal."""
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(np.sort(wanted, None).astype(float), np.cumsum(counts) - counts)
    return (sums / counts)[level].reshape(values.shape)
