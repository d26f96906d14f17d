"""Pretrained backbones, each wrapped to take images in [0, 1] and to scale them as it needs."""

import dataclasses
import hashlib
import importlib.util
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from shortcut_core.base import files
from shortcut_core.base.errors import UserError, first_line
from shortcut_core.data.dataset import Dataset
from shortcut_core.encoders import own_backbone
from shortcut_core.encoders.backbone_names import BACKBONES
from shortcut_core.encoders.downloads import download
from shortcut_core.models.architectures import all_layers
from shortcut_core.models.heads import pooled, without_head
from shortcut_core.models.input_ranges import scaling_for
from shortcut_core.models.loaders import adapter
from shortcut_core.models.loaders.model_paths import keras_file

_VERSION = 1
"""Raise it when the same weights would give other features."""
_PATCH_LEVEL = "P4"  # A feature pyramid's map at a stride of 16 pixels.


@dataclass(frozen=True)
class BackboneModels:
    """One copy of a backbone. The two models share their weights, and take images in [0, 1]."""

    pooled: keras.Model  # To [B, D].
    pooled_and_patches: keras.Model  # To that and [B, h, w, D'].


@dataclass(frozen=True)
class Backbone:
    """A pretrained network at one image shape. `identity` changes when its features would."""

    name: str
    identity: str
    image_shape: tuple[int, ...]
    build: Callable[[], BackboneModels]  # A new copy, under the current strategy and precision.


def open_backbone(
    name: str,
    image_shape: tuple[int, ...],
    input_range: str = "auto",
    dataset: Dataset | None = None,
) -> Backbone:
    """Finds a backbone, and downloads it if need be.

    Args:
      name: A name from `shortcut list backbones`, a keras-hub preset or folder, a .keras or .h5
        file, or RUN/models/NAME.
      image_shape: (H, W, C) of the images that it will be given. Grey ones are repeated.
      input_range: What a file takes, as --input_range. A preset says so itself.
      dataset: The data that it is for, which helps to find a file's input range.
    """
    if (own := keras_file(name)) is not None:
        return _from_file(own, image_shape, input_range, dataset)
    path = Path(name).expanduser()
    if importlib.util.find_spec("keras_hub") is None:
        raise UserError(
            f"--backbone={name} needs the hub extra. In the clone, run: pip install -e '.[hub]'\n"
            "--backbone=none trains a small network from nothing."
        )
    if name.lower() in BACKBONES:
        path = download(BACKBONES[name.lower()].repository)
    elif name.startswith("hf://"):
        path = download(name.removeprefix("hf://"))
    elif not path.is_dir():
        return _from_preset(name, _known_preset(name), name, image_shape)
    return _from_preset(name, str(path), _content(path), image_shape)


def _known_preset(name: str) -> str:
    import keras_hub

    if "://" not in name and name not in keras_hub.models.Backbone.presets:
        raise UserError(
            f"There is no backbone {name!r}. Give {', '.join(BACKBONES)}, none, a keras-hub "
            "preset or folder, or a .keras file."
        )
    return name


def _content(path: Path) -> str:
    """A digest of a file, or of the settings and weights in a preset's folder."""
    kinds = (".json", ".safetensors", ".h5")
    paths = [path] if path.is_file() else sorted(p for p in path.iterdir() if p.suffix in kinds)
    digests = []
    for part in paths:
        with part.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return files.digest(digests)


