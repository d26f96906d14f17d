"""Chooses the black and white levels for deep images, which have more than 8 bits a channel.

Such a file seldom says how much of its range is in use: a 16-bit PNG may hold 12 bits, and a
thermal image a few hundred levels near 29,000. So the range is estimated from the values. All files
of one kind (16-bit, 32-bit or float) share one range, so that a dark image stays darker than a
bright one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

# Maps each kind of deep file to its (black, white) values. The key BANDS holds the bands that are
# read from TIFF files, if any were chosen.
GreyRanges = Mapping[str, Sequence[float]]
BANDS = "bands"

FULL_WHITE = 65535
FULL_RANGES: GreyRanges = {"16-bit": (0, FULL_WHITE), "32-bit": (0, FULL_WHITE), "float": (0, 1)}
TWELVE_BITS = (1023, 4095)  # The maximum of 12-bit data is above the first and at most the second.
SIXTEEN_BITS = (16383, FULL_WHITE)
WIDENING = 257  # Saving 8-bit levels in 16 bits multiplies them by this.
FAR_PAST_WHITE = 4  # A factor of 4 is two more bits.
_WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
_USUAL_FLOAT_WHITES = (1, 255)
_FLOAT_OVERSHOOT = 0.25  # Resampling and noise carry floats a little past black and white.
_STRAY_PIXELS = 0.001  # The share of a file's pixels that are ignored at each end.
_STRAY_FILES = 0.01
_MANY_FILES = 0.05
_NEARLY = 0.07  # Within this share of the range, an image is nearly black or nearly white.


@dataclass(frozen=True, slots=True)
class Extent:
    """The range of the values in one file."""

    kind: str
    low: float
    high: float
    mean: float
    bulk: tuple[float, float]  # (low, high) without outlying, fill and saturated pixels.
    widened: bool  # Whether they are 8-bit levels that were saved in 16 bits.

    @classmethod
    def of(cls, kind: str, values: np.ndarray) -> "Extent":
        """Measures the finite values. If there are none, the statistics are NaN."""
        values = values[np.isfinite(values)]
        if not values.size:
            return cls(kind, np.nan, np.nan, np.nan, (np.nan, np.nan), False)
        low, high = float(values.min()), float(values.max())
        between = values[(low < values) & (values < high)]
        inner = between if between.size else values
        bulk = (
            float(np.quantile(inner, _STRAY_PIXELS, method="higher")),
            float(np.quantile(inner, 1 - _STRAY_PIXELS, method="lower")),
        )
        widened = kind == "16-bit" and not np.any(values % WIDENING)
        return cls(kind, low, high, float(values.mean(dtype=np.float64)), bulk, widened)


def shared_range(extents: Sequence[Extent], stretch: bool = True) -> list[float]:
    """Returns [black, white] for files of one kind: the range of their values without outliers.

    If the values fill at least half of a standard range, such as 0 to 4,095, that range is used
    instead, so that the files look like their 8-bit versions. Without `stretch`, the standard range
    is always used.
    """
    kind, filled = extents[0].kind, [extent for extent in extents if not np.isnan(extent.low)]
    if not filled or all(extent.widened for extent in filled):
        return list(FULL_RANGES[kind])
    bulks = np.array([extent.bulk for extent in filled])
    if (varied := bulks[:, 0] < bulks[:, 1]).any():
        bulks = bulks[varied]
    low = np.quantile(bulks[:, 0], _STRAY_FILES, method="nearest")
    high = np.quantile(bulks[:, 1], 1 - _STRAY_FILES, method="nearest")
    black = -_extended_end(-low, high - low, np.array([-extent.low for extent in filled]))
    white = _extended_end(high, high - low, np.array([extent.high for extent in filled]))
    usual = _usual_range(kind, black, white)
    is_narrow = 0 < white - black < (usual[1] - usual[0]) / 2
    return [black, white] if stretch and is_narrow else usual


def _extended_end(end: float, span: float, peaks: np.ndarray) -> float:
    """Extends the upper end of the range to include the files' maxima, by at most `span`.

    Maxima beyond that are outliers. If many files have such outliers, like hot spots in thermal
    images, the end moves the whole `span`, so that they still stand out after clipping.
    """
    limit = end + span
    if np.quantile(peaks, 1 - _MANY_FILES, method="lower") > limit:
        return float(limit)
    return float(peaks[peaks <= limit].max(initial=end))


def _usual_range(kind: str, low: float, high: float) -> list[float]:
    """Returns the smallest standard range from 0 that holds the values. Signed ones keep theirs."""
    slack = _FLOAT_OVERSHOOT if kind == "float" else 0
    white = next((level for level in _WHITE_LEVELS if high <= level * (1 + slack)), high)
    return [low, high] if low < -slack * white and low < high else [0, white]


def range_for_model(extent: Extent, trained: GreyRanges) -> Sequence[float] | None:
    """Returns the range for a file that is given to a trained model, or None if it is unknown.

    It is the training range, unless the file's values are clearly outside it. If training had no
    file of this kind, the values must clearly indicate a standard range. A maximum of 900 does not:
    it may be a bright 10-bit image or a dark 12-bit one.
    """
    if extent.kind in trained:
        black, white = trained[extent.kind]
        far = FAR_PAST_WHITE * (white - black)
        is_above = extent.high - black > far and extent.mean > white
        is_below = white - extent.high > far
        return None if is_above or is_below else (black, white)
    if extent.widened or np.isnan(extent.low):
        return FULL_RANGES[extent.kind]
    black, white = _usual_range(extent.kind, extent.low, extent.high)
    usual = _USUAL_FLOAT_WHITES if extent.kind == "float" else (TWELVE_BITS[1], SIXTEEN_BITS[1])
    return (black, white) if black == 0 and white in usual else None


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Maps `black` to 0 and `white` to 255, and clips what lies beyond them."""
    grey = np.nan_to_num((values - float(black)) * (255 / (white - black)))
    return np.clip(grey.round(), 0, 255).astype(np.uint8)


def describe_range(extents: Sequence[Extent], black: float, white: float) -> list[str]:
    """Returns a note if the range is not the full one, or if it makes some images nearly flat."""
    kind, margin = extents[0].kind, _NEARLY * (white - black)
    name = "signed or 32-bit" if kind == "32-bit" else kind
    reading = f"The {name} images are read with {black:g} as black and {white:g} as white."
    varied = [extent for extent in extents if extent.low < extent.high]
    counts = {
        "nearly black": sum(extent.high < black + margin for extent in varied),
        "nearly white": sum(extent.bulk[0] > white - margin for extent in varied),
    }
    if lost := " and ".join(f"{n:,} come out {how}" for how, n in counts.items() if n):
        return [f"{reading} {lost}. To change that, give --black_level and --white_level."]
    return [] if (black, white) == tuple(FULL_RANGES[kind]) else [reading]
