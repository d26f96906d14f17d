"""Quick measures of an image's exposure, quality and color, worded as the audit words them.

Stored models hold statistics of these measures, so a change to one needs a new record format.
"""

from dataclasses import dataclass

import numpy as np

from shortcut_core.base.rows import Rows
from shortcut_core.data.images.pixels import intensity, measure_each

_COLOR_SAMPLES = 48  # Pixels along each side.


@dataclass(frozen=True)
class PixelMeasure:
    """One number for each image.

    Attributes:
      name: Its name in results.json.
      cue: The audit's cue that it belongs to, which --allow takes.
      high: Completes "The images ..." when it has risen.
      low: The same, when it has fallen.
      resolution: The least standard deviation that it is taken to have. Without one, a measure
        that is constant in training would raise an alarm at a change that nobody could see.
    """

    name: str
    cue: str
    high: str
    low: str
    resolution: float


MEASURES = (
    PixelMeasure("brightness", "exposure", "are brighter", "are darker", 0.05),
    PixelMeasure("highlights", "exposure", "are brighter", "are darker", 0.05),
    PixelMeasure("contrast", "exposure", "have more contrast", "have less contrast", 0.05),
    PixelMeasure("sharpness", "quality", "are sharper or grainier", "are blurrier", 0.05),
    PixelMeasure("warmth", "color", "are warmer in color", "are bluer", 0.03),
    PixelMeasure("green", "color", "are greener", "are more magenta", 0.03),
    PixelMeasure("saturation", "color", "are more saturated", "are greyer", 0.03),
)


def _roughness(grey: np.ndarray, order: int) -> float:
    """The root mean square of the differences of an `order` along both axes, in grey levels."""
    steps = [np.diff(grey, order, axis) for axis in (0, 1)]
    squares = sum(float(np.square(step).sum()) for step in steps)
    return float(np.sqrt(squares / max(1, sum(step.size for step in steps)))) + 0.1


def _measure(image: np.ndarray) -> list[float]:
    grey = intensity(image)
    step = max(1, min(grey.shape) // _COLOR_SAMPLES)
    pixels = image[::step, ::step].reshape(-1, image.shape[2]).astype(np.float32)
    level = grey.mean() + 1
    red, green, blue = np.broadcast_to(np.log(pixels.mean(0) + 0.02 * level), 3)
    return [
        np.log(level),
        np.log(np.percentile(pixels.max(1), 99) + 1),
        np.log((grey.std() + 1) / level),
        np.log(_roughness(grey, 2) / _roughness(grey, 1)),  # Brightness and contrast cancel out.
        red - blue,
        green - (red + blue) / 2,
        np.ptp(pixels, axis=1).mean() / level,
    ]


def measure_pixels(images: Rows) -> np.ndarray:
    """The values of MEASURES for uint8 images, [N, len(MEASURES)]."""
    return measure_each(images, _measure).reshape(-1, len(MEASURES))
