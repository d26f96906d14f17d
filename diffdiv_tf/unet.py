"""The denoiser: a U-Net that predicts the clean image from a noisy one and its time (S1.3)."""

from dataclasses import dataclass

import keras
import numpy as np
from keras import layers, ops


@dataclass(frozen=True)
class Design:
    """The size of a U-Net."""

    widths: tuple[int, ...]  # One down block and one up block each.
    patch: int  # The stride of the first convolution.
    halvings: int
    up_depth: int  # Residual blocks in each up block.
    normalized_from: int  # Narrower blocks skip GroupNorm, which is slow at their resolution.


DESIGNS = {
    "paper": Design((64, 128, 176, 224), patch=1, halvings=4, up_depth=2, normalized_from=0),
    "small": Design((32, 48, 64), patch=2, halvings=2, up_depth=1, normalized_from=48),
}
_FREQUENCIES = np.geomspace(1, 200, 16, dtype=np.float32)


class MeanImage(keras.Layer):
    """Holds the data's mean image.

    The rest of the network predicts the difference from the mean. That is learned far sooner when
    images are mostly background.
    """

    def __init__(self, image: np.ndarray) -> None:
        super().__init__()
        self.image = self.add_weight(image.shape, lambda *_, **__: image, trainable=False)

    def call(self, times: keras.KerasTensor) -> keras.KerasTensor:
        return self.image + ops.zeros_like(times)


def _block(
    features: keras.KerasTensor, time: keras.KerasTensor, width: int, design: Design
) -> keras.KerasTensor:
    def activated(values: keras.KerasTensor) -> keras.KerasTensor:
        # GroupNorm couples distant pixels. Without it, many sampled sprites come out empty.
        if width >= design.normalized_from:
            values = layers.GroupNormalization(4)(values)
        return layers.ReLU()(values)

    residual = features if features.shape[-1] == width else layers.Conv2D(width, 1)(features)
    features = layers.Conv2D(width, 3, padding="same")(activated(features))
    features = activated(features + layers.Dense(width)(time))
    return residual + layers.Conv2D(width, 3, padding="same", kernel_initializer="zeros")(features)


def upsampled(
    features: keras.KerasTensor, factor: int, width: int, initializer: str = "glorot_uniform"
) -> keras.KerasTensor:
    """Learned upsampling: a 1x1 convolution, then depth-to-space by `factor`."""
    rows, columns = features.shape[1:3]
    squares = layers.Conv2D(factor**2 * width, 1, kernel_initializer=initializer)(features)
    squares = ops.transpose(
        ops.reshape(squares, (-1, columns, factor, factor * width)), (0, 2, 1, 3)
    )
    return ops.reshape(squares, (-1, rows * factor, columns * factor, width))


def _clipped(images: keras.KerasTensor) -> keras.KerasTensor:
    """Clips to [-1, 1], so that a sample's background can be exactly black, like a real image's.

    The gradient passes straight through, so a pixel that is wrongly clipped can recover.
    """
    images = ops.cast(images, "float32")
    return images + ops.stop_gradient(ops.clip(images, -1, 1) - images)


def build_unet(
    shape: tuple[int, ...], design_name: str, mean: np.ndarray | None = None
) -> keras.Model:
    """Maps [noisy images, times [B]] to clean images. Any image size works: it pads, then crops."""
    design = DESIGNS[design_name]
    noisy, times = keras.Input(shape), keras.Input(())
    each_time = ops.reshape(times, (-1, 1, 1, 1))
    mean_image = MeanImage(np.zeros(shape, np.float32) if mean is None else mean)(each_time)
    phases = each_time * _FREQUENCIES
    time = ops.concatenate([ops.sin(phases), ops.cos(phases)], -1)
    time = layers.Dense(2 * design.widths[-1], activation="silu")(time)

    stride = design.patch * 2**design.halvings
    margins = [(0, -side % stride) for side in shape[:2]]
    features = layers.ZeroPadding2D(margins)(noisy - ops.cos(each_time * (np.pi / 2)) * mean_image)
    features = layers.Conv2D(design.widths[0], design.patch + 2, design.patch, padding="same")(
        features
    )
    skips = []
    for level, width in enumerate(design.widths):
        features = _block(features, time, width, design)
        if level < design.halvings:
            skips.append(features)
            deeper = design.widths[min(level + 1, len(design.widths) - 1)]
            features = layers.Conv2D(deeper, 3, 2, padding="same")(features)
    features = _block(features, time, design.widths[-1], design)
    for skip in reversed(skips):
        features = skip + upsampled(features, 2, skip.shape[-1])
        for _ in range(design.up_depth):
            features = _block(features, time, skip.shape[-1], design)
    features = layers.ReLU()(layers.GroupNormalization(1)(features))
    features = layers.Cropping2D(margins)(upsampled(features, design.patch, shape[2], "zeros"))
    return keras.Model([noisy, times], _clipped(mean_image + features))
