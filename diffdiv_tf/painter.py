"""The painter: a small denoiser that is told an image's class, and a sketch of it.

The sketch is one learned number for each square of pixels, which is too little to hold the image.
Training therefore leaves to the class whatever the class can supply, and that is the shortcut.
"""

import keras
import numpy as np
from keras import layers, ops

from diffdiv_tf.unet import clipped, enlarged

_WIDTH = 32
_PATCH = 2
_KERNELS = (3, 3, 1)
_FREQUENCIES = np.geomspace(1, 30, 6, dtype=np.float32)
_CLASS_STRENGTH = 3.0
_SKETCH_STRENGTH = 2.0


def _sketch(images: keras.KerasTensor, coarseness: int) -> keras.KerasTensor:
    """Each square's number, repeated over its pixels: a weighted sum that starts as their mean.

    From a random start, one sketch in three came to tell the class by its sign or its size.
    """
    mean = keras.initializers.Constant(1 / (coarseness**2 * images.shape[-1]))
    squares = layers.Conv2D(1, coarseness, coarseness, kernel_initializer=mean)(images)
    return layers.UpSampling2D(coarseness)(_SKETCH_STRENGTH * squares)


def build_painter(
    shape: tuple[int, ...], classes: int, coarseness: int, mean: np.ndarray
) -> keras.Model:
    """Maps [noisy images, times [B], images to sketch, one-hot classes] to clean images.

    It sees about 12 pixels across, too few to tell the class from the sketch. `mean` is the data's
    mean pixel, in [-1, 1].
    """
    noisy, times = keras.Input(shape), keras.Input(())
    sketched, chosen = keras.Input(shape), keras.Input((classes,))
    each_time = ops.reshape(times, (-1, 1, 1, 1))
    each_class = ops.reshape(chosen, (-1, 1, 1, classes)) * _CLASS_STRENGTH
    phases = each_time * _FREQUENCIES
    context = ops.concatenate([ops.sin(phases), ops.cos(phases), each_class], -1)
    context = layers.Dense(2 * _WIDTH, activation="silu")(context)

    def scaled(features: keras.KerasTensor) -> keras.KerasTensor:
        return features * (layers.Dense(_WIDTH, kernel_initializer="zeros")(context) + 1)

    margins = [(0, -side % max(_PATCH, coarseness)) for side in shape[:2]]
    centred = layers.ZeroPadding2D(margins)(noisy - ops.cos(each_time * (np.pi / 2)) * mean)
    sketch = _sketch(layers.ZeroPadding2D(margins)(sketched - mean), coarseness)
    features = ops.concatenate([centred, sketch], -1)
    features = layers.Conv2D(_WIDTH, _PATCH + 2, _PATCH, padding="same")(features)
    for kernel in _KERNELS:
        inner = layers.ReLU()(scaled(features) + layers.Dense(_WIDTH)(context))
        features = features + layers.Conv2D(_WIDTH, kernel, padding="same")(inner)
    pixels = enlarged(layers.ReLU()(scaled(features)), _PATCH, shape[2], "zeros")
    clean = clipped(layers.Cropping2D(margins)(pixels) + mean)
    return keras.Model([noisy, times, sketched, chosen], clean)
