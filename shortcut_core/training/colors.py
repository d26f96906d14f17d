"""Random changes of colour that leave an image's shapes as they are."""

import numpy as np

_GREY = np.full((3, 3), 1 / 3)
_QUARTER_TURN = np.cross(np.eye(3), np.ones(3) / np.sqrt(3))  # Of hue, about the grey axis.


def recolored(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives each float image [N, H, W, C] a random turn of hue, and a random part of its chroma.

    Grey images come back unchanged.
    """
    if images.shape[3] != 3:
        return images
    angle, chroma = rng.random((2, len(images), 1, 1))
    cos, sin = np.cos(2 * np.pi * angle), np.sin(2 * np.pi * angle)
    chroma = np.minimum(1, 1.5 * chroma)  # A third of the images keep all of theirs.
    mixing = _GREY + chroma * (cos * (np.eye(3) - _GREY) + sin * _QUARTER_TURN)
    pixels = images.reshape(len(images), -1, 3) @ mixing.astype(images.dtype)
    return np.clip(pixels, 0, 1).reshape(images.shape)
