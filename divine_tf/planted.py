"""Plants a known shortcut, to see whether an audit finds it and a method resists it."""

import numpy as np
from matplotlib.colors import hsv_to_rgb

from shortcut_core.errors import UserError


def patch_codes(classes: int, size: int) -> np.ndarray:
    """uint8 [classes, size, size]: each class's number plus one, in binary, as black and white."""
    if classes >= 2 ** (size * size):
        raise UserError(
            f"A patch of {size}x{size} pixels cannot code {classes} classes. Enlarge it."
        )
    bits = (np.arange(1, classes + 1)[:, None] >> np.arange(size * size)) & 1
    return (255 * bits).astype(np.uint8).reshape(classes, size, size)


def plant_patch(
    images: np.ndarray, labels: np.ndarray, corner: tuple[int, int] = (0, 0), size: int = 2
) -> np.ndarray:
    """A copy of uint8 `images` [N, H, W, C], with its class's code at each one's (row, column)."""
    top, left = corner
    if not (0 <= top <= images.shape[1] - size and 0 <= left <= images.shape[2] - size):
        raise UserError(f"A patch at {corner} does not fit in these images. Move it.")
    planted = images.copy()
    codes = patch_codes(int(labels.max()) + 1, size)
    planted[:, top : top + size, left : left + size] = codes[labels][..., None]
    return planted


def plant_tint(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Colours grey uint8 `images` [N, H, W, 1], each class in a hue of its own."""
    hues = labels / (labels.max() + 1)
    tints = hsv_to_rgb(np.stack([hues, *np.ones((2, len(hues)))], 1)).astype(np.float32)
    return np.rint(images * tints[:, None, None, :]).astype(np.uint8)
