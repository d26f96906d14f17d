"""Augmentations of a batch of uint8 images, each a pure function of its random generator."""

import importlib.util
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from shortcut_core.base.errors import UserError
from shortcut_core.data.images.interventions import flip, shift

GEOMETRIC = ("flip", "shift")
_AUGMIX_OPERATIONS = (
    *("auto_contrast", "equalize", "posterize", "rotate", "solarize"),
    *("shear_x", "shear_y", "translate_x", "translate_y"),
)
_SEEDING = threading.Lock()


def require_keras_cv(names: Sequence[str]) -> None:
    """Raises UserError if one of these augmentations needs keras-cv and it is missing."""
    if set(names) - set(GEOMETRIC) and importlib.util.find_spec("keras_cv") is None:
        raise UserError(
            "augmix and randaugment need the cv extra: pip install keras-cv 'keras<3.16'"
        )


class _StatelessDraws:
    """Replaces a keras-cv layer's random generator with stateless draws keyed on a counter."""

    def __init__(self, key: tf.Variable) -> None:
        self._key = key

    def uniform(self, shape: Any, minval: Any = 0, maxval: Any = 1, dtype: Any = None) -> tf.Tensor:
        key = self._key.assign_add([0, 1])
        return tf.random.stateless_uniform(shape, key, minval, maxval, dtype or tf.float32)


@cache
def _augmix_graph() -> Callable[..., tf.Tensor]:
    """Returns keras-cv's AugMix as a graph, patched so that each image has its own seed."""
    import keras_cv

    layer = keras_cv.layers.AugMix(value_range=(0, 255), dtype="float32")
    key = tf.Variable([0, 0], dtype=tf.int64)
    draws = _StatelessDraws(key)
    layer._random_generator = draws
    layer.severity_factor = lambda: draws.uniform((), 0.01, layer.severity)
    operations = [getattr(layer, f"_{name}") for name in _AUGMIX_OPERATIONS]
    # The layer's own chain of tf.cond, one for each operation, costs as much as the operations.
    layer._apply_op = lambda image, drawn: tf.switch_case(
        drawn, [partial(operation, image) for operation in operations]
    )

    def mix(example: tuple[tf.Tensor, ...]) -> tf.Tensor:
        image, seed, chains, original = example
        key.assign(tf.stack([seed, 0]))
        return layer.augment_image(
            image, {"chain_mixing_weights": chains, "weight_sample": original}
        )

    return tf.function(
        lambda *batch: tf.map_fn(mix, batch, fn_output_signature=tf.float32, parallel_iterations=1),
        reduce_retracing=True,
    )


def augmix(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The augmentation of Hendrycks et al., 2020, without their consistency loss."""
    count = len(images)
    draws = rng.integers(2**31, size=count), rng.dirichlet([1] * 3, count), rng.beta(1, 1, count)
    with _SEEDING, tf.device("/CPU:0"):
        mixed = _augmix_graph()(np.float32(images), draws[0], *map(np.float32, draws[1:]))
    return np.clip(np.rint(mixed), 0, 255).astype(np.uint8)


def randaugment(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Applies keras-cv's RandAugment eagerly, since only then does a seed fix all its draws."""
    import keras
    import keras_cv

    with _SEEDING, tf.device("/CPU:0"):
        keras.utils.set_random_seed(seed := int(rng.integers(2**31)))
        tf.random.get_global_generator().reset_from_seed(seed)
        layer = keras_cv.layers.RandAugment(value_range=(0, 255), dtype="float32")
        colored = np.asarray(layer(np.float32(np.broadcast_to(images, (*images.shape[:3], 3)))))
    changed = colored if images.shape[3] == 3 else colored.mean(3, keepdims=True)
    return np.clip(np.rint(changed), 0, 255).astype(np.uint8)


_BY_NAME = {"flip": flip, "shift": shift, "augmix": augmix, "randaugment": randaugment}


def augmented(
    images: np.ndarray, names: Sequence[str], seeds: Callable[[str], np.random.Generator]
) -> np.ndarray:
    """Applies the named augmentations in order.

    `seeds` returns a separate generator for each augmentation, so that a flip or a shift can be
    repeated exactly on the images' saliency maps.
    """
    for name in names:
        images = _BY_NAME[name](images, seeds(name))
    return images
