"""The `blind` condition, which is not in the paper: each member gets different augmentations.

A member is "blind" to an aspect of the images, such as colour, when that aspect is randomised in
its training images and so no longer predicts the label. Members with different blind spots cannot
all learn the same shortcut. The default list of blind spots is the same for every dataset.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from shortcut_core.base.progress import bar
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import Rows, slices
from shortcut_core.data.images.interventions import (
    filled_from_others,
    recolored,
    rescaled,
    restyled,
    retoned,
    rotated,
)
from shortcut_core.encoders.features import Encoder
from shortcut_core.models.inference import unit_range
from shortcut_core.training.classifier import Seeds

Scramble = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""Randomises one aspect of float images [N, H, W, C] in [0, 1]."""
_SCRAMBLE_BATCH = 64  # Some scrambles take parts from other images of the same batch.


def _retextured(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return restyled(images, rng.permutation(images), np.ones(len(images), np.float32))


SCRAMBLES: dict[str, Scramble] = {
    "color": recolored,
    "tone": retoned,
    "size": rescaled,
    "angle": rotated,
    "top": partial(filled_from_others, lambda y, x: y < 0),
    "bottom": partial(filled_from_others, lambda y, x: y > 0),
    "center": partial(filled_from_others, lambda y, x: np.maximum(abs(y), abs(x)) < 0.6),
    "border": partial(filled_from_others, lambda y, x: np.maximum(abs(y), abs(x)) > 0.6),
    "texture": _retextured,
}


def of_members(blind_spots: Sequence[str], members: int) -> list[str]:
    """Each member's entry of --blind_spots. The list repeats if there are more members."""
    return [blind_spots[member % len(blind_spots)] for member in range(members)]


def scrambled(images: np.ndarray, blind_spots: Sequence[str], seeds: Seeds) -> np.ndarray:
    """Each member's version of the images, [N, members, H, W, C].

    `blind_spots` has an entry for each member: one or more aspects joined by +.
    """
    views = []
    for member, aspects in enumerate(blind_spots):
        view, rng = images, seeds(f"member {member}")
        for aspect in aspects.split("+"):
            view = SCRAMBLES[aspect](view, rng)
        views.append(view)
    return np.stack(views, 1)


def scrambled_features(
    encoder: Encoder, images: Rows, blind_spots: Sequence[str], seed: int
) -> np.ndarray:
    """A frozen backbone's features of each member's version of the images, [N, members, D].

    Each image is scrambled once for each blind spot. Scrambling it again at every step would cost a
    forward pass of the backbone.
    """
    by_spot = {}
    for spot in dict.fromkeys(blind_spots):
        order, found = generator(seed, spot).permutation(images.shape[0]), []
        for part in bar(slices(len(order), _SCRAMBLE_BATCH), f"features with {spot} randomised"):
            seeds = partial(generator, seed, spot, part.start)
            view = scrambled(unit_range(images[order[part]]), [spot], seeds)[:, 0]
            found.append(encoder.pooled(np.rint(255 * view).astype(np.uint8)))
        by_spot[spot] = np.concatenate(found)[np.argsort(order)]
    return np.stack([by_spot[spot] for spot in blind_spots], 1)
