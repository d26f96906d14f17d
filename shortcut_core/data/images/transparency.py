"""Chooses the background of a transparent image: white, unless the image would vanish on it."""

import numpy as np
from PIL import Image
from scipy import ndimage

SOLID = 0.95  # As a share of the highest opacity. Soft edges often have the wrong colour.
NEARLY_WHITE = 224  # In every channel.
WHITE_SHARE = 0.9  # Leaves room for a small mark beside white strokes.
# The least transparent share. A white page with clear corners is not a drawing.
LEAST_GROUND = 0.25


def flattened(image: Image.Image) -> Image.Image:
    """Returns the image in RGB: on black if it is drawn in white, and otherwise on white."""
    image = image.convert("RGBA")
    color = "black" if is_drawn_in_white(np.asarray(image)) else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, color), image).convert("RGB")


def is_drawn_in_white(pixels: np.ndarray) -> bool:
    """Whether the solid parts of RGBA pixels [H, W, 4] are white, both inside and at their edge.

    A white object with shading or an outline is visible on white, so it does not count.
    """
    solid = pixels[..., 3] > SOLID * pixels[..., 3].max()
    if not 0 < solid.mean() <= 1 - LEAST_GROUND:
        return False
    edge = solid & ~ndimage.minimum_filter(solid, 3)
    shares = (np.mean(pixels[part][:, :3].min(1) >= NEARLY_WHITE) for part in (solid, edge))
    return all(share >= WHITE_SHARE for share in shares)
