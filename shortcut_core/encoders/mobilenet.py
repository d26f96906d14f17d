"""MobileNetV3-Large (Howard et al., 2019), from timm's weights, in plain Keras layers.

keras-hub builds its depthwise convolutions as grouped ones, which train slowly on a CPU and convert
badly. Here each BatchNorm is also folded into the convolution before it, so the network is ready
to be fine-tuned on small batches and to be exported.
"""

from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
from keras import KerasTensor, layers

from shortcut_core.base import files
from shortcut_core.encoders.backbone_types import Backbone, BackboneModels
from shortcut_core.encoders.presets import backbone_models
from shortcut_core.models.identity import content_digest

Weights = Mapping[str, np.ndarray]
"""The checkpoint's tensors, by timm's names."""

_VERSION = 1
"""Raise it when the same weights would give other features."""
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_EPSILON = 1e-5
_STAGES = (  # The number of blocks, the first block's stride, and the activation.
    (1, 1, "relu"),
    (2, 2, "relu"),
    (3, 2, "relu"),
    (4, 2, "hard_silu"),
    (2, 1, "hard_silu"),
    (3, 2, "hard_silu"),
)
_PATCH_STAGE = 4  # The last one at a stride of 16 pixels.


def open_mobilenet(name: str, folder: Path, shape: tuple[int, ...]) -> Backbone:
    """`folder` holds timm's mobilenetv3_large_100."""
    checkpoint = folder / "model.safetensors"

    def build() -> BackboneModels:
        from safetensors.numpy import load_file

        start, images = keras.Input((*shape[:2], 3)), keras.Input(shape)
        colored = layers.Concatenate()([images] * 3) if shape[2] == 1 else images
        scaling = layers.Rescaling((1 / _DEVIATION).tolist(), (-_MEAN / _DEVIATION).tolist())
        return backbone_models(
            images, scaling(colored), start, _features(start, load_file(checkpoint))
        )

    identity = files.digest("mobilenet", _VERSION, content_digest(checkpoint), shape)
    return Backbone(name, identity, shape, build)


def _features(images: KerasTensor, weights: Weights) -> tuple[KerasTensor, KerasTensor]:
    """The pooled features and the patches."""
    maps = _convolution(images, weights, "conv_stem", "bn1", "hard_silu", stride=2)
    stages = []
    for stage, (blocks, stride, activation) in enumerate(_STAGES):
        for block in range(blocks):
            name = f"blocks.{stage}.{block}"
            maps = _block(maps, weights, name, activation, 1 if block else stride)
        stages.append(maps)
    maps = _convolution(maps, weights, "blocks.6.0.conv", "blocks.6.0.bn1", "hard_silu")
    return layers.GlobalAveragePooling2D()(maps), stages[_PATCH_STAGE]


def _block(
    given: KerasTensor, weights: Weights, name: str, activation: str, stride: int
) -> KerasTensor:
    """An inverted residual block. The network's first one does not widen its input."""
    if f"{name}.conv_pwl.weight" in weights:
        maps = _convolution(given, weights, f"{name}.conv_pw", f"{name}.bn1", activation)
        maps = _convolution(maps, weights, f"{name}.conv_dw", f"{name}.bn2", activation, stride)
        if f"{name}.se.conv_reduce.weight" in weights:
            maps = _squeeze_and_excite(maps, weights, f"{name}.se")
        maps = _convolution(maps, weights, f"{name}.conv_pwl", f"{name}.bn3", None)
    else:
        maps = _convolution(given, weights, f"{name}.conv_dw", f"{name}.bn1", activation, stride)
        maps = _convolution(maps, weights, f"{name}.conv_pw", f"{name}.bn2", None)
    keeps_shape = stride == 1 and maps.shape[-1] == given.shape[-1]
    return layers.Add()([given, maps]) if keeps_shape else maps


def _squeeze_and_excite(maps: KerasTensor, weights: Weights, name: str) -> KerasTensor:
    gate = layers.GlobalAveragePooling2D(keepdims=True)(maps)
    gate = _convolution(gate, weights, f"{name}.conv_reduce", None, "relu")
    gate = _convolution(gate, weights, f"{name}.conv_expand", None, "hard_sigmoid")
    return layers.Multiply()([maps, gate])


def _convolution(
    maps: KerasTensor,
    weights: Weights,
    name: str,
    norm: str | None,
    activation: str | None,
    stride: int = 1,
) -> KerasTensor:
    """The convolution `name`, with the BatchNorm `norm` folded in if it has one."""
    kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
    if norm:
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
        kernel = kernel * scale
        bias = weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
    else:
        bias = weights[f"{name}.bias"]
    side, padding = kernel.shape[0], "same"
    if stride > 1:  # Keras would pad only below and to the right, where timm pads all round.
        maps, padding = layers.ZeroPadding2D(side // 2)(maps), "valid"
    options = {"strides": stride, "padding": padding, "activation": activation}
    if name.endswith("conv_dw"):
        layer = layers.DepthwiseConv2D(side, depthwise_initializer="zeros", **options)
        kernel = kernel.transpose(0, 1, 3, 2)
    else:
        layer = layers.Conv2D(kernel.shape[3], side, kernel_initializer="zeros", **options)
    output = layer(maps)
    layer.set_weights([kernel, bias])
    return output
