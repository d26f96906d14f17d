"""The `blind` condition, which is not in the paper: members that cannot all take one shortcut.

A member is blind to an aspect of images when training scrambles it, so that it says nothing of the
label. Each member has its own blind spots, from a list that is the same for all data.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from shortcut_core.training.classifier import Seeds
from shortcut_core.training.colors import recolored

Scramble = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""Changes float images [N, H, W, C] in [0, 1]."""


def _log_uniform(rng: np.random.Generator, factor: float, count: int) -> np.ndarray:
    return (factor ** rng.uniform(-1, 1, count)).astype(np.float32)


def _tone(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    gain, power = (_log_uniform(rng, 2, len(images))[:, None, None, None] for _ in range(2))
    return np.clip(gain * images**power, 0, 1)


def warped(images: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Reads each image through its matrix [N, 2, 2], about the point where its detail is centred.

    That keeps a subject in the frame, wherever it stands.
    """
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


def _size(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return warped(images, _log_uniform(rng, 1.6, len(images))[:, None, None] * np.eye(2))


def _angle(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    angles = rng.uniform(0, 2 * np.pi, len(images))
    cos, sin = np.cos(angles), np.sin(angles)
    return warped(images, np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2))


def _region(
    inside: Callable[[np.ndarray, np.ndarray], np.ndarray],
    images: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Fills a region from other images. `inside` takes rows and columns, each from -1 to 1."""
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, n) for n in images.shape[1:3]), indexing="ij")
    return np.where(inside(rows, columns)[..., None], rng.permutation(images), images)


SCRAMBLES: dict[str, Scramble] = {
    "color": recolored,
    "tone": _tone,
    "size": _size,
    "angle": _angle,
    "top": partial(_region, lambda y, x: y < 0),
    "bottom": partial(_region, lambda y, x: y > 0),
    "center": partial(_region, lambda y, x: np.maximum(abs(y), abs(x)) < 0.6),
    "border": partial(_region, lambda y, x: np.maximum(abs(y), abs(x)) > 0.6),
}


def of_members(blind_spots: Sequence[str], members: int) -> list[str]:
    """Deals the entries of --blind_spots out to the members, in turn."""
    return [blind_spots[member % len(blind_spots)] for member in range(members)]


def scrambled(images: np.ndarray, blind_spots: Sequence[str], seeds: Seeds) -> np.ndarray:
    """What each member sees, [N, members, H, W, C]. Its blind spots are names joined by +."""
    views = []
    for member, aspects in enumerate(blind_spots):
        view, rng = images, seeds(f"member {member}")
        for aspect in aspects.split("+"):
            view = SCRAMBLES[aspect](view, rng)
        views.append(view)
    return np.stack(views, 1)
