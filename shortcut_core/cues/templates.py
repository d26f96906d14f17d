"""Finds a pattern of pixels that recurs in some images, and recovers it as a transparent stamp.

Corners are matched between images to get a seed. The seed grows into a template by alternating two
steps: aligning the images on the template, and keeping the pixels on which they agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, ndimage

from shortcut_core.data.images.pixels import bounding_box, detail

FEWEST_MEMBERS = 4
_QUERY_IMAGES = 18
_CORNERS = 180
_ROUNDS = 3
_AGREEMENT = 0.35
_REACH = 0.45  # How far a template may extend from its seed, as a share of the image's side.


def _smoothed(planes: np.ndarray) -> np.ndarray:
    """Blurs [C, H, W] with the weights 1, 2, 1 in each direction."""
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)))
    pairs = padded[:, 1:] + padded[:, :-1]
    rows = pairs[:, 1:] + pairs[:, :-1]
    pairs = rows[..., 1:] + rows[..., :-1]
    return (pairs[..., 1:] + pairs[..., :-1]) / 16


class Scene:
    """An image, prepared for matching."""

    def __init__(self, image: np.ndarray) -> None:
        # A slight blur tolerates the sub-pixel shifts that resizing causes.
        self.field = _smoothed(detail(image))

    @cached_property
    def spectrum(self) -> np.ndarray:
        """The Fourier transform of the image's detail."""
        return fft.rfft2(self.field)

    @cached_property
    def energy_spectrum(self) -> np.ndarray:
        """The Fourier transform of the detail's square."""
        return fft.rfft2(np.square(self.field).sum(0))


class MarkTemplate:
    """A pattern to look for in scenes of one size.

    Attributes:
      support: bool [h, w], the pixels that belong to the pattern.
      agreement: The share of the detail in those pixels that is common to the images it came from.
    """

    def __init__(
        self, field: np.ndarray, support: np.ndarray, agreement: float, shape: tuple[int, ...]
    ) -> None:
        self.support, self.agreement, self._shape = support, agreement, shape
        pattern = field * support
        self._spectrum = np.conj(fft.rfft2(pattern / (np.linalg.norm(pattern) + 1e-6), shape))
        self._support_spectrum = np.conj(fft.rfft2(support.astype(np.float32), shape))
        self._floor = 0.1 * float(np.square(pattern).sum()) + 1e-6

    def match(self, scene: Scene) -> tuple[float, int, int]:
        """Returns the best normalised correlation in a scene, and that match's top and left."""
        product = fft.irfft2((scene.spectrum * self._spectrum).sum(0), self._shape)
        energy = fft.irfft2(scene.energy_spectrum * self._support_spectrum, self._shape)
        scores = product / np.sqrt(np.maximum(energy, 0) + self._floor)
        top, left = np.unravel_index(scores.argmax(), scores.shape)
        # The correlation wraps round, so a pattern that is cut by the top or left edge shows at
        # the far side.
        (height, width), (rows, columns) = self.support.shape, self._shape
        return (
            float(scores[top, left]),
            int(top - rows if top + height / 2 > rows else top),
            int(left - columns if left + width / 2 > columns else left),
        )


@dataclass(frozen=True)
class Sighting:
    """A point in one scene. All sightings of a pattern refer to the same point of the pattern."""

    scene: int
    row: int
    column: int


