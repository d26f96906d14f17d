"""Solvers that take noise to an image: the paper's DDIM, and a multistep one of second order."""

import math
from collections.abc import Callable

import tensorflow as tf

from diffdiv_tf.diffusion import TIME_STEPS, cosine_schedule

Denoiser = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Predicts clean images from noisy ones and their times [B]."""


def _times(steps: int, dtype: tf.DType) -> tf.Tensor:
    """From 1 to 0, in even strides over the training times."""
    return tf.round(tf.linspace(tf.constant(TIME_STEPS, dtype), 0, steps + 1)) / TIME_STEPS


def _eased_times(steps: int, dtype: tf.DType) -> tf.Tensor:
    """From 1 to 0, in strides that shorten at both ends, where a trained denoiser changes most."""
    even = tf.linspace(tf.constant(1, dtype), 0, steps + 1)
    return 0.3 * even + 0.7 * tf.sin(0.5 * math.pi * even) ** 2


def sample_ddim(denoise: Denoiser, noise: tf.Tensor, steps: int) -> tf.Tensor:
    """Equation 2 (Song et al., 2020): takes `noise`, which is z_1, to z_0."""
    times = _times(steps, noise.dtype)
    signal_rates, noise_rates = cosine_schedule(times)

    def stride(t: tf.Tensor, noisy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        clean = denoise(noisy, tf.fill(tf.shape(noisy)[:1], times[t]))
        implied_noise = (noisy - signal_rates[t] * clean) / noise_rates[t]
        return t + 1, signal_rates[t + 1] * clean + noise_rates[t + 1] * implied_noise

    return tf.while_loop(lambda t, _: t < steps, stride, (0, noise))[1]


def sample_multistep(denoise: Denoiser, noise: tf.Tensor, steps: int) -> tf.Tensor:
    """The two-step Adams-Bashforth method on DDIM's own differential equation.

    With the angle a = pi t / 2, z = cos(a) x + sin(a) e turns at the velocity
    v = cos(a) e - sin(a) x. A DDIM step holds x and e still, and so is of first order. This adds
    the change in v that the last step's x and e did not foresee, at no extra call of `denoise`.
    """
    times = _eased_times(steps, noise.dtype)
    signal_rates, noise_rates = cosine_schedule(times)
    strides = times[:-1] - times[1:]

    def stride(t: tf.Tensor, noisy: tf.Tensor, foreseen: tf.Tensor) -> tuple[tf.Tensor, ...]:
        clean = denoise(noisy, tf.fill(tf.shape(noisy)[:1], times[t]))
        implied_noise = (noisy - signal_rates[t] * clean) / noise_rates[t]
        velocity = signal_rates[t] * implied_noise - noise_rates[t] * clean
        weight = tf.cast(t > 0, noise.dtype) * strides[t] / strides[tf.maximum(t - 1, 0)]
        correction = (math.pi / 4) * strides[t] * weight * (velocity - foreseen)
        signal, spread = signal_rates[t + 1], noise_rates[t + 1]
        following = signal * clean + spread * implied_noise - correction
        return t + 1, following, signal * implied_noise - spread * clean

    return tf.while_loop(lambda t, *_: t < steps, stride, (0, noise, tf.zeros_like(noise)))[1]


SOLVERS = {"ddim": sample_ddim, "multistep": sample_multistep}
SOLVER_VERSION = 2
"""Names the stored samples. Raise it when they would change."""
