"""`background`: what the surroundings tell, with the middle of the picture hidden."""

import numpy as np

from shortcut_core.base.rows import ComputedRows, Rows
from shortcut_core.cues.cue import Cue, Evidence, Measure, NotMeasurable, Precedence, Reading
from shortcut_core.cues.swaps import blend_inside, copy_inside
from shortcut_core.data.images.pixels import measure_each, thumbnail

RING_SHARE = 1 / 7  # Of each side, which leaves about half of the picture.
_GREY = 128
_LEVELS = 4

MEASURES = (Measure("surroundings", "have their own kind of surroundings"),)


def ring(height: int, width: int) -> np.ndarray:
    """The mask of the surroundings, [H, W]."""
    top, left = (max(1, round(side * RING_SHARE)) for side in (height, width))
    mask = np.ones((height, width), bool)
    mask[top:-top, left:-left] = False
    return mask


def _corners(height: int, width: int) -> np.ndarray:
    """The mask outside an oval that rounds off the corners of the ring's opening."""
    rows, columns = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return np.hypot(rows, columns) > 1.1 * (1 - 2 * RING_SHARE)


def _plain_features(image: np.ndarray) -> list[float]:
    """The colors and the roughness of the surroundings, for an audit with no backbone."""
    small = thumbnail(image)
    mask = ring(*small.shape[:2])
    pixels = small[mask]
    bins = np.minimum(pixels * _LEVELS, _LEVELS - 1).astype(int) @ _LEVELS ** np.arange(
        small.shape[-1]
    )
    shares = np.bincount(bins, minlength=_LEVELS ** small.shape[-1]) / len(pixels)
    down = np.abs(np.diff(small, axis=0))[mask[1:] & mask[:-1]]
    across = np.abs(np.diff(small, axis=1))[mask[:, 1:] & mask[:, :-1]]
    # Medians, so that the tip of an object that reaches into the ring does not count.
    typical = [np.percentile(part, [25, 50, 75], axis=0).ravel() for part in (pixels, down, across)]
    return [*np.sqrt(np.where(shares > 0.1, shares, 0)), *np.concatenate(typical)]


def measure(evidence: Evidence) -> list[Reading]:
    """The backbone's features of each image with its middle greyed out."""
    images = evidence.split.images
    if min(images.shape[1:3]) < 7:
        raise NotMeasurable("Images under 7 px are too small to have surroundings.")
    mask = ring(*images.shape[1:3])

    def surroundings(some: np.ndarray) -> np.ndarray:
        return np.where(mask[..., None], some, np.uint8(_GREY))

    def embed(some: Rows) -> np.ndarray:
        if evidence.features is None:
            return measure_each(some, _plain_features)
        hidden = ComputedRows(some.shape, lambda asked: surroundings(some[asked]))
        return evidence.features.pooled(hidden)

    return [
        Reading(
            MEASURES,
            np.empty((images.shape[0], 0), np.float32),
            Precedence.BACKGROUND,
            embedding=embed(images),
            swap=copy_inside(mask),
            test_edits=(blend_inside(mask | _corners(*mask.shape)),),
            remeasure=embed,
            mask=mask,
            view=surroundings,
        )
    ]


CUE = Cue(
    name="background",
    summary="The surroundings, without the object",
    noun="the background",
    advice="Ask whether each class will keep to its usual surroundings in use. If not, collect "
    "each class in the others' surroundings. An object that reaches the edge also shows here.",
    measure=measure,
    swap_moves_subject=True,
)