def window(array: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    """Crops the last two axes, padding with zeros where the window lies outside the array."""
    part = np.zeros((*array.shape[:-2], height, width), array.dtype)
    inside = array[..., max(0, top) : max(0, top + height), max(0, left) : max(0, left + width)]
    row, column = max(0, -top), max(0, -left)
    part[..., row : row + inside.shape[-2], column : column + inside.shape[-1]] = inside
    return part


def _radius(scene: Scene) -> int:
    """Returns half the side of the patch that describes a corner."""
    return int(np.clip(min(scene.field.shape[1:]) // 16, 4, 10)) // 2 * 2


def _corners(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Returns the Shi-Tomasi corners, [k, 2], and a unit-length descriptor of each."""
    radius = _radius(scene)
    down, across = np.gradient(scene.field, axis=(1, 2))
    products = np.stack([(down * down).sum(0), (across * across).sum(0), (down * across).sum(0)])
    first, second, mixed = _smoothed(_smoothed(_smoothed(products)))
    response = first + second - np.hypot(first - second, 2 * mixed)
    is_peak = (response == ndimage.maximum_filter(response, radius + 1)) & (response > 2e-3)
    points = np.argwhere(is_peak)[np.argsort(-response[is_peak])[:_CORNERS]]
    padded = np.pad(scene.field, ((0, 0), (radius, radius), (radius, radius)))
    patches = np.lib.stride_tricks.sliding_window_view(padded, (2 * radius + 1,) * 2, (1, 2))
    patches = patches[:, points[:, 0], points[:, 1]]
    parts = [patches[0, :, ::2, ::2], *(plane[:, 1::3, 1::3] for plane in patches[1:])]
    vectors = np.hstack([part.reshape(len(points), part.shape[1] ** 2) for part in parts])
    return points, vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)


def seeds(own: Sequence[Scene], others: Sequence[Scene], count: int) -> list[list[Sighting]]:
    """Returns the sightings of the corners that recur best in `own` and not in `others`."""
    corners = [_corners(scene) for scene in (*own, *others)]
    queries = np.vstack([vectors for _, vectors in corners[: min(len(own), _QUERY_IMAGES)]])
    best = np.zeros((len(corners), len(queries)), np.float32)
    where = np.zeros(best.shape, int)
    for index, (_, vectors) in enumerate(corners):
        if len(vectors):
            similarity = queries @ vectors.T
            where[index] = similarity.argmax(1)
            best[index] = similarity[np.arange(len(queries)), where[index]]
    near = max(FEWEST_MEMBERS + 1, len(own) // 6)
    ranked = np.argsort(-best[: len(own)], axis=0)[:near]
    # The best match of a corner is itself.
    in_own_class = np.take_along_axis(best, ranked[1:], 0).mean(0)
    # A few images of the other classes may have the mark too.
    contrast = in_own_class - np.percentile(best[len(own) :], [60, 70, 80], axis=0).mean(0)
    found: list[list[Sighting]] = []
    for query in np.argsort(-contrast)[: 10 * count]:
        sightings = [
            Sighting(int(index), *map(int, corners[index][0][where[index, query]]))
            for index in ranked[:, query]
            if best[index, query] > 0
        ]
        if len(sightings) >= FEWEST_MEMBERS and not any(sightings[0] in seed for seed in found):
            found.append(sightings)
    return found[:count]


def _shared_template(
    scenes: Sequence[Scene], sightings: Sequence[Sighting]
) -> tuple[MarkTemplate, int, int] | None:
    """Builds a template of what the scenes share around their sightings, if they share enough.

    Also returns the row and column of the sighted point in the template.
    """
    shape = scenes[0].field.shape[1:]
    up, back = (int(_REACH * side) for side in shape)
    total = np.zeros((len(scenes[0].field), 2 * up + 1, 2 * back + 1), np.float32)
    squares = np.zeros(total.shape[1:], np.float32)
    for at in sightings:
        part = window(scenes[at.scene].field, at.row - up, at.column - back, *squares.shape)
        total += part
        squares += np.square(part).sum(0)
    count = len(sightings)
    # The mean product of two different images, which is 0 if they are unrelated.
    shared = (np.square(total).sum(0) - squares) / (count * (count - 1))
    shared, energy = (ndimage.uniform_filter(values, 5) for values in (shared, squares / count))
    needed = _AGREEMENT * min(1.0, 0.5 + 4 / count)
    agrees = (shared > needed * energy) & (shared > 0.004)
    radius = _radius(scenes[0])
    parts, _ = ndimage.label(ndimage.maximum_filter(agrees, radius - 1))
    near = parts[
        up - radius // 2 : up + radius // 2 + 1, back - radius // 2 : back + radius // 2 + 1
    ]
    support = agrees & np.isin(parts, near[near > 0])
    if support.sum() < radius**2 // 2:
        return None
    top, left, bottom, right = bounding_box(support)
    box = np.s_[top:bottom, left:right]
    agreement = float(shared[support].sum() / energy[support].sum())
    template = MarkTemplate(
        total[:, top:bottom, left:right] / count, support[box], agreement, shape
    )
    return template, up - top, back - left


def usual_match(scores: np.ndarray) -> float:
    """Estimates the highest score that chance gives, even if a few of the images have the mark."""
    low, median, high = np.percentile(scores, [16, 50, 90])
    return float(min(high, median + 2.5 * (median - low)))


def lead(scores: np.ndarray, elsewhere: float) -> float:
    """Returns how far a class's top scores exceed chance. A mark in a sixth of it is enough."""
    return float(np.percentile(scores, 88) - elsewhere)


def bearing_threshold(scores: np.ndarray, elsewhere: float) -> float:
    """Returns the score above which an image has the mark. `elsewhere` is the chance score."""
    best = np.sort(scores)[-FEWEST_MEMBERS:].mean()
    return float(elsewhere + max(0.05, 0.3 * (best - elsewhere)))


def grow(
    seed: Sequence[Sighting], own: Sequence[Scene], others: Sequence[Scene]
) -> tuple[MarkTemplate, float] | None:
    """Grows a seed into a template. Returns None if the images do not agree on one.

    Also returns how much better the template matches `own` than `others`.
    """
    sightings = seed
    for _ in range(_ROUNDS):
        if (agreed := _shared_template(own, sightings)) is None:
            return None
        template, row, column = agreed
        if template.agreement < _AGREEMENT:
            return None
        matches = [template.match(scene) for scene in own]
        elsewhere = usual_match(np.array([template.match(scene)[0] for scene in others]))
        threshold = bearing_threshold(np.array(matches)[:, 0], elsewhere)
        sightings = [
            Sighting(index, top + row, left + column)
            for index, (score, top, left) in enumerate(matches)
            if score > threshold
        ]
        if len(sightings) < FEWEST_MEMBERS:
            return None
    return template, float(np.mean([max(0, score - elsewhere) for score, _, _ in matches]))


@dataclass(frozen=True)
class Stamp:
    """A mark that can be laid over an image: image * (1 - opacity) + ink."""

    ink: np.ndarray  # [h, w, C], already multiplied by the opacity.
    opacity: np.ndarray  # [h, w, 1]

    def pressed(self, image: np.ndarray, top: int, left: int) -> np.ndarray:
        """Returns the image with the stamp applied, as floats."""
        layers = np.moveaxis(np.concatenate([self.ink, self.opacity], -1), -1, 0)
        layers = np.moveaxis(window(layers, -top, -left, *image.shape[:2]), 0, -1)
        return image * (1 - layers[..., -1:]) + layers[..., :-1]


def recover_stamp(crops: np.ndarray, area: np.ndarray) -> Stamp:
    """Estimates the stamp in `area`, [h, w], from aligned crops, [n, h, w, C], that all have it.

    What lies under the stamp is estimated from the pixels around it. The more opaque a pixel is,
    the less it varies with that estimate from crop to crop.
    """
    crops = crops.astype(np.float32)
    outside = (~area).astype(np.float32)[None, :, :, None]
    depth = float(ndimage.distance_transform_edt(area).max())
    sigma = (0, max(2.0, depth / 1.5), max(2.0, depth / 1.5), 0)
    under = ndimage.gaussian_filter(crops * outside, sigma)
    under /= ndimage.gaussian_filter(outside, sigma) + 1e-6
    seen, guessed = crops - crops.mean(0), under - under.mean(0)
    follows = (seen * guessed).sum((0, 3)) / (np.square(guessed).sum((0, 3)) + 1e-3)
    opacity = np.where(area, np.clip(1 - follows, 0, 1), 0)[..., None].astype(np.float32)
    ink = (crops.mean(0) - (1 - opacity) * under.mean(0)) * area[..., None]
    return Stamp(ink, opacity)
