"""A convolutional backbone that gives the means of several of its layers, and not only the last.

A defect or a lesion is often a texture, which the middle layers of an ImageNet network describe
better than its last one does. Their means add almost nothing to its cost.
"""

import dataclasses

import keras
import numpy as np
from keras import layers

from shortcut_core.base import files
from shortcut_core.encoders.backbone_types import Backbone, BackboneModels
from shortcut_core.models.architectures import all_layers

_MIDDLE_LAYERS = 6
_JOINED = "layer_means"
_LEAST_STRIDE = 8  # Earlier layers see little more than edges and colours.


def with_middle_layers(backbone: Backbone) -> Backbone:
    """The same network, whose pooled features also hold those of its middle layers."""

    def build() -> BackboneModels:
        models = backbone.build()
        body = models.pooled.layers[-1]
        if not (isinstance(body, keras.Model) and (maps := _middle_maps(body))):
            return models
        means = [layers.GlobalAveragePooling2D()(one) for one in maps]
        joined = layers.Concatenate(name=_JOINED)([*body.outputs, *means])
        wider = keras.Model(body.inputs[0], joined)
        pooled = wider(models.pooled.layers[-2].output)
        whole = keras.Model(models.pooled.inputs[0], pooled, name="backbone")
        return BackboneModels(whole, models.pooled_and_patches)

    identity = files.digest(backbone.identity, "middle layers", _MIDDLE_LAYERS, _LEAST_STRIDE)
    return dataclasses.replace(backbone, identity=identity, build=build, text=None, inner=None)


def layer_widths(pooled: keras.Model) -> list[int]:
    """How many of the model's features come from each layer, in their order."""
    joined = [layer for layer in all_layers(pooled) if layer.name == _JOINED]
    return [one.shape[-1] for one in (joined[0].input if joined else pooled.outputs)]


def _middle_maps(body: keras.Model) -> list[keras.KerasTensor]:
    """Evenly spaced feature maps that follow an activation, without the last one."""
    side = body.inputs[0].shape[1]
    maps = [
        layer.output
        for layer in body.layers
        if getattr(layer, "activation", keras.activations.linear) is not keras.activations.linear
        and len(layer.output.shape) == 4
        and 1 < layer.output.shape[1] <= np.ceil(side / _LEAST_STRIDE)
    ][:-1]
    if not maps:
        return []
    places = np.unique(np.linspace(0, len(maps) - 1, _MIDDLE_LAYERS).round().astype(int))
    return [maps[place] for place in places]
