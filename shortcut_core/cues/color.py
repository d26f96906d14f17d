"""`color`: tint, white balance and saturation. No measure depends on the image's brightness."""

import numpy as np

from shortcut_core.base.rows import Rows
from shortcut_core.cues.cue import Cue, Evidence, Measure, NotMeasurable, Precedence, Reading
from shortcut_core.cues.swaps import matched_histogram, pairwise
from shortcut_core.cues.two_colors import have_two_colors, two_colors
from shortcut_core.data.images.pixels import (
    each_beyond,
    intensity,
    measure_reduced,
    middle,
    thumbnail,
)

_HUES = (
    *("red", "orange", "yellow", "lime", "green", "sea green"),
    *("cyan", "sky blue", "blue", "violet", "magenta", "pink"),
)
_VISIBLE = 0.02
_WHEEL = np.exp(2j * np.pi * np.arange(3) / 3)  # Red, green and blue on the colour wheel.
_WARM = ("are warmer in color", "are bluer")
_GREEN = ("are greener", "are more magenta")

MEASURES = (
    *(
        measure
        for part in ("mean", "highlights", "edges", "shadows")
        for measure in (Measure(f"{part}_warmth", *_WARM), Measure(f"{part}_green", *_GREEN))
    ),
    Measure("saturation", "are more saturated", "are greyer", usual=0.2),
    Measure("variety", "have more varied colors", "have nearly a single hue", usual=0.3),
    *(Measure(f"share_{hue.replace(' ', '_')}", f"contain more {hue}") for hue in _HUES),
)


def _balance(levels: np.ndarray) -> np.ndarray:
    """Returns the log ratios of red to blue, and of green to both, for channel levels [n, 3]."""
    red, green, blue = np.log(levels + 0.02 * levels.mean(1, keepdims=True) + 1e-4).T
    return each_beyond(np.column_stack([red - blue, green - (red + blue) / 2]), _VISIBLE)


def _chroma_fit(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the intensity of pixels [..., P, 3], a linear fit of chroma to it, and the residual.

    The fit is an intercept and a slope, [2, ..., 1, 3].
    """

    def mean(values: np.ndarray) -> np.ndarray:
        return values.mean(-2, keepdims=True)

    grey = pixels.mean(-1, keepdims=True)
    chroma, centred = pixels - grey, grey - mean(grey)
    slope = mean(centred * chroma) / (centred.var(-2, keepdims=True) + 1e-4)
    line = np.stack([mean(chroma) - slope * mean(grey), slope])
    residual = chroma - line[0]
    residual -= grey * slope
    return grey, line, residual


def _measure(thumbnails: np.ndarray) -> np.ndarray:
    """Returns the MEASURES of thumbnails [n, h, w, 3]."""
    planes = np.ascontiguousarray(np.moveaxis(thumbnails, -1, 1))  # Sums over a plane are quick.
    channels = planes.reshape(len(planes), 3, -1)
    grey, _, varied = _chroma_fit(channels.transpose(0, 2, 1))
    shadows, highlights = np.percentile(np.sort(channels), [3, 97], axis=2)
    edges = sum(np.abs(np.diff(planes, axis=axis)).sum((2, 3)) for axis in (2, 3))
    across, up = _WHEEL.real @ channels, _WHEEL.imag @ channels
    chroma = each_beyond(np.sqrt(across**2 + up**2), _VISIBLE)
    hues = np.rint(np.arctan2(up, across) / (2 * np.pi) * len(_HUES)).astype(int) % len(_HUES)
    by_hue = [np.bincount(*pair, len(_HUES)) for pair in zip(hues, chroma, strict=True)]
    light = grey.sum(1) + 1e-3
    return np.column_stack(
        [
            _balance(channels.mean(2)),
            _balance(highlights),
            _balance(np.asarray(edges) / channels.shape[2]),
            _balance(shadows + 0.25 * grey.mean(1)),
            chroma.sum(1, keepdims=True) / light,
            each_beyond(varied.std((1, 2)) / (grey.std((1, 2)) + 0.01), _VISIBLE),
            each_beyond(np.array(by_hue) / light, _VISIBLE),
        ]
    )


def _swap_one(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keeps the image's intensity, and gives it the donor's color cast and saturation."""
    grey, _, varied = _chroma_fit(image.reshape(-1, 3).astype(np.float32) / 255)
    _, line, donor_varied = _chroma_fit(donor.reshape(-1, 3).astype(np.float32) / 255)
    gain = min(2.0, donor_varied.std() / (varied.std() + 1e-4))
    return 255 * (grey + line[0] + grey * line[1] + gain * varied).reshape(image.shape)


def _rotated_hue(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotates the image's main hue to the donor's, and matches the donor's saturation."""
    own, wanted = image @ _WHEEL, donor @ _WHEEL
    turn = np.angle(np.sum(wanted * np.abs(wanted))) - np.angle(np.sum(own * np.abs(own)))
    gain = min(2.0, np.abs(wanted).sum() / (np.abs(own).sum() + 1e-6))
    turned = gain * own * np.exp(1j * turn)
    return intensity(image)[..., None] + 2 / 3 * np.real(turned[..., None] * _WHEEL.conj())


def _matched_channels(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives each channel the donor's histogram, then restores the image's own intensity."""
    matched = np.stack([matched_histogram(image[..., c], donor[..., c]) for c in range(3)], -1)
    return matched + (intensity(image) - intensity(matched))[..., None]


def _white_balanced(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scales each channel so that the image has the donor's mean colour."""
    own, wanted = image.mean((0, 1)) + 1, donor.mean((0, 1)) + 1
    return image * (wanted / wanted.mean()) / (own / own.mean())


def measure(evidence: Evidence) -> list[Reading]:
    """Measures four estimates of the white balance, the saturation, and the share of each hue."""
    images = evidence.split.images
    if images.shape[-1] == 1:
        raise NotMeasurable("The images are grey, so they have no color to check.")
    reduced = two_colors if have_two_colors(images) else thumbnail

    def measure_all(images: Rows) -> np.ndarray:
        return measure_reduced(images, reduced, _measure)

    def of_middle(image: np.ndarray) -> np.ndarray:
        return middle(thumbnail(image)) if reduced is thumbnail else reduced(middle(image))

    return [
        Reading(
            MEASURES,
            measure_all(images),
            Precedence.COLOR,
            middle=lambda: measure_reduced(images, of_middle, _measure),
            swap=pairwise(_swap_one),
            test_edits=tuple(map(pairwise, (_rotated_hue, _matched_channels, _white_balanced))),
            remeasure=measure_all,
        )
    ]


CUE = Cue(
    name="color",
    summary="Tint, white balance and saturation",
    noun="the color",
    advice=(
        "If the color is a property of the object, a model may use it. If it comes from a "
        "camera, a stain or the lighting, collect each class from each source, or train with "
        "color augmentation."
    ),
    measure=measure,
    needs="color images",
    swap_keeps_layout=True,
)
