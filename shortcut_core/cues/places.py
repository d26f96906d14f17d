"""Describes in words where a mask lies in an image."""

import numpy as np
from scipy import ndimage

from shortcut_core.report.wording import listed

_MINOR_PART = 0.2  # Of the largest part's area.
_LINE = 0.6  # Of the side.
_NAMED_PLACES = 3
_CORNERS = {"top left", "top right", "bottom left", "bottom right"}


def _main_parts(mask: np.ndarray) -> list[np.ndarray]:
    """Returns the masks of the connected components, without the small ones."""
    numbers, count = ndimage.label(ndimage.binary_dilation(mask, iterations=2))
    parts = [mask & (numbers == number) for number in range(1, count + 1)]
    largest = max(part.sum() for part in parts)
    return [part for part in parts if part.sum() >= _MINOR_PART * largest]


def _grid_cell_name(part: np.ndarray) -> str:
    row, column = (3 * np.array(ndimage.center_of_mass(part)) / part.shape).astype(int)
    return f"{('top', '', 'bottom')[row]} {('left', '', 'right')[column]}".strip() or "centre"


def _is_line(part: np.ndarray) -> bool:
    return bool(max(part.any(0).mean(), part.any(1).mean()) >= _LINE)


def is_one_place(mask: np.ndarray) -> bool:
    """Returns whether the mask [H, W] is compact enough to be one stamp or one line of text."""
    parts = _main_parts(mask)
    spans = np.ptp([ndimage.center_of_mass(part) for part in parts], axis=0) / mask.shape
    return bool(spans.max() <= 1 / 3)


def place_of(mask: np.ndarray) -> str:
    """Describes a non-empty mask's position, such as "at the top left" or "along several lines"."""
    parts = _main_parts(mask)
    places = list(dict.fromkeys(map(_grid_cell_name, parts)))
    if all(map(_is_line, parts)):
        if len(parts) > 1:
            return "along several lines"
        return "along a line " + (
            "through the centre" if places == ["centre"] else f"at the {places[0]}"
        )
    if set(places) == _CORNERS:
        return "in the four corners"
    if len(places) > _NAMED_PLACES or any(map(_is_line, parts)):
        return "in several places"
    return "at " + listed([f"the {place}" for place in places])
