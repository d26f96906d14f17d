"""Backbones that keras-hub loads: its own presets, and folders of timm and transformers."""

from pathlib import Path

import keras
import numpy as np
from keras import layers

from shortcut_core.base import files
from shortcut_core.base.errors import UserError, first_line
from shortcut_core.encoders.backbone_types import Backbone, BackboneModels
from shortcut_core.encoders.families import FAMILIES, Family, Outputs
from shortcut_core.models.input_ranges import Scaling
from shortcut_core.models.loaders.descriptions import described_scaling


def preset_family(name: str, preset: str) -> Family:
    """Reads the preset's config.json alone, and refuses a network whose output is not known."""
    from keras_hub.src.utils.preset_utils import get_preset_loader  # It has no public name.

    try:
        kind = get_preset_loader(preset).check_backbone_class().__name__
    except Exception as error:  # Each format's reader and each host raises its own kinds.
        reason = first_line(error)
    else:
        if kind in FAMILIES:
            return FAMILIES[kind]
        reason = f"it is a {kind}, whose output is not known to be an image's features."
    raise UserError(
        f"--backbone={name} cannot be used: {reason}\n"
        "Give a name from `shortcut list backbones`, or see docs/guides/backbones.md for the "
        "families."
    )


def open_preset(name: str, preset: str, content: str, shape: tuple[int, ...]) -> Backbone:
    """`preset` is a name or a folder, and `content` stands for its weights."""
    import keras_hub

    family = preset_family(name, preset)

    def build() -> BackboneModels:
        try:
            body = keras_hub.models.Backbone.from_preset(preset, image_shape=(*shape[:2], 3))
            scaling, outputs = _scaling(preset), family.outputs(body)
        except Exception as error:  # Each model's converter and each host raises its own kinds.
            reason = first_line(error)
            raise UserError(
                f"--backbone={name} cannot be loaded for {shape[0]}x{shape[1]} images: {reason}\n"
                "Give an image backbone's preset, or with no network a copy of its folder."
            ) from None
        images = keras.Input(shape)
        colored = layers.Concatenate()([images] * 3) if shape[2] == 1 else images
        scaled = layers.Rescaling(scaling.scale, scaling.offset)(colored)
        return backbone_models(images, scaled, body.inputs[0], outputs)

    return Backbone(name, files.digest(family.version, content, shape), shape, build)


def backbone_models(
    images: keras.KerasTensor, scaled: keras.KerasTensor, start: keras.KerasTensor, ends: Outputs
) -> BackboneModels:
    """Puts the graph from `start` to `ends` behind the one from `images` to `scaled`."""
    pooled = keras.Model(start, ends[0])(scaled)
    both = keras.Model(start, list(ends))(scaled)
    return BackboneModels(keras.Model(images, pooled, name="backbone"), keras.Model(images, both))


def _scaling(preset: str) -> Scaling:
    import keras_hub

    if scaling := described_scaling(Path(preset)):  # keras-hub does not read this for every model.
        return scaling
    converter = keras_hub.layers.ImageConverter.from_preset(preset)
    if converter is None:
        raise ValueError("it does not say how its images are scaled")
    scale = 1.0 if converter.scale is None else converter.scale
    return Scaling((255 * np.array(scale)).tolist(), converter.offset or 0.0)
