"""The named classifiers. Each maps float32 images in [0, 1] to logits, and is not pretrained."""

from collections.abc import Callable
from functools import partial

import keras
from keras import layers

Builder = Callable[[tuple[int, ...], int], keras.Model]
"""Makes a fresh classifier from an image shape (H, W, C) and a number of classes."""
_MOMENTUM = 0.9


def mnist_cnn(
    shape: tuple[int, ...], classes: int, scale: int = 1, initializer: str = "he_uniform"
) -> keras.Model:
    """The network of DIVINE, section 3.6.

    The paper states no widths or initialiser, so those are our choice, and `scale` multiplies the
    widths.

    ReLU and max-pooling commute, so pooling first gives the paper's function with less work.
    """
    features = images = keras.Input(shape)
    for width in (8, 16, 32, 32, 64):
        layer = layers.Conv2D(scale * width, 3, padding="same", kernel_initializer=initializer)
        features = layer(features)
        features = layers.ReLU()(layers.MaxPooling2D(padding="same")(features))
    features = layers.Flatten()(features)
    for width in (512, 64):
        features = layers.Dense(width, activation="relu")(features)
    return keras.Model(images, layers.Dense(classes)(features))


def tiny_cnn(shape: tuple[int, ...], classes: int, pooled: bool = False) -> keras.Model:
    """Three strided convolutions, small enough to train by the hundred on a CPU.

    With `pooled`, it is half as wide and has global average pooling before the head.
    """
    features = images = keras.Input(shape)
    for width in (8, 16, 16) if pooled else (16, 32, 32):
        features = layers.Conv2D(width, 3, 2, padding="same", activation="relu")(features)
    head = layers.GlobalAveragePooling2D() if pooled else layers.Flatten()
    return keras.Model(images, layers.Dense(classes)(head(features)))


def _normalized(features: keras.KerasTensor) -> keras.KerasTensor:
    return layers.BatchNormalization(momentum=_MOMENTUM, epsilon=1e-5)(features)


def small_cnn(shape: tuple[int, ...], classes: int) -> keras.Model:
    """A BatchNorm network for photographs on a CPU. It gains a block each time the side doubles."""
    images = keras.Input(shape)
    features = layers.Rescaling(2.0, -1.0)(images)
    widths = [24, 48, 96]
    while features.shape[1] > 4 or widths:
        width = widths.pop(0) if widths else 96
        features = layers.Conv2D(width, 3, padding="same", use_bias=False)(features)
        features = layers.ReLU()(_normalized(layers.MaxPooling2D(padding="same")(features)))
    features = layers.Dense(256, use_bias=False)(layers.Flatten()(features))
    return keras.Model(images, layers.Dense(classes)(layers.ReLU()(_normalized(features))))


def peak_cnn(shape: tuple[int, ...], classes: int) -> keras.Model:
    """Four BatchNorm convolutions, then global max pooling."""
    features = images = keras.Input(shape)
    strides = (2, 2, 2, 1) if min(shape[:2]) >= 64 else (2, 2, 1, 2)
    for width, size, stride in zip((16, 32, 48, 64), (5, 3, 3, 3), strides, strict=True):
        features = layers.Conv2D(width, size, stride, padding="same", use_bias=False)(features)
        features = layers.ReLU()(_normalized(features))
    return keras.Model(images, layers.Dense(classes)(layers.GlobalMaxPooling2D()(features)))


def resnet18(shape: tuple[int, ...], classes: int) -> keras.Model:
    """He et al., 2016, Table 1."""

    def convolve(
        inputs: keras.KerasTensor, width: int, size: int, stride: int
    ) -> keras.KerasTensor:
        convolution = layers.Conv2D(
            width, size, stride, padding="same", use_bias=False, kernel_initializer="he_normal"
        )
        return _normalized(convolution(inputs))

    images = keras.Input(shape)
    features = layers.ReLU()(convolve(images, 64, 7, 2))
    features = layers.MaxPooling2D(3, 2, padding="same")(features)
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // features.shape[-1]
        shortcut = features if stride == 1 else convolve(features, width, 1, stride)
        features = convolve(layers.ReLU()(convolve(features, width, 3, stride)), width, 3, 1)
        features = layers.ReLU()(layers.Add()([features, shortcut]))
    return keras.Model(images, layers.Dense(classes)(layers.GlobalAveragePooling2D()(features)))


def _application(name: str, shape: tuple[int, ...], classes: int) -> keras.Model:
    """Builds a keras.applications network. An open input size avoids Xception's 71 px minimum."""
    body = getattr(keras.applications, name)(
        include_top=False, weights=None, input_shape=(None, None, shape[2]), pooling="avg"
    )
    for layer in batch_norms(body):
        # Under Keras's 0.99 the moving statistics lag, and the gradients of inference vanish.
        layer.momentum = _MOMENTUM
    features = images = keras.Input(shape)
    margins = [(max(0, 32 - side) // 2, max(0, 33 - side) // 2) for side in shape[:2]]
    if min(shape[:2]) < 32:
        features = layers.ZeroPadding2D(margins)(features)
    return keras.Model(images, layers.Dense(classes)(body(features)))


BUILDERS: dict[str, Builder] = {
    "mnist_cnn": mnist_cnn,
    "mnist_glorot_cnn": partial(mnist_cnn, initializer="glorot_uniform"),
    "small_cnn": small_cnn,
    "tiny_cnn": tiny_cnn,
    "pooled_cnn": partial(tiny_cnn, pooled=True),
    "peak_cnn": peak_cnn,
    "resnet18": resnet18,
    "resnet50": partial(_application, "ResNet50"),
    "xception": partial(_application, "Xception"),
    "densenet121": partial(_application, "DenseNet121"),
}


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Returns all nested layers. Keras has no public way to list those of a plain layer."""
    return list(model._flatten_layers(include_self=False))


def freeze_batch_norms(model: keras.Layer) -> None:
    """Fixes a pretrained model's BatchNorm layers, whose statistics small batches would corrupt."""
    for layer in batch_norms(model):
        layer.trainable = False


def batch_norms(model: keras.Layer) -> list[keras.Layer]:
    """Returns all nested BatchNorm layers."""
    return [layer for layer in all_layers(model) if isinstance(layer, layers.BatchNormalization)]
