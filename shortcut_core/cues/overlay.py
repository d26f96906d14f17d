"""`overlay`: a mark that recurs in varying positions, such as a watermark, a token or a ruler."""

import numpy as np
from scipy import ndimage

from shortcut_core.base.progress import bar
from shortcut_core.base.randomness import generator
from shortcut_core.cues.cue import Cue, Evidence, Measure, NotMeasurable, Precedence, Reading, Swap
from shortcut_core.cues.prototypes import patch_readings
from shortcut_core.cues.swaps import pairwise, transplant_marks
from shortcut_core.cues.templates import (
    FEWEST_MEMBERS,
    MarkTemplate,
    Scene,
    Stamp,
    bearing_threshold,
    grow,
    lead,
    recover_stamp,
    seeds,
    usual_match,
    window,
)
from shortcut_core.data.images.pixels import each_image, in_threads, measure_each, to_bytes

SMALLEST_SIDE = 24
STUDIED_IMAGES = 40  # A class's mark is learned from this many of its images, and at most half.
_OTHERS = 24
_SEEDS = 3
_MARGIN = 6
_MOVEMENT = 0.08  # The least spread of a central mark's positions, as a share of the side.
_JITTER = 0.01
_MIN_AGREEMENT = 0.45
_MIN_SCORE_GAP = 0.04
_AMPLE_SCORE_GAP = 0.12
_CONFIRMED_SHARE = 0.12
_WIDE_AREA = 0.3  # Shares of the image's area.
_SUBJECT_AREA = 0.2
_SMALL_SIDE = 32
_MIN_LEAD = 0.22


