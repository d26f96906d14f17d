"""`quality`: blur, noise, compression, upscaling and periodic patterns.

Resizing hides all of these, so they are measured on a crop of the original file.
"""

from collections.abc import Iterator

import numpy as np

from shortcut_core.base.progress import bar
from shortcut_core.base.randomness import generator
from shortcut_core.cues.cue import Cue, Evidence, NotMeasurable, Precedence, Reading
from shortcut_core.cues.quality import edits
from shortcut_core.cues.quality.content import set_by_content
from shortcut_core.cues.quality.measures import BLOCK, MEASURES, measure_quality
from shortcut_core.data.balancing import evenly
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.pixels import (
    MIDDLE_SHARE,
    each_image,
    in_threads,
    measure_each,
    middle,
)
from shortcut_core.data.images.reading import BrokenImage, quiet_decoders, read_original

SMALLEST_SIDE = 16
_CROP = 256
_REDRAWN_IMAGES = 100
_REDRAWN_A_CLASS = 15


def _crop(image: np.ndarray, share: float = 1.0) -> np.ndarray:
    """Crops the central `share` of each side, up to _CROP pixels, aligned to JPEG's blocks."""
    height, width = np.clip(middle(image, share).shape[:2], SMALLEST_SIDE, _CROP) // BLOCK * BLOCK
    top = max(0, image.shape[0] - height) // 2 // BLOCK * BLOCK
    left = max(0, image.shape[1] - width) // 2 // BLOCK * BLOCK
    return image[top : top + height, left : left + width]


def _originals(split: Split, evidence: Evidence) -> Iterator[np.ndarray]:
    """Yields each image at its file's full size, or as loaded if it has no file or is tiny."""
    paths = split.names
    for index, image in enumerate(each_image(split.images)):
        try:
            with quiet_decoders():
                original = (
                    image if paths is None else read_original(paths[index], evidence.grey_ranges)
                )
        except BrokenImage as problem:
            raise NotMeasurable(f"An image's file could not be read again: {problem}.") from None
        yield original if min(original.shape[:2]) >= SMALLEST_SIDE else image


def measure(evidence: Evidence) -> list[Reading]:
    """Measures the spectrum, the noise and any pixel grid, at each file's own resolution."""
    split, rng = evidence.split, generator("quality", evidence.seed)
    if min(split.images.shape[1:3]) < SMALLEST_SIDE:
        raise NotMeasurable(f"Images under {SMALLEST_SIDE} px are too small to show blur or noise.")

    def of_originals(share: float) -> np.ndarray:
        images = bar(_originals(split, evidence), "Measuring quality", len(split))
        crops = (_crop(image, share).copy() for image in images)  # A view would keep the original.
        return np.array(list(in_threads(measure_quality, crops)), np.float32)

    values = of_originals(1.0)
    some = evenly(split.labels, max(_REDRAWN_IMAGES, _REDRAWN_A_CLASS * len(evidence.classes)), rng)
    crops = map(_crop, _originals(split.take(some), evidence))
    kept = ~set_by_content(crops, values[some], split.labels[some], rng)
    return [
        Reading(
            tuple(measure for measure, is_kept in zip(MEASURES, kept, strict=True) if is_kept),
            values[:, kept],
            Precedence.QUALITY,
            middle=lambda: of_originals(MIDDLE_SHARE)[:, kept],
            swap=edits.SWAP,
            extra_swaps=(edits.FINE_MARKS,),
            test_edits=edits.TEST_EDITS,
            remeasure=lambda images: measure_each(images, lambda x: measure_quality(_crop(x)))[
                :, kept
            ],
        )
    ]


CUE = Cue(
    name="quality",
    summary="Blur, noise, compression, upscaling, periodic patterns",
    noun="the image quality",
    advice="This usually means that the classes came from different devices or were saved "
    "differently. Collect each class from each source, or degrade all images alike.",
    measure=measure,
)
