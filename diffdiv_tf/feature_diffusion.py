"""A diffusion model of an encoder's features.

It models the features' whitened principal components, shaped as images of one pixel. That lets it
share the noise schedule, the loss and the DDIM solver of the diffusion model of images.
"""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from sklearn.decomposition import PCA

from diffdiv_tf.diffusion import TIME_STEPS, diffusion_loss
from diffdiv_tf.solvers import sample_ddim
from shortcut_core.base.randomness import derive_seed, generator

_COMPONENTS = 64
_WIDTH = 256
_BATCH = 128
_LEARNING_RATE = 2e-3
_WEIGHT_CAP = 20.0
_DDIM_STEPS = 20


def build_denoiser(components: int) -> keras.Model:
    """Predicts clean points. Untrained, it is the optimal denoiser for standard normal data."""
    noisy, times = keras.Input((1, 1, components)), keras.Input(())
    signal_rates = layers.Reshape((1, 1, 1))(keras.ops.cos(0.5 * np.pi * times))
    noise_rates = layers.Reshape((1, 1, 1))(keras.ops.sin(0.5 * np.pi * times))
    hidden = layers.Concatenate()([noisy, signal_rates, noise_rates])
    for _ in range(2):
        hidden = layers.Dense(_WIDTH, "relu", kernel_initializer="he_normal")(hidden)
    correction = layers.Dense(components, kernel_initializer="zeros")(hidden)
    return keras.Model([noisy, times], signal_rates * noisy + noise_rates * correction)


def _train(model: keras.Model, points: np.ndarray, steps: int, seed: int) -> None:
    optimizer, data = keras.optimizers.Adam(_LEARNING_RATE), tf.constant(points)
    optimizer.build(model.trainable_variables)

    @tf.function
    def run() -> None:
        for step in tf.range(steps):
            keys = tf.random.split(tf.stack([seed, step]), 3)
            rows = tf.random.stateless_uniform([_BATCH], keys[0], 0, len(points), tf.int32)
            times = tf.random.stateless_uniform([_BATCH], keys[1], 1, TIME_STEPS + 1, tf.int32)
            batch = {
                "images": tf.gather(data, rows),
                "times": tf.cast(times, tf.float32) / TIME_STEPS,
                "noise": tf.random.stateless_normal([_BATCH, *points.shape[1:]], keys[2]),
            }
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(diffusion_loss(model, batch, _WEIGHT_CAP)["loss"])
            optimizer.apply(tape.gradient(loss, model.trainable_variables))

    run()


def sample_features(features: np.ndarray, steps: int, count: int, seed: int) -> np.ndarray:
    """Trains a diffusion model on `features` [N, D] for `steps`, then draws `count` samples."""
    seed = derive_seed(seed, "feature diffusion")
    pca = PCA(min(_COMPONENTS, len(features) - 1, features.shape[1]), whiten=True, random_state=0)
    points = pca.fit_transform(features).astype(np.float32)[:, None, None]
    keras.utils.set_random_seed(seed)
    model = build_denoiser(points.shape[-1])
    _train(model, points, steps, seed % 2**31)
    noise = generator(seed).standard_normal((count, *points.shape[1:]), np.float32)
    draw = tf.function(lambda z: sample_ddim(lambda *given: model(list(given)), z, _DDIM_STEPS))
    return pca.inverse_transform(draw(noise).numpy()[:, 0, 0]).astype(np.float32)
