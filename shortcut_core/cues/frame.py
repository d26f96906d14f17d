"""`frame`: borders, letterboxing, and dark or blank corners."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from shortcut_core.cues.background import mirrored_into
from shortcut_core.cues.cue import Cue, Evidence, Measure, NotMeasurable, Precedence, Reading
from shortcut_core.cues.swaps import pairwise
from shortcut_core.data.images.pixels import beyond, intensity, measure_each, thumbnail
from shortcut_core.data.images.reading import fit, to_pillow

SMALLEST_SIDE = 12
_SIDES = ("top", "right", "bottom", "left")
_SAME_TONE = 14  # Grey levels.
_DEEPEST_BAND = 0.3  # Shares of a side.
_DEEPEST_PATTERN = 0.08
_SHORTEST_EDGE = 0.7
_NARROWEST_SWAP = 0.035
_FAINT_VIGNETTE = 0.1
_RING_EDGES = (0.45, 0.7, 0.95, 1.2)  # A radius of 1 reaches the middle of a side.

MEASURES = (
    Measure("border", "have a plain border"),
    Measure("bars_across", "have bars above and below"),
    Measure("bars_beside", "have bars at the left and right"),
    *(Measure(f"bar_{side}", f"have a plain bar along the {side}") for side in _SIDES),
    Measure("any_bars", "have bars on two opposite sides"),
    Measure("inset", "have a straight edge just inside two opposite sides"),
    Measure("width", "have a wider border"),
    Measure("tone", "have a light border", "have a dark border"),
    Measure("warmth", "have a reddish border", "have a bluish border"),
    Measure("green", "have a greenish border", "have a purplish border"),
    Measure("vignette", "darken towards the corners", "fade to light towards the corners"),
    Measure("blank_corners", "have blank corners"),
)


@dataclass(frozen=True)
class _Band:
    """A strip along one side."""

    plain: float  # The share of the side where a plain strip ends in a straight edge.
    depth: int
    color: np.ndarray
    inset: float  # The same share, for a narrow strip that need not be plain.


def _band(image: np.ndarray) -> _Band:
    """Measures the strip along the top of an image."""
    deepest = max(2, int(_DEEPEST_BAND * len(image)))
    step = max(1, image.shape[1] // 64)
    lines = np.moveaxis(image[: deepest + 3, ::step], -1, 0).astype(np.int16, order="C")
    colors = np.sort(lines, axis=2)[..., lines.shape[2] // 2, None]
    flat = (np.abs(lines - colors).max(0) <= _SAME_TONE).mean(1)
    # Resizing and compression smear an edge, so lines two apart are compared.
    steps = (np.abs(lines[:, 2:] - lines[:, :-2]).max(0) > _SAME_TONE)[:deepest]
    # The top of an object on a plain background is an edge too, but a short one.
    span = 1 - (steps.argmax(1) + steps[:, ::-1].argmax(1)) / steps.shape[1]
    edge = np.where(span >= _SHORTEST_EDGE, steps.mean(1), 0)
    plain = np.where(np.minimum.accumulate(flat[:deepest]) >= 0.85, edge, 0)
    # An edge shows in two consecutive lines, so take the innermost line that is nearly the best.
    last = np.flatnonzero(plain >= 0.9 * plain.max())[-1]
    narrow = max(2, int(_DEEPEST_PATTERN * len(image)))
    inset = beyond(edge[:narrow].max() - np.median(edge), 0.35)
    if plain.max() < 0.4:
        depth = int(edge[:narrow].argmax()) + 2 if inset else 0
        return _Band(0.0, depth, colors[:, 0, 0], inset)
    return _Band(float(plain.max()), int(last) + 2, colors[:, 0, 0], inset)


def _bands(image: np.ndarray) -> list[_Band]:
    """Measures the strips along all four sides, in the order of _SIDES."""
    return [_band(np.rot90(image, turns)) for turns in range(4)]


@lru_cache(maxsize=4)
def _radii(height: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, columns = np.meshgrid(
        np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij"
    )
    return rows, columns, np.hypot(rows, columns) + 1e-6


def _vignette(image: np.ndarray) -> float:
    """Fits k in brightness = exp(-k r^2), where r is 1 at the middle of a side.

    This is a robust fit to the gradients of log brightness. An object's edges cover few pixels and
    get little weight, while a vignette changes the gradient at every pixel (Zheng et al., 2008).
    """
    level = np.log(intensity(thumbnail(image)) + 0.025)
    rows, columns, radius = _radii(*level.shape)
    used = (radius > 0.3) & (radius < 1.25)
    slopes = np.stack(np.gradient(level, rows[:, 0], columns[0]), -1)[used]  # [n, 2]
    # The last two unknowns absorb a uniform gradient, such as a sky above the ground.
    design = np.zeros((*slopes.shape, 3))
    design[..., 0], design[..., 1:] = -2 * np.stack([rows, columns], -1)[used], np.eye(2)
    fitted = np.zeros(3)
    for _ in range(6):
        weights = 1 / (np.square(slopes - design @ fitted).sum(1) + 0.25)
        weighted = (design * weights[:, None, None]).reshape(-1, 3).T
        fitted = np.linalg.solve(weighted @ design.reshape(-1, 3), weighted @ slopes.ravel())
    return beyond(fitted[0], _FAINT_VIGNETTE)


def _blank_corners(image: np.ndarray) -> np.ndarray | None:
    """Returns the corners' mask if all four have one color that the middles of the sides lack."""
    height, width = image.shape[:2]
    corners = image[[0, 0, -1, -1], [0, -1, 0, -1]].astype(np.int16)
    color = np.median(corners, axis=0).astype(np.int16)
    if np.abs(corners - color).max() > _SAME_TONE:
        return None
    blank = intensity(np.abs(image - color)) <= _SAME_TONE
    rows, columns, radius = _radii(height, width)
    sides = (np.minimum(np.abs(rows), np.abs(columns)) < 0.25) & (radius > 0.75) & (radius < 0.9)
    if blank[sides].mean() > 0.5:
        return None
    parts, _ = ndimage.label(blank & (radius > 0.75))
    return ndimage.binary_dilation(np.isin(parts, parts[[0, 0, -1, -1], [0, -1, 0, -1]]))


