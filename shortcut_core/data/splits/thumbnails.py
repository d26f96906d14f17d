"""Thumbnails of images, and their rotated, flipped and cropped views."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from shortcut_core.data.images.reading import to_pillow

SIDE = 32
COLOR_SIDE = 4
_CENTRE = (SIDE - 1) / 2
_GRID = np.vstack([np.mgrid[:SIDE, :SIDE].reshape(2, -1) - _CENTRE, np.ones(SIDE * SIDE)])


def grey_thumbnail(image: np.ndarray) -> np.ndarray:
    """Returns the luma, which JPEG preserves best, as uint8 [SIDE, SIDE]."""
    return np.asarray(to_pillow(image).convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def color_thumbnail(image: np.ndarray) -> np.ndarray:
    """uint8 [COLOR_SIDE, COLOR_SIDE, 3]."""
    small = to_pillow(image).resize((COLOR_SIDE, COLOR_SIDE), Image.Resampling.BOX)
    return np.asarray(small.convert("RGB"))


def places(transform: np.ndarray) -> np.ndarray:
    """Returns the row and column [2, SIDE * SIDE] that each pixel of a view is taken from."""
    return transform[:2] @ _GRID + _CENTRE


@dataclass(frozen=True)
class View:
    """A flip, rotation and crop by which a copy may differ from its original.

    Attributes:
      turns: Quarter turns, after the flip.
      flipped: Whether it is mirrored.
      zoom: The share of each side that a crop keeps.
      corner: Where the crop lies, from -1 to 1 down and across.
      degrees: A slight rotation.
    """

    turns: int = 0
    flipped: bool = False
    zoom: float = 1.0
    corner: tuple[int, int] = (0, 0)
    degrees: float = 0.0

    def turned(self, thumbnail: np.ndarray) -> np.ndarray:
        """Returns the thumbnail with the flip and the quarter turns applied."""
        return np.rot90(thumbnail[:, ::-1] if self.flipped else thumbnail, self.turns)

    @property
    def transform(self) -> np.ndarray:
        """The crop and the slight rotation, as an affine matrix [3, 3] about the centre."""
        angle = math.radians(self.degrees)
        cosine, sine = self.zoom * math.cos(angle), self.zoom * math.sin(angle)
        down, across = (side * (1 - self.zoom) * SIDE / 2 for side in self.corner)
        return np.array([[cosine, -sine, down], [sine, cosine, across], [0, 0, 1]])


UPRIGHT = View()
TURNS = tuple(View(turns, flipped) for flipped in (False, True) for turns in range(4))
VIEWS = (
    *TURNS,
    *(View(zoom=0.85, corner=(down, across)) for down in (-1, 1) for across in (-1, 1)),
    *(View(zoom=zoom) for zoom in (0.94, 0.87, 0.8, 0.75)),
    View(flipped=True, zoom=0.87),
    View(degrees=10),
    View(degrees=-10),
)
