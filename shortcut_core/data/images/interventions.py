"""Edits to batches of images [N, H, W, C] that add, randomise or remove one of their properties.

Each returns new images, and draws any random numbers from the generator that it is given.
"""

from collections.abc import Callable

import numpy as np

from shortcut_core.base.errors import UserError

_SHIFT = 1 / 8
_GREY = np.full((3, 3), 1 / 3)
_QUARTER_TURN = np.cross(np.eye(3), np.ones(3) / np.sqrt(3))  # Rotates hue by 90 degrees.


def recolored(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomly rotates the hue, and reduces the saturation, of float images [N, H, W, C].

    Grey images come back unchanged.
    """
    if images.shape[3] != 3:
        return images
    angle, chroma = rng.random((2, len(images), 1, 1))
    cos, sin = np.cos(2 * np.pi * angle), np.sin(2 * np.pi * angle)
    chroma = np.minimum(1, 1.5 * chroma)  # A third of the images keep their full saturation.
    mixing = _GREY + chroma * (cos * (np.eye(3) - _GREY) + sin * _QUARTER_TURN)
    pixels = images.reshape(len(images), -1, 3) @ mixing.astype(images.dtype)
    return np.clip(pixels, 0, 1).reshape(images.shape)


def _log_uniform(rng: np.random.Generator, factor: float, count: int) -> np.ndarray:
    return (factor ** rng.uniform(-1, 1, count)).astype(np.float32)


def retoned(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives each float image a random gain and gamma, each between a half and 2."""
    gain, power = (_log_uniform(rng, 2, len(images))[:, None, None, None] for _ in range(2))
    return np.clip(gain * images**power, 0, 1)


def warped(images: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Applies a linear transform [N, 2, 2] to each image, about the centroid of its detail.

    Using that centre keeps the subject in the frame, wherever it is.
    """
    import tensorflow as tf

    detail = abs(images - np.median(images, (1, 2), keepdims=True)).sum(3) + 1e-6
    places = np.indices(images.shape[1:3])[::-1]
    centres = np.einsum("nhw,phw->np", detail, places) / detail.sum((1, 2))[:, None]
    offsets = centres[..., None] - matrices @ centres[..., None]
    transforms = np.pad(np.dstack([matrices, offsets]).reshape(-1, 6), [(0, 0), (0, 2)])
    with tf.device("/CPU:0"):
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=images,
            transforms=transforms.astype(np.float32),
            output_shape=images.shape[1:3],
            fill_value=0.0,
            interpolation="BILINEAR",
            fill_mode="NEAREST",
        ).numpy()


def rescaled(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Zooms each float image in or out, by up to 1.6 times."""
    return warped(images, _log_uniform(rng, 1.6, len(images))[:, None, None] * np.eye(2))


def rotated(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotates each float image by a random angle."""
    angles = rng.uniform(0, 2 * np.pi, len(images))
    cos, sin = np.cos(angles), np.sin(angles)
    return warped(images, np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2))


def filled_from_others(
    inside: Callable[[np.ndarray, np.ndarray], np.ndarray],
    images: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Fills a region from other images. `inside` takes rows and columns, each from -1 to 1."""
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, n) for n in images.shape[1:3]), indexing="ij")
    return np.where(inside(rows, columns)[..., None], rng.permutation(images), images)


def restyled(images: np.ndarray, donors: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Moves each image's Fourier amplitudes towards its donor's, and keeps its phases."""
    from scipy import fft

    own, other = (fft.rfft2(rows, axes=(1, 2)) for rows in (images, donors))
    amplitude = abs(own) + amounts[:, None, None, None] * (abs(other) - abs(own))
    blend = fft.irfft2(own * (amplitude / (abs(own) + 1e-6)), images.shape[1:3], axes=(1, 2))
    return np.clip(blend, 0, 1)


def flip(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mirrors half of the images, left to right."""
    mirrored = rng.random(len(images)) < 0.5
    return np.where(mirrored[:, None, None, None], images[:, :, ::-1], images)


def shift(images: np.ndarray, rng: np.random.Generator, reflect: bool = False) -> np.ndarray:
    """Moves each image by up to an eighth of its side. It fills with zeros, or by reflection."""
    height, width = images.shape[1:3]
    down, across = round(_SHIFT * height), round(_SHIFT * width)
    margins = [(0, 0), (down, down), (across, across), (0, 0)]
    padded = np.pad(images, margins, "reflect" if reflect else "constant")
    corners = rng.integers([2 * down + 1, 2 * across + 1], size=(len(images), 2))
    return np.stack([padded[i, y : y + height, x : x + width] for i, (y, x) in enumerate(corners)])


def patch_codes(classes: int, size: int) -> np.ndarray:
    """Returns uint8 [classes, size, size]: each class's index plus one, as a binary pattern."""
    if classes >= 2 ** (size * size):
        raise UserError(
            f"A patch of {size}x{size} pixels is too small to encode {classes} classes. Enlarge it."
        )
    bits = (np.arange(1, classes + 1)[:, None] >> np.arange(size * size)) & 1
    return (255 * bits).astype(np.uint8).reshape(classes, size, size)


def plant_patch(
    images: np.ndarray, labels: np.ndarray, corner: tuple[int, int] = (0, 0), size: int = 2
) -> np.ndarray:
    """Returns uint8 `images` [N, H, W, C] with each class's code drawn at `corner`."""
    top, left = corner
    if not (0 <= top <= images.shape[1] - size and 0 <= left <= images.shape[2] - size):
        raise UserError(f"A patch at {corner} does not fit in these images. Move it.")
    planted = images.copy()
    codes = patch_codes(int(labels.max()) + 1, size)
    planted[:, top : top + size, left : left + size] = codes[labels][..., None]
    return planted


def plant_tint(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Colours grey uint8 `images` [N, H, W, 1], each class in a hue of its own."""
    from matplotlib.colors import hsv_to_rgb

    hues = labels / (labels.max() + 1)
    tints = hsv_to_rgb(np.stack([hues, *np.ones((2, len(hues)))], 1)).astype(np.float32)
    return np.rint(images * tints[:, None, None, :]).astype(np.uint8)
