"""`background`: whether the surroundings predict the label when the subject is hidden.

With a vision-language encoder, the subject is hidden by a segmentation mask. Otherwise the centre
of the image is hidden.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import ndimage

from shortcut_core.base.rows import ComputedRows, Rows
from shortcut_core.cues.cue import (
    NO_SUBJECT,
    Cue,
    Evidence,
    Features,
    Measure,
    NotMeasurable,
    Precedence,
    Reading,
)
from shortcut_core.cues.swaps import blend_inside, blended, copy_inside
from shortcut_core.data.images.pixels import bounding_box, measure_each, thumbnail, to_bytes
from shortcut_core.encoders.masks import SubjectMasks

RING_SHARE = 1 / 7  # The ring's width as a share of each side. It covers about half of the image.
_GREY = 128
_LEVELS = 4

MEASURES = (Measure("surroundings", "have a distinctive background"),)


def ring(height: int, width: int) -> np.ndarray:
    """Returns the mask [H, W] of the band along the image's edges."""
    top, left = (max(1, round(side * RING_SHARE)) for side in (height, width))
    mask = np.ones((height, width), bool)
    mask[top:-top, left:-left] = False
    return mask


def _corners(height: int, width: int) -> np.ndarray:
    """Returns the mask outside an oval, which rounds off the ring's inner corners."""
    rows, columns = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return np.hypot(rows, columns) > 1.1 * (1 - 2 * RING_SHARE)


def _plain_features(image: np.ndarray) -> list[float]:
    """Returns color and texture statistics of the ring, for an audit with no backbone."""
    small = thumbnail(image)
    mask = ring(*small.shape[:2])
    pixels = small[mask]
    bins = np.minimum(pixels * _LEVELS, _LEVELS - 1).astype(int) @ _LEVELS ** np.arange(
        small.shape[-1]
    )
    shares = np.bincount(bins, minlength=_LEVELS ** small.shape[-1]) / len(pixels)
    down = np.abs(np.diff(small, axis=0))[mask[1:] & mask[:-1]]
    across = np.abs(np.diff(small, axis=1))[mask[:, 1:] & mask[:, :-1]]
    # Quartiles, so that the tip of an object that reaches into the ring has no effect.
    typical = [np.percentile(part, [25, 50, 75], axis=0).ravel() for part in (pixels, down, across)]
    return [*np.sqrt(np.where(shares > 0.1, shares, 0)), *np.concatenate(typical)]


def _nearest_outside(hole: np.ndarray) -> np.ndarray:
    return ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)


def _pixels_at(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`image[rows, columns]` for `places` [2, ...], several times as fast."""
    flat = image.reshape(-1, image.shape[2])
    return flat.take(places[0] * image.shape[1] + places[1], axis=0)


def mirrored_into(image: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Fills a hole by reflecting the pixels around it. A flat fill would reveal its shape."""
    if hole.all():
        return np.full_like(image, _GREY)
    nearest = _nearest_outside(hole)
    last = np.array(hole.shape)[:, None, None] - 1
    opposite = np.clip(2 * nearest - np.indices(hole.shape), 0, last)
    return _pixels_at(_pixels_at(image, nearest), opposite)


def _inpainted(image: np.ndarray, hole: np.ndarray) -> np.ndarray:
    if hole.all():
        return np.full_like(image, _GREY)
    window = max(3, min(hole.shape) // 12)
    smooth = ndimage.uniform_filter(_pixels_at(image, _nearest_outside(hole)), (window, window, 1))
    return np.where(hole[..., None], smooth, image)


def _ring_view(images: np.ndarray) -> np.ndarray:
    top, left, bottom, right = bounding_box(~ring(*images.shape[1:3]))
    views = images.copy()
    views[:, top:bottom, left:right] = _GREY
    return views


def _embed(encoder: Features, view: Callable[[np.ndarray], np.ndarray], images: Rows) -> np.ndarray:
    return encoder.pooled(ComputedRows(images.shape, lambda asked: view(images[asked])))


def _by_ring(evidence: Evidence) -> Reading:
    embed: Callable[[Rows], np.ndarray] = partial(measure_each, measure=_plain_features)
    images = evidence.split.images
    if evidence.features is not None:
        embed = partial(_embed, evidence.features, _ring_view)
    mask = ring(*images.shape[1:3])
    return Reading(
        MEASURES,
        np.empty((images.shape[0], 0), np.float32),
        Precedence.BACKGROUND,
        embedding=embed(images),
        swap=copy_inside(mask),
        test_edits=(blend_inside(mask | _corners(*mask.shape)),),
        remeasure=embed,
        mask=mask,
        view=_ring_view,
    )


def _by_masks(evidence: Evidence, masks: SubjectMasks, encoder: Features) -> Reading:
    def surroundings(images: np.ndarray) -> np.ndarray:
        return np.array(list(map(mirrored_into, images, masks(images, margin=1))))

    def swap(images: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.where(masks(images, margin=0.5)[..., None], images, surroundings(donors))

    def blend_onto_donor(
        images: np.ndarray, donors: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Blends each subject into its donor's background, which is inpainted and mirrored."""
        grounds = np.array(list(map(_inpainted, donors, masks(donors, margin=1))))[:, :, ::-1]
        return to_bytes(np.array(list(map(blended, grounds, images, masks(images, margin=0.5)))))

    images = evidence.split.images
    return Reading(
        MEASURES,
        np.empty((images.shape[0], 0), np.float32),
        Precedence.BACKGROUND,
        embedding=_embed(encoder, surroundings, images),
        swap=swap,
        test_edits=(blend_onto_donor,),
        # The ring needs no mask of the edited image, so this also checks that the masks work.
        remeasure=partial(_embed, encoder, _ring_view),
        view=surroundings,
        outline=masks,
    )


def measure(evidence: Evidence) -> list[Reading]:
    """Returns the backbone's features of each image with its subject hidden."""
    if min(evidence.split.images.shape[1:3]) < 7:
        raise NotMeasurable("Images under 7 px are too small to have a background.")
    if not evidence.has_subjects:
        raise NotMeasurable(NO_SUBJECT)
    if evidence.masks is None or evidence.words is None:
        return [_by_ring(evidence)]
    return [_by_masks(evidence, evidence.masks, evidence.features or evidence.words.encoder)]


CUE = Cue(
    name="background",
    summary="The surroundings, with the subject hidden",
    noun="the background",
    advice=(
        "Decide whether each class will still have its usual background in deployment. If not, "
        "collect images of each class on the other classes' backgrounds. Check the pictures too: "
        "any part of the subject that was not hidden counts as background."
    ),
    measure=measure,
    uses_words=True,
    swap_moves_subject=True,
    hides_subject=True,
)
