"""The `blind` condition, which is not in the paper: members that cannot all take one shortcut.

A member is blind to an aspect of images when training scrambles it, so that it says nothing of the
label. Each member has its own blind spots, from a list that is the same for all data.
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
"""Changes float images [N, H, W, C] in [0, 1]."""
_MIXED_TOGETHER = 64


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


def scrambled_features(
    encoder: Encoder, images: Rows, blind_spots: Sequence[str], seed: int
) -> np.ndarray:
    """A frozen backbone's features of what each member sees, [N, members, D].

    A new scramble at every step would cost a pass of the backbone, so each image gets one.
    """
    by_spot = {}
    for spot in dict.fromkeys(blind_spots):
        order, found = generator(seed, spot).permutation(images.shape[0]), []
        for part in bar(slices(len(order), _MIXED_TOGETHER), f"images without {spot}"):
            seeds = partial(generator, seed, spot, part.start)
            view = scrambled(unit_range(images[order[part]]), [spot], seeds)[:, 0]
            found.append(encoder.pooled(np.rint(255 * view).astype(np.uint8)))
        by_spot[spot] = np.concatenate(found)[np.argsort(order)]
    return np.stack([by_spot[spot] for spot in blind_spots], 1)
