"""Solvers that take noise to an image: the paper's DDIM, and a second-order multistep method."""

import math
from collections.abc import Callable

import tensorflow as tf

from diffdiv_tf.diffusion import TIME_STEPS, cosine_schedule

Denoiser = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Predicts clean images from noisy ones and their times [B]."""


def _times(steps: int, dtype: tf.DType) -> tf.Tensor:
    """Times from 1 to 0, evenly spaced and rounded to the training time steps."""
    return tf.round(tf.linspace(tf.constant(TIME_STEPS, dtype), 0, steps + 1)) / TIME_STEPS


def _eased_times(steps: int, dtype: tf.DType) -> tf.Tensor:
    """Times from 1 to 0, spaced more closely at both ends, where a denoiser changes fastest."""
    even = tf.linspace(tf.constant(1, dtype), 0, steps + 1)
    return 0.3 * even + 0.7 * tf.sin(0.5 * math.pi * even) ** 2


def sample_ddim(denoise: Denoiser, noise: tf.Tensor, steps: int) -> tf.Tensor:
    """Equation 2 (Song et al., 2020): takes `noise`, which is z_1, to z_0."""
    times = _times(steps, noise.dtype)
    signal_rates, noise_rates = cosine_schedule(times)

    def step(t: tf.Tensor, noisy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        clean = denoise(noisy, tf.fill(tf.shape(noisy)[:1], times[t]))
        implied_noise = (noisy - signal_rates[t] * clean) / noise_rates[t]
        return t + 1, signal_rates[t + 1] * clean + noise_rates[t + 1] * implied_noise

    return tf.while_loop(lambda t, _: t < steps, step, (0, noise))[1]


def sample_multistep(denoise: Denoiser, noise: tf.Tensor, steps: int) -> tf.Tensor:
    """The two-step Adams-Bashforth method on DDIM's own differential equation.

    Let a = pi t / 2, x be the clean image and e the noise. Then z = cos(a) x + sin(a) e has the
    velocity v = cos(a) e - sin(a) x. A DDIM step holds x and e constant, so it is first-order. This
    method corrects each step by the difference between v and the v that the previous step's x and e
    predicted. The correction needs no extra call of `denoise`.
    """
    times = _eased_times(steps, noise.dtype)
    signal_rates, noise_rates = cosine_schedule(times)
    step_sizes = times[:-1] - times[1:]

    def step(t: tf.Tensor, noisy: tf.Tensor, predicted: tf.Tensor) -> tuple[tf.Tensor, ...]:
        clean = denoise(noisy, tf.fill(tf.shape(noisy)[:1], times[t]))
        implied_noise = (noisy - signal_rates[t] * clean) / noise_rates[t]
        velocity = signal_rates[t] * implied_noise - noise_rates[t] * clean
        weight = tf.cast(t > 0, noise.dtype) * step_sizes[t] / step_sizes[tf.maximum(t - 1, 0)]
        correction = (math.pi / 4) * step_sizes[t] * weight * (velocity - predicted)
        signal, spread = signal_rates[t + 1], noise_rates[t + 1]
        following = signal * clean + spread * implied_noise - correction
        return t + 1, following, signal * implied_noise - spread * clean

    return tf.while_loop(lambda t, *_: t < steps, step, (0, noise, tf.zeros_like(noise)))[1]


SOLVERS = {"ddim": sample_ddim, "multistep": sample_multistep}
SOLVER_VERSION = 2
"""Part of the cached samples' file names. Raise it when a change to a solver alters them."""