def _measure(image: np.ndarray) -> list[float]:
    bands = _bands(image)
    top, right, bottom, left = plain = [band.plain for band in bands]
    bars = max(min(top, bottom), min(left, right))
    strongest = bands[int(np.argmax(plain))]
    red, green, blue = np.broadcast_to(strongest.color / 255 - 0.5, 3) if bars else (0, 0, 0)
    return [
        sorted(plain)[1],
        min(top, bottom),
        min(left, right),
        *plain,
        bars,
        max(min(bands[0].inset, bands[2].inset), min(bands[1].inset, bands[3].inset)),
        strongest.depth / min(image.shape[:2]) if bars else 0,
        (red + green + blue) / 3,
        beyond(red - blue, 0.05),
        beyond(green - (red + blue) / 2, 0.05),
        _vignette(image),
        float(_blank_corners(image) is not None),
    ]


def _frame_mask(image: np.ndarray, narrowest: int = 0) -> np.ndarray:
    """Returns the mask of the blank corners and of the strips, each at least `narrowest` wide."""
    mask = np.zeros(image.shape[:2], bool)
    for turns, band in enumerate(_bands(image)):
        np.rot90(mask, turns)[: max(narrowest, band.depth)] = True
    corners = _blank_corners(image)
    return mask if corners is None else mask | corners


def _swap_one(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives the image the donor's vignette and frame.

    The image's own frame is filled by reflecting its interior. Filling it with the donor's pixels
    would leave a seam, which would look like another frame.
    """
    radius = _radii(*image.shape[:2])[2]
    gain = np.exp(np.minimum((_vignette(image) - _vignette(donor)) * radius**2, 1.5))
    own, given = _frame_mask(image), _frame_mask(donor)
    if own.any():
        image = mirrored_into(image, ndimage.binary_dilation(own))
    if given.any() or not own.any():  # The donor's frame may be too thin to detect.
        given = _frame_mask(donor, max(1, round(_NARROWEST_SWAP * min(image.shape[:2]))))
    return np.where(given[..., None], donor, image * gain[..., None])


def _inside(image: np.ndarray) -> tuple[slice, slice]:
    """Returns the rows and columns inside an image's frame."""
    top, right, bottom, left = (band.depth for band in _bands(image))
    return slice(top, image.shape[0] - bottom), slice(left, image.shape[1] - right)


def _reframed(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Crops the image out of its own frame, and fits it into a plain copy of the donor's frame.

    Only the frame's colors come from the donor, since its edge pixels may show its subject.
    """
    if (corners := _blank_corners(image)) is not None:
        image = mirrored_into(image, corners)
    framed, opening = np.empty_like(donor), _inside(donor)
    framed[opening] = fit(to_pillow(image[_inside(image)]), framed[opening].shape)
    for turns, band in enumerate(_bands(donor)):
        if band.depth:
            strip = np.rot90(donor, turns)[: band.depth]
            np.rot90(framed, turns)[: band.depth] = np.median(strip, axis=1, keepdims=True)
    if (corners := _blank_corners(donor)) is not None:
        framed[corners] = np.median(donor[corners], axis=0)
    return framed


def _relit(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives the image the donor's radial brightness profile, relative to the centre."""
    radius = _radii(*image.shape[:2])[2]
    rings = np.digitize(radius, _RING_EDGES).ravel()
    own, wanted = (np.bincount(rings, intensity(p).ravel() + 5) for p in (image, donor))
    gains = (wanted / wanted[0]) / (own / own[0])
    middles = np.bincount(rings, radius.ravel()) / np.bincount(rings)
    return image * np.interp(radius, middles, gains)[..., None]


def measure(evidence: Evidence) -> list[Reading]:
    """Looks along each side for a strip that ends in a straight edge, and at the corners."""
    images = evidence.split.images
    if min(images.shape[1:3]) < SMALLEST_SIDE:
        raise NotMeasurable(f"Images under {SMALLEST_SIDE} px are too small to show a frame.")
    return [
        Reading(
            MEASURES,
            measure_each(images, _measure),
            Precedence.FRAME,
            swap=pairwise(_swap_one),
            test_edits=(pairwise(_reframed), pairwise(_relit)),
            remeasure=lambda edited: measure_each(edited, _measure),
        )
    ]


CUE = Cue(
    name="frame",
    summary="Borders, letterboxing, dark corners",
    noun="the frame",
    advice=(
        "A frame comes from a device or an export, and has nothing to do with the subject. Crop "
        "it from every image, or add it to the images of every class."
    ),
    measure=measure,
)
