"""The denoiser: a U-Net that predicts the clean image from a noisy one and its time (S1.3)."""

from dataclasses import dataclass

import keras
import numpy as np
from keras import layers, ops


@dataclass(frozen=True)
class Design:
    widths: tuple[int, ...]  # One down block and one up block each.
    patch: int  # Pixels are handled in squares of this side.
    normalized: bool


DESIGNS = {
    "paper": Design((64, 128, 176, 224), patch=1, normalized=True),
    "small": Design((32, 48, 64), patch=2, normalized=False),
}
_FREQUENCIES = np.geomspace(1, 200, 16, dtype=np.float32)


def _block(
    features: keras.KerasTensor, time: keras.KerasTensor, width: int, design: Design
) -> keras.KerasTensor:
    def activated(values: keras.KerasTensor) -> keras.KerasTensor:
        if design.normalized:
            return layers.Activation("silu")(layers.GroupNormalization(8)(values))
        return layers.ReLU()(values)

    shortcut = features if features.shape[-1] == width else layers.Conv2D(width, 1)(features)
    features = layers.Conv2D(width, 3, padding="same")(activated(features))
    features = activated(features + layers.Dense(width)(time))
    return shortcut + layers.Conv2D(width, 3, padding="same", kernel_initializer="zeros")(features)


def _enlarged(features: keras.KerasTensor, factor: int, width: int) -> keras.KerasTensor:
    """A learned upsampling: each position becomes a square of positions."""
    rows, columns = features.shape[1:3]
    squares = layers.Conv2D(factor**2 * width, 1)(features)
    squares = ops.transpose(
        ops.reshape(squares, (-1, columns, factor, factor * width)), (0, 2, 1, 3)
    )
    return ops.reshape(squares, (-1, rows * factor, columns * factor, width))


def build_unet(shape: tuple[int, ...], design_name: str) -> keras.Model:
    """Maps [noisy images, times [B]] to clean images. Any image size works: it pads, then crops."""
    design = DESIGNS[design_name]
    noisy, times = keras.Input(shape), keras.Input(())
    phases = ops.reshape(times, (-1, 1, 1, 1)) * _FREQUENCIES
    time = ops.concatenate([ops.sin(phases), ops.cos(phases)], -1)
    time = layers.Dense(2 * design.widths[-1], activation="silu")(time)

    stride = design.patch * 2 ** (len(design.widths) - (not design.normalized))
    margins = [(0, -side % stride) for side in shape[:2]]
    features = layers.ZeroPadding2D(margins)(noisy)
    features = layers.Conv2D(design.widths[0], design.patch + 2, design.patch, padding="same")(
        features
    )
    skips = []
    for level, width in enumerate(design.widths):
        features = _block(features, time, width, design)
        if design.normalized or level < len(design.widths) - 1:
            skips.append(features)
            deeper = design.widths[min(level + 1, len(design.widths) - 1)]
            features = layers.Conv2D(deeper, 3, 2, padding="same")(features)
    features = _block(features, time, design.widths[-1], design)
    for skip in reversed(skips):
        features = skip + _enlarged(features, 2, skip.shape[-1])
        for _ in range(1 + design.normalized):
            features = _block(features, time, skip.shape[-1], design)
    features = layers.Cropping2D(margins)(_enlarged(features, design.patch, shape[2]))
    # At low noise the input is nearly the answer, so a gate on time lets it straight through.
    gate = layers.Dense(1, kernel_initializer="zeros")(time)
    return keras.Model([noisy, times], ops.cast(features + gate * noisy, "float32"))
