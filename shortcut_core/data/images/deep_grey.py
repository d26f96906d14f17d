"""Brings grey images of more than 8 bits down to 8.

Such a file seldom says how much of its range is in use: a 16-bit PNG may hold 12 bits, and a float
TIFF may run to 1 or to 255. The range is therefore found from the values, and files of one kind
share it, so that a dark image stays darker than a bright one.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

# The values that stand for black and for white, by kind of file.
GreyRanges = Mapping[str, Sequence[float]]

KINDS = {
    **dict.fromkeys(("I;16", "I;16B", "I;16L", "I;16N"), "16-bit"),
    "I": "32-bit",
    "F": "float",
}
FULL_RANGES: GreyRanges = {"16-bit": (0, 65535), "32-bit": (0, 65535), "float": (0, 1)}
_WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
_FLOAT_OVERSHOOT = 0.25  # Resampling and noise carry floats a little past black and white.
_NEARLY_BLACK = 0.07


@dataclass(frozen=True, slots=True)
class Extent:
    """The lowest and highest value in one file."""

    kind: str
    low: float
    high: float

    @classmethod
    def of(cls, kind: str, values: np.ndarray) -> "Extent":
        """Measures the finite values."""
        finite = values[np.isfinite(values)]
        if not finite.size:
            return cls(kind, 0, 0)
        return cls(kind, float(finite.min()), float(finite.max()))


def grey_ranges(extents: Iterable[Extent], white_level: float | None = None) -> GreyRanges:
    """For each kind of file, the smallest usual range that holds all of its values."""
    by_kind = defaultdict(list)
    for extent in extents:
        by_kind[extent.kind].append(extent)
    ranges: dict[str, Sequence[float]] = {}
    for kind, members in sorted(by_kind.items()):
        low, high = min(e.low for e in members), max(e.high for e in members)
        slack = _FLOAT_OVERSHOOT if kind == "float" else 0
        white = next((level for level in _WHITE_LEVELS if high <= level * (1 + slack)), high)
        if white_level is not None:
            ranges[kind] = [0, white_level]
        elif low < -slack * white and low < high:
            ranges[kind] = [low, high]
        else:
            ranges[kind] = [0, white]
    return ranges


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Maps `black` to 0 and `white` to 255, and clips what lies beyond them."""
    grey = np.nan_to_num((values - float(black)) * (255 / (white - black)))
    return np.clip(grey.round(), 0, 255).astype(np.uint8)


def describe_ranges(extents: Sequence[Extent], ranges: GreyRanges) -> list[str]:
    """Notes on each range that is not its kind's full one, or that leaves images nearly black."""
    notes = []
    for kind, (black, white) in ranges.items():
        reading = f"Grey {kind} images are read with {black:g} as black and {white:g} as white."
        limit = black + _NEARLY_BLACK * (white - black)
        dark = sum(extent.kind == kind and black < extent.high < limit for extent in extents)
        if dark:
            notes.append(f"{reading} {dark:,} come out nearly black; --white_level changes that.")
        elif (black, white) != tuple(FULL_RANGES[kind]):
            notes.append(reading)
    return notes
