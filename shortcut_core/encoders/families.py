"""The supported families of keras-hub backbones, and how to read each one's output."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
from keras import KerasTensor, layers

Outputs = tuple[KerasTensor, KerasTensor]  # Pooled features [B, D], and patches [B, h, w, D'].

_PATCH_LEVEL = "P4"  # A feature pyramid's map at a stride of 16 pixels.


def _feature_map(body: keras.Model) -> Outputs:
    last = body.outputs[-1]
    patches = getattr(body, "pyramid_outputs", {}).get(_PATCH_LEVEL, last)
    return layers.GlobalAveragePooling2D()(last), patches


def _class_token_first(body: keras.Model) -> Outputs:
    """The patches come last, after the class token and any registers."""
    tokens = body.outputs[0]
    rows, columns = _grid(body, body.patch_size)
    leading = tokens.shape[1] - rows * columns
    if leading < 1:
        raise ValueError("it has no class token")
    class_token = layers.Flatten()(layers.Cropping1D((0, tokens.shape[1] - 1))(tokens))
    patches = layers.Cropping1D((leading, 0))(tokens)
    return class_token, layers.Reshape((rows, columns, tokens.shape[2]))(patches)


def _merged_patches(body: keras.Model) -> Outputs:
    """Swin has no class token, and each stage after the first halves its grid."""
    tokens = body.outputs[0]
    rows, columns = _grid(body, body.patch_size * 2 ** (len(body.depths) - 1))
    patches = layers.Reshape((rows, columns, tokens.shape[2]))(tokens)
    return layers.GlobalAveragePooling2D()(patches), patches


def _grid(body: keras.Model, stride: int | tuple[int, int]) -> list[int]:
    return (np.array(body.inputs[0].shape[1:3]) // stride).tolist()


@dataclass(frozen=True)
class Family:
    """How to read one class of keras-hub backbone."""

    outputs: Callable[[keras.Model], Outputs]
    version: int = 1  # Increase it when the same weights would give different features.


FAMILIES = {
    "CSPNetBackbone": Family(_feature_map),
    "DenseNetBackbone": Family(_feature_map),
    "EfficientNetBackbone": Family(_feature_map),
    "HGNetV2Backbone": Family(_feature_map, version=2),
    "MiTBackbone": Family(_feature_map),
    "MobileNetBackbone": Family(_feature_map),
    "MobileNetV5Backbone": Family(_feature_map),
    "ResNetBackbone": Family(_feature_map),
    "VGGBackbone": Family(_feature_map),
    "ViTDetBackbone": Family(_feature_map),
    "XceptionBackbone": Family(_feature_map),
    "DeiTBackbone": Family(_class_token_first),
    "DINOV2Backbone": Family(_class_token_first),
    "DINOV3Backbone": Family(_class_token_first),
    "ViTBackbone": Family(_class_token_first),
    "SwinTransformerBackbone": Family(_merged_patches, version=2),
}