def _learn(evidence: Evidence, label: int) -> tuple[MarkTemplate, np.ndarray] | None:
    """Learns a template of a class's mark. Also returns the positions of the images used."""
    split, rng = evidence.split, generator("overlay", evidence.seed, label)
    members = rng.permutation(np.flatnonzero(split.labels == label))
    rest = rng.permutation(np.flatnonzero(split.labels != label))
    members, rest = (
        members[: min(STUDIED_IMAGES, len(members) // 2)],
        rest[: min(_OTHERS, len(rest) // 3)],
    )
    if len(members) <= FEWEST_MEMBERS or len(rest) < 2:
        return None
    own, others = ([Scene(image) for image in split.images[part]] for part in (members, rest))
    best, best_gap = None, _MIN_SCORE_GAP
    for seed in seeds(own, others, _SEEDS):
        template, gap = grow(seed, own, others) or (None, 0.0)
        if template and template.agreement >= _MIN_AGREEMENT and gap > best_gap:
            best, best_gap = template, gap
        if best_gap > _AMPLE_SCORE_GAP:
            break
    return None if best is None else (best, np.concatenate([members, rest]))


def _swap(template: MarkTemplate, stamp: Stamp, area: np.ndarray, threshold: float) -> Swap:
    def swap_one(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Inpaints the image's own mark, and stamps the mark where the donor has it."""
        score, top, left = template.match(Scene(image))
        if score > threshold:
            hole = window(area, _MARGIN - top, _MARGIN - left, *image.shape[:2])
            image = _filled(image, hole)
        score, top, left = template.match(Scene(donor))
        if score > threshold:
            return stamp.pressed(image, top - _MARGIN, left - _MARGIN)
        return image

    return pairwise(swap_one)


def _filled(image: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Fills a hole smoothly from the pixels around it."""
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    smooth = ndimage.uniform_filter(image[tuple(nearest)], (5, 5, 1))
    return np.where(hole[..., None], smooth, image)


def _reading(
    evidence: Evidence, label: int, template: MarkTemplate, studied: np.ndarray, matches: np.ndarray
) -> Reading | None:
    split, scores, places = evidence.split, matches[:, 0], matches[:, 1:].astype(int)
    own = split.labels == label
    fresh = ~np.isin(np.arange(len(split)), studied)
    elsewhere = usual_match(scores[fresh & ~own])
    if lead(scores[fresh & own], elsewhere) < _MIN_LEAD:
        return None  # It is an edge or a texture that matches slightly better in one class.
    has_mark = own & (scores > bearing_threshold(scores[own], elsewhere))
    if has_mark[fresh].sum() < max(FEWEST_MEMBERS, _CONFIRMED_SHARE * own[fresh].sum()):
        return None  # The template matches only the images that it was learned from.
    marked = np.flatnonzero(has_mark)
    centres = (places[marked] + np.divide(template.support.shape, 2)) / split.images.shape[1:3]
    usual = np.median(centres, axis=0)
    is_central = np.abs(usual - 0.5).max() < 0.3
    if np.median(np.abs(centres - usual).max(1)) < (_MOVEMENT if is_central else _JITTER):
        return None  # A fixed mark, or a part of an object that is always in the middle.
    share = template.support.size / np.prod(split.images.shape[1:3])
    if is_central and share > _SUBJECT_AREA and min(split.images.shape[1:3]) <= _SMALL_SIDE:
        return None  # In such a small image, a large central pattern is the subject.
    marked = np.sort(marked[np.argsort(-scores[marked])[:100]])
    area = ndimage.binary_closing(np.pad(template.support, _MARGIN), iterations=3)
    area = ndimage.binary_fill_holes(ndimage.binary_dilation(area))
    crops = [
        window(np.moveaxis(image, -1, 0), top - _MARGIN, left - _MARGIN, *area.shape)
        for image, (top, left) in zip(split.images[marked], places[marked], strict=True)
    ]
    aligned = np.moveaxis(np.stack(crops), 1, -1)
    threshold = bearing_threshold(scores[own], elsewhere)
    is_wide = share > _WIDE_AREA
    name = f"mark_of_{evidence.classes[label]}"

    def locate(image: np.ndarray) -> np.ndarray:
        score, top, left = template.match(Scene(image))
        return window(area, _MARGIN - top, _MARGIN - left, *image.shape[:2]) & (score > threshold)

    return Reading(
        (Measure(name, "carry the same mark, in varying positions"),),
        scores[:, None].astype(np.float32),
        Precedence.SPREAD_MARK if is_wide else Precedence.MOVING_MARK,
        about=(label,),
        swap=_swap(template, recover_stamp(aligned, area), area, threshold),
        test_edits=(
            transplant_marks(lambda images: np.array([locate(image) for image in images])),
        ),
        remeasure=lambda edited: measure_each(edited, lambda x: template.match(Scene(x))[:1]),
        boxes=np.hstack([places, places + template.support.shape]),
        picture=to_bytes(aligned.mean(0)),
    )


def _template_readings(evidence: Evidence) -> list[Reading]:
    """Learns a template for each class from some of its images, and looks for it in all."""
    images = evidence.split.images
    learned = {}
    for label in bar(np.unique(evidence.split.labels).tolist(), "Looking for marks"):
        if found := _learn(evidence, label):
            learned[label] = found
    if not learned:
        return []

    def match_all(image: np.ndarray) -> list[tuple[float, int, int]]:
        scene = Scene(image)
        return [template.match(scene) for template, _ in learned.values()]

    matches = np.array(list(in_threads(match_all, each_image(images))))
    readings = [
        _reading(evidence, label, template, studied, matches[:, column])
        for column, (label, (template, studied)) in enumerate(learned.items())
    ]
    return [reading for reading in readings if reading is not None]


def measure(evidence: Evidence) -> list[Reading]:
    """Finds marks with identical pixels and, given a backbone, marks that rotate or change size."""
    if min(evidence.split.images.shape[1:3]) < SMALLEST_SIDE:
        raise NotMeasurable(f"Images under {SMALLEST_SIDE} px are too small to search for a mark.")
    if evidence.features is None:
        return _template_readings(evidence)
    varying = patch_readings(
        evidence,
        evidence.features,
        marks=True,
        phrase="contain the same kind of small object, in varying positions",
        precedence=Precedence.VARYING_MARK,
    )
    return [*_template_readings(evidence), *varying]


CUE = Cue(
    name="overlay",
    summary="A mark that recurs in varying positions, such as a watermark, a token or a ruler",
    noun="a variable-position mark",
    advice="Unless it is part of the subject, remove the mark, add it to the other classes, or "
    "collect images without it.",
    measure=measure,
)
