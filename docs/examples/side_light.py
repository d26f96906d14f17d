"""A new Cue: light that falls from one side.

usage: python side_light.py VERB ...     (as `shortcut VERB ...`)
"""

import numpy as np

import shortcut_tools.cli
from shortcut_core.base.rows import Rows
from shortcut_core.cues.cue import Cue, Evidence, Measure, Precedence, Reading
from shortcut_core.cues.swaps import pairwise
from shortcut_core.data.images.pixels import measure_each, to_bytes


def ramp(image: np.ndarray) -> np.ndarray:
    """From -1 at the left edge to 1 at the right, [W, 1]."""
    return np.linspace(-1, 1, image.shape[1])[:, None]


def slope(image: np.ndarray) -> float:
    """How many levels brighter the right edge is than the middle, by least squares."""
    return float(np.mean(image * ramp(image)) / np.mean(ramp(image) ** 2))


def slopes(images: Rows) -> np.ndarray:
    return measure_each(images, lambda image: [slope(image)])


def add_light(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives the image the donor's slope by adding light. Repairs train on this edit."""
    return image + (slope(donor) - slope(image)) * ramp(image)


def scale_light(image: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives it the donor's slope by scaling. Models are tested on this edit, and never trained."""
    return image * (1 + (slope(donor) - slope(image)) / (image.mean() + 1) * ramp(image))


def measure(evidence: Evidence) -> list[Reading]:
    reading = Reading(
        measures=(Measure("slope", "are lit from the right", "are lit from the left"),),
        values=slopes(evidence.split.images),
        precedence=Precedence.EXPOSURE,
        swap=pairwise(add_light),
        test_edits=(pairwise(scale_light),),
        remeasure=slopes,
    )
    return [reading]


shortcut_tools.register_cue(
    Cue(
        name="side_light",
        summary="Light that falls from one side",
        noun="the direction of the light",
        advice="Light all classes alike, or train with --augment=flip.",
        measure=measure,
        swap_keeps_layout=True,
        plant=lambda image, rng: to_bytes(image + rng.uniform(40, 60) * ramp(image)),
    )
)

if __name__ == "__main__":
    shortcut_tools.cli.main()
