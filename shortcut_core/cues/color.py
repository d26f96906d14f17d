"""`color`: tint, white balance and saturation. No measure depends on the image's brightness."""

import numpy as np

from shortcut_core.cues.cue import Cue, Evidence, Measure, NotMeasurable, Precedence, Reading
from shortcut_core.cues.swaps import pairwise
from shortcut_core.data.images.pixels import beyond, measure_each, middle, thumbnail

_HUES = (
    *("red", "orange", "yellow", "lime", "green", "sea green"),
    *("cyan", "sky blue", "blue", "violet", "magenta", "pink"),
)
_VISIBLE = 0.02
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
    *(Measure(f"share_{hue.replace(' ', '_')}", f"hold more {hue}") for hue in _HUES),
)


def _balance(levels: np.ndarray) -> list[float]:
    """Red against blue, and green against both, as logarithms of three channels' levels."""
    red, green, blue = np.log(levels + 0.02 * levels.mean() + 1e-4)
    return [beyond(red - blue, _VISIBLE), beyond(green - (red + blue) / 2, _VISIBLE)]


def _split(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Intensity [n, 1]; the line, [2, 3], that best gives chroma from it; and what is left."""
    grey = pixels.mean(1, keepdims=True)
    chroma, centred = pixels - grey, grey - grey.mean()
    slope = (centred * chroma).mean(0) / (centred.var() + 1e-4)
    line = np.stack([chroma.mean(0) - slope * grey.mean(), slope])
    return grey, line, chroma - line[0] - grey * slope


def _measure(small: np.ndarray) -> list[float]:
    pixels = small.reshape(-1, 3)
    grey, _, varied = _split(pixels)
    shadows, highlights = np.percentile(pixels, [3, 97], axis=0)
    edges = sum(np.abs(np.diff(small, axis=axis)).sum((0, 1)) for axis in (0, 1)) / len(pixels)
    red, green, blue = pixels.T
    wheel = (2 * red - green - blue) / 2 + 1j * (green - blue) * np.sqrt(3) / 2
    chroma = np.where(np.abs(wheel) > _VISIBLE, np.abs(wheel), 0)
    hues = np.rint(np.angle(wheel) / (2 * np.pi) * len(_HUES)).astype(int) % len(_HUES)
    light = grey.sum() + 1e-3
    return [
        *_balance(pixels.mean(0)),
        *_balance(highlights),
        *_balance(np.asarray(edges)),
        *_balance(shadows + 0.25 * grey.mean()),
        chroma.sum() / light,
        beyond(varied.std() / (grey.std() + 0.01), _VISIBLE),
        *(beyond(share, _VISIBLE) for share in np.bincount(hues, chroma, len(_HUES)) / light),
    ]


def _swap_one(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keeps the image's intensity, and takes the donor's cast and its amount of color."""
    grey, _, varied = _split(image.reshape(-1, 3).astype(np.float32) / 255)
    _, line, donor_varied = _split(donor.reshape(-1, 3).astype(np.float32) / 255)
    gain = min(2.0, donor_varied.std() / (varied.std() + 1e-4))
    return 255 * (grey + line[0] + grey * line[1] + gain * varied).reshape(image.shape)


def measure(evidence: Evidence) -> list[Reading]:
    """Four estimates of the white balance, the amount of color, and the share of each hue."""
    images = evidence.split.images
    if images.shape[-1] == 1:
        raise NotMeasurable("The images are grey, so they have no color to check.")

    return [
        Reading(
            MEASURES,
            measure_each(images, lambda image: _measure(thumbnail(image))),
            Precedence.COLOR,
            middle=lambda: measure_each(images, lambda image: _measure(middle(thumbnail(image)))),
            swap=pairwise(_swap_one),
        )
    ]


CUE = Cue(
    name="color",
    summary="Tint, white balance and saturation",
    noun="the color",
    advice="If the color belongs to the object, it is fair to use. If it comes from a camera, a "
    "stain or a light, balance the sources or train with the color varied.",
    measure=measure,
    needs="color images",
)
