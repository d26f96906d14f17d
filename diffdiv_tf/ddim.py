"""The DDIM sampler (Equation 2; Song et al., 2020)."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from diffdiv_tf.diffusion import TIME_STEPS, cosine_schedule

Denoiser = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Predicts clean images from noisy ones and their times [B]."""


def sample_ddim(denoise: Denoiser, noise: tf.Tensor, steps: int) -> tf.Tensor:
    """Takes `noise`, which is z_1, to z_0 in `steps` even strides over the training times."""
    times = tf.round(tf.linspace(tf.constant(TIME_STEPS, noise.dtype), 0, steps + 1)) / TIME_STEPS
    signal_rates, noise_rates = cosine_schedule(times)

    def stride(t: tf.Tensor, noisy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        clean = denoise(noisy, tf.fill(tf.shape(noisy)[:1], times[t]))
        implied_noise = (noisy - signal_rates[t] * clean) / noise_rates[t]
        return t + 1, signal_rates[t + 1] * clean + noise_rates[t + 1] * implied_noise

    return tf.while_loop(lambda t, _: t < steps, stride, (0, noise))[1]


def starting_noise(seeds: tf.Tensor, numbers: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Image number n of a seed always starts from the same noise, in whatever batch it is drawn."""
    keys = tf.stack([tf.cast(seeds, tf.int64), tf.cast(numbers, tf.int64)], 1)
    return tf.map_fn(
        lambda key: tf.random.stateless_normal(shape, key, alg="philox"),
        keys,
        fn_output_signature=tf.TensorSpec(shape),
    )


def draw_images(model: keras.Model, seeds: tf.Tensor, numbers: tf.Tensor, steps: int) -> tf.Tensor:
    """uint8 samples from a denoiser whose predictions lie in [-1, 1]."""

    def denoise(noisy: tf.Tensor, times: tf.Tensor) -> tf.Tensor:
        return model([noisy, times], training=False)

    images = sample_ddim(denoise, starting_noise(seeds, numbers, model.output_shape[1:]), steps)
    return tf.cast(tf.round((images + 1) * 127.5), tf.uint8)
