"""Turns categorical facts about images, such as their format or hospital, into measures."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from shortcut_core.cues.cue import Measure

MOST_VALUES = 60
_FEWEST_IMAGES = 3


def indicators(
    name: str, values: Sequence[str], phrase: Callable[[str], str]
) -> tuple[list[Measure], np.ndarray]:
    """Returns a measure for each common value, and indicators [N, k] of the images that have it."""
    counts = Counter(values).most_common(MOST_VALUES)
    common = [value for value, count in counts if _FEWEST_IMAGES <= count < len(values)]
    position = {value: index for index, value in enumerate(common)}
    codes = np.array([position.get(value, -1) for value in values])
    measures = [Measure(f"{name}={value}", phrase(value)) for value in common]
    return measures, codes[:, None] == np.arange(len(common))
