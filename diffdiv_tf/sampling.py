"""Draws images from a denoiser. A seed gives the same images on any device and batch size."""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from diffdiv_tf.solvers import SOLVERS
from shortcut_core.models.inference import in_shards, inference_batch_size
from shortcut_core.runtime.devices import Devices, traced_once

_SHARD_PIXELS = 32 * 32**2


def starting_noise(seeds: tf.Tensor, numbers: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Image number n of a seed always starts from the same noise, in whatever batch it is drawn."""
    keys = tf.stack([tf.cast(seeds, tf.int64), tf.cast(numbers, tf.int64)], 1)
    return tf.map_fn(
        lambda key: tf.random.stateless_normal(shape, key, alg="philox"),
        keys,
        fn_output_signature=tf.TensorSpec(shape),
    )


def denoised(model: keras.Model, noise: tf.Tensor, steps: int, solver: str = "ddim") -> tf.Tensor:
    """uint8 samples from a denoiser whose predictions lie in [-1, 1]."""

    def denoise(noisy: tf.Tensor, times: tf.Tensor) -> tf.Tensor:
        return model([noisy, times], training=False)

    images = SOLVERS[solver](denoise, noise, steps)
    return tf.saturate_cast(tf.round((images + 1) * 127.5), tf.uint8)


def image_drawer(
    model: keras.Model, devices: Devices, steps: int, solver: str = "ddim"
) -> Callable[[int, np.ndarray], np.ndarray]:
    """A function from a seed and image numbers [N] to uint8 images.

    The noise is drawn outside the compiled solver, since XLA would give different random numbers.
    """
    shape = model.output_shape[1:]
    noise_of = traced_once(lambda batch: starting_noise(batch["seeds"], batch["numbers"], shape))
    solve = devices.rowwise(lambda batch: denoised(model, batch["noise"], steps, solver))
    cpu_rows = math.ceil(_SHARD_PIXELS / (shape[0] * shape[1]))
    rows = cpu_rows if devices.is_one_cpu else inference_batch_size(shape) // 4
    solve = in_shards(devices, solve, rows)

    def draw(seed: int, numbers: np.ndarray) -> np.ndarray:
        noise = noise_of({"seeds": np.full_like(numbers, seed), "numbers": numbers}).numpy()
        return solve({"noise": noise})

    return draw
