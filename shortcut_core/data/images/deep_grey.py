"""Brings the grey levels of deep images, which have more than 8 bits in a channel, down to 8.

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

FULL_WHITE = 65535
FULL_RANGES: GreyRanges = {"16-bit": (0, FULL_WHITE), "32-bit": (0, FULL_WHITE), "float": (0, 1)}
TWELVE_BITS = (1023, 4095)  # The highest value of 12-bit data lies above the first.
SIXTEEN_BITS = (16383, FULL_WHITE)
WIDENING = 257  # Saving 8-bit levels in 16 bits multiplies them by this.
FAR_PAST_WHITE = 4  # Two more bits.
_WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
_USUAL_FLOAT_WHITES = (1, 255)
_FLOAT_OVERSHOOT = 0.25  # Resampling and noise carry floats a little past black and white.
_NEARLY_BLACK = 0.07


@dataclass(frozen=True, slots=True)
class Extent:
    """What the values of one file span."""

    kind: str
    low: float
    high: float
    mean: float
    widened: bool  # Whether they are 8-bit levels that were saved in 16 bits.

    @classmethod
    def of(cls, kind: str, values: np.ndarray) -> "Extent":
        """Measures the finite values."""
        finite = values[np.isfinite(values)]
        if not finite.size:
            return cls(kind, 0, 0, 0, False)
        widened = kind == "16-bit" and not np.any(finite % WIDENING)
        return cls(kind, float(finite.min()), float(finite.max()), float(finite.mean()), widened)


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
        elif all(extent.widened for extent in members):
            ranges[kind] = [0, FULL_WHITE]
        elif low < -slack * white and low < high:
            ranges[kind] = [low, high]
        else:
            ranges[kind] = [0, white]
    return ranges


def range_for_model(extent: Extent, trained: GreyRanges) -> Sequence[float] | None:
    """The range of one file that is given to a trained model, or None if there is no telling.

    It is the range of training, unless the file plainly has more bits than that. If training had
    no such file, the values must point to one of the commonest ranges: a highest value of 900 may
    be bright in 10 bits or dark in 12.
    """
    if extent.kind in trained:
        black, white = trained[extent.kind]
        is_far_past = extent.high - black > FAR_PAST_WHITE * (white - black)
        return None if is_far_past and extent.mean > white else (black, white)
    black, white = grey_ranges([extent])[extent.kind]
    usual = _USUAL_FLOAT_WHITES if extent.kind == "float" else (TWELVE_BITS[1], SIXTEEN_BITS[1])
    return (black, white) if black == 0 and white in usual else None


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Maps `black` to 0 and `white` to 255, and clips what lies beyond them."""
    grey = np.nan_to_num((values - float(black)) * (255 / (white - black)))
    return np.clip(grey.round(), 0, 255).astype(np.uint8)


def describe_ranges(extents: Sequence[Extent], ranges: GreyRanges) -> list[str]:
    """Notes on each range that is not its kind's full one, or that leaves images nearly black."""
    notes = []
    for kind, (black, white) in ranges.items():
        reading = f"The {kind} images are read with {black:g} as black and {white:g} as white."
        limit = black + _NEARLY_BLACK * (white - black)
        dark = sum(extent.kind == kind and black < extent.high < limit for extent in extents)
        if dark:
            notes.append(f"{reading} {dark:,} come out nearly black; --white_level changes that.")
        elif (black, white) != tuple(FULL_RANGES[kind]):
            notes.append(reading)
    return notes