def _from_file(
    path: Path, shape: tuple[int, ...], input_range: str, dataset: Dataset | None
) -> Backbone:
    """The file's layers up to its head, if it has one."""
    channels = adapter.declared_shape(adapter.load_model(path))[2] or shape[2]
    if input_range == "auto":
        input_range = own_backbone.backbone_range(path, dataset)
    if dataset is None and input_range == "standardized":
        raise UserError("--input_range=standardized cannot be used here. Choose another range.")
    data = adapter.probe_images(dataset.splits["train"]) if dataset else np.zeros((1, *shape))
    if data.shape[3] != channels:
        data = data.mean(3, keepdims=True).repeat(channels, 3)
    scaling = scaling_for(input_range, data)

    def build() -> BackboneModels:
        model = adapter.load_model(path)
        for layer in (model, *all_layers(model)):  # A run freezes what it wants frozen.
            layer.trainable = True
        body, images = without_head(model), keras.Input(shape)
        both = own_backbone.last_map(body)
        try:
            scaled = adapter.model_input(model, own_backbone.fitted(images, model), scaling)
            if both is None:
                return _encoder(images, scaled, body, body.outputs[0])
            return _encoder(images, scaled, both, both.outputs[1])
        except ValueError as error:
            raise UserError(
                f"{path} cannot be a backbone for {shape[0]}x{shape[1]} images: "
                f"{first_line(error)}\nSet --image_size to a size that it takes."
            ) from None

    identity = files.digest(_VERSION, _content(path), shape, dataclasses.astuple(scaling))
    return Backbone(path.name, identity, shape, build)


def _from_preset(name: str, preset: str, content: str, shape: tuple[int, ...]) -> Backbone:
    import keras_hub

    def build() -> BackboneModels:
        try:
            body = keras_hub.models.Backbone.from_preset(preset, image_shape=(*shape[:2], 3))
            scale, offset = _preset_scaling(preset)
        except Exception as error:  # Each model's converter and each host raises its own kinds.
            reason = first_line(error)
            raise UserError(
                f"--backbone={name} cannot be loaded for {shape[0]}x{shape[1]} images: {reason}\n"
                "Give an image backbone's preset, or with no network a copy of its folder."
            ) from None
        images = keras.Input(shape)
        colored = layers.Concatenate()([images] * 3) if shape[2] == 1 else images
        patches = getattr(body, "pyramid_outputs", {}).get(_PATCH_LEVEL, body.outputs[0])
        return _encoder(images, layers.Rescaling(scale, offset)(colored), body, patches)

    return Backbone(name, files.digest(_VERSION, content, shape), shape, build)


def _preset_scaling(preset: str) -> tuple[Any, Any]:
    """The scale and offset that take pixels in [0, 1] to what the preset was trained on."""
    import keras_hub

    transformers = Path(preset) / "preprocessor_config.json"
    if transformers.is_file():  # keras-hub does not read this for every model.
        config = files.read_json(transformers)
        mean, deviation = np.array(config["image_mean"]), np.array(config["image_std"])
        return (1 / deviation).tolist(), (-mean / deviation).tolist()
    converter = keras_hub.layers.ImageConverter.from_preset(preset)
    if converter is None:
        raise ValueError("it does not say how its images are scaled")
    scale = 1.0 if converter.scale is None else converter.scale
    return (255 * np.array(scale)).tolist(), converter.offset or 0.0


def _encoder(
    images: keras.KerasTensor,
    scaled: keras.KerasTensor,
    body: keras.Model,
    patches: keras.KerasTensor,
) -> BackboneModels:
    features = pooled(keras.Model(body.inputs[0], body.outputs[0])(scaled))
    last, grid = keras.Model(body.inputs[0], [body.outputs[0], patches])(scaled)
    return BackboneModels(
        keras.Model(images, features, name="backbone"),
        keras.Model(images, [pooled(last), _as_grid(grid)]),
    )


def _as_grid(features: keras.KerasTensor) -> keras.KerasTensor:
    """A transformer's patch tokens come last, after its class token and any registers."""
    if len(features.shape) == 2:
        return layers.Reshape((1, 1, -1))(features)
    if len(features.shape) == 4:
        return features
    side = math.isqrt(features.shape[1] - 1)
    tokens = layers.Cropping1D((features.shape[1] - side**2, 0))(features)
    return layers.Reshape((side, side, features.shape[2]))(tokens)
