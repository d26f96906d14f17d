"""`exposure`: brightness and contrast."""

from functools import reduce

import numpy as np

from shortcut_core.base.rows import Rows
from shortcut_core.cues.cue import Cue, Evidence, Measure, Precedence, Reading
from shortcut_core.cues.swaps import matched_histogram, pairwise
from shortcut_core.data.images.pixels import (
    each_beyond,
    intensity,
    measure_reduced,
    middle,
    thumbnail,
)

MEASURES = (
    Measure("brightness", "are brighter", "are darker", usual=0.47),
    Measure("median", "have brighter midtones", "have darker midtones", usual=0.47),
    Measure("contrast", "have more contrast", "have less contrast", usual=0.22),
    Measure("relative_contrast", "have more contrast", "have less contrast", usual=0.48),
    Measure("white_gap", "have dimmer highlights", "have brighter highlights", usual=0.08),
    Measure("black_level", "have paler shadows", "have deeper shadows", usual=0.07),
    Measure("blown_out", "have more burnt-out white"),
    Measure("crushed", "have more solid black"),
    Measure("unevenness", "use their tones less evenly", "look equalised", usual=0.2),
)


def _measure(thumbnails: np.ndarray) -> np.ndarray:
    """Returns the MEASURES of thumbnails [n, h, w, C]."""
    tones = np.sort(intensity(thumbnails).reshape(len(thumbnails), -1))
    brightest = reduce(np.maximum, np.moveaxis(thumbnails, -1, 0)).reshape(tones.shape)
    mean, deviation = tones.mean(1), tones.std(1)
    return np.column_stack(
        [
            mean,
            np.minimum(np.median(tones, 1), 0.94),
            deviation,
            deviation / (mean + 0.01),
            each_beyond(1 - np.percentile(np.sort(brightest), 99.5, axis=1), 0.06),
            each_beyond(np.percentile(tones, 0.5, axis=1), 0.04),
            np.mean(brightest > 0.94, axis=1),
            np.mean(brightest < 0.05, axis=1),
            np.abs(tones - np.linspace(0, 1, tones.shape[1])).mean(1),
        ]
    )


def _swap_one(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives the image the mean and standard deviation of the donor's intensity."""
    own, wanted = intensity(image), intensity(donor)
    gain = min(4.0, wanted.std() / (own.std() + 1e-3))
    return (image - own.mean()) * gain + wanted.mean()


def _matched_tones(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scales each pixel so that the image's intensity has the donor's histogram."""
    own = intensity(image)
    gain = (matched_histogram(own, intensity(donor)) + 1) / (own + 1)
    return (image + 1.0) * gain[..., None] - 1


def _measure_all(images: Rows) -> np.ndarray:
    return measure_reduced(images, thumbnail, _measure)


def measure(evidence: Evidence) -> list[Reading]:
    """Measures the tones of a thumbnail, which blur and noise do not affect."""

    images = evidence.split.images
    return [
        Reading(
            MEASURES,
            _measure_all(images),
            Precedence.EXPOSURE,
            middle=lambda: measure_reduced(images, lambda x: middle(thumbnail(x)), _measure),
            swap=pairwise(_swap_one),
            test_edits=(pairwise(_matched_tones),),
            remeasure=_measure_all,
        )
    ]


CUE = Cue(
    name="exposure",
    summary="Brightness and contrast",
    noun="the exposure",
    advice=(
        "Decide whether the classes will still differ in lighting or processing in deployment. "
        "If not, process all images in the same way, or train with brightness and contrast "
        "augmentation."
    ),
    measure=measure,
    swap_keeps_layout=True,
)
