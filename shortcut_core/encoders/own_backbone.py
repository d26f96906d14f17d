"""A user's own Keras model, classifier or not, as a backbone."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from shortcut_core.base import files
from shortcut_core.base.errors import UserError, first_line
from shortcut_core.base.progress import say
from shortcut_core.base.rows import slices
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.splits.carving import sample
from shortcut_core.encoders.backbone_types import Backbone, BackboneModels
from shortcut_core.encoders.families import FAMILIES, Outputs
from shortcut_core.encoders.presets import backbone_models
from shortcut_core.models.architectures import all_layers
from shortcut_core.models.heads import pooled, without_head
from shortcut_core.models.identity import content_digest
from shortcut_core.models.input_ranges import scaling_for
from shortcut_core.models.loaders import adapter
from shortcut_core.models.loaders.class_order import only_guessing
from shortcut_core.models.loaders.descriptions import described_scaling
from shortcut_core.models.loaders.inner_scaling import inner_range
from shortcut_core.models.loaders.model_paths import is_export
from shortcut_core.models.logits import class_logits

# The input ranges of keras.applications' models, by name. The newer ones rescale their own input.
_APPLICATIONS = {
    r"vgg\d+|resnet\d+": "caffe",
    r"resnet\d+v2|mobilenet(v2)?_.*|inception_.*|xception|nasnet.*": "signed",
    r"densenet\d+": "imagenet",
}
_VERSION = 1
"""Increase this when a change makes the same weights give other features."""
_TRIAL_IMAGES = 96


def open_own_backbone(
    path: Path, shape: tuple[int, ...], input_range: str, dataset: Dataset | None
) -> Backbone:
    """Makes a backbone of the model in a file, without its classification head if it has one."""
    loaded = adapter.load_model(path)
    height, width, channels = (
        declared or given
        for declared, given in zip(adapter.declared_shape(loaded), shape, strict=True)
    )
    family = FAMILIES.get(type(loaded).__name__)
    described = described_scaling(path.absolute().parent)
    if input_range == "auto":
        taken = (height, width, channels)
        input_range = _backbone_range(path, loaded, taken, dataset, described is not None)
    if dataset is None and input_range == "standardized":
        raise UserError("--input_range=standardized cannot be used here. Choose another range.")
    data = adapter.probe_images(dataset.splits["train"]) if dataset else np.zeros((1, *shape))
    if data.shape[3] != channels:
        data = data.mean(3, keepdims=True).repeat(channels, 3)
    scaling = described if described and input_range == "config" else scaling_for(input_range, data)

    def build() -> BackboneModels:
        model = adapter.load_model(path)
        for layer in (model, *all_layers(model)):  # Each run decides what to freeze.
            layer.trainable = True
        images = keras.Input(shape)
        try:
            scaled = adapter.model_input(model, _fitted(images, model), scaling)
            if family is not None:
                return backbone_models(images, scaled, model.inputs[0], family.outputs(model))
            return backbone_models(images, scaled, *_before_the_head(model))
        except ValueError as error:
            raise UserError(
                f"{path} cannot be a backbone for {shape[0]}x{shape[1]} images: "
                f"{first_line(error)}\nSet --image_size to a size that it takes."
            ) from None

    version, content = family.version if family else _VERSION, files.digest([content_digest(path)])
    identity = files.digest(version, content, shape, dataclasses.astuple(scaling))
    return Backbone(path.name, identity, shape, build)


def _before_the_head(model: keras.Model) -> tuple[keras.KerasTensor, Outputs]:
    """The model's input, and as outputs the head's input features and the last feature map.

    For a model without a feature map, the features serve as a map of one cell.
    """
    body = without_head(model)
    if (both := _last_map(body)) is not None:
        return both.inputs[0], (pooled(both.outputs[0]), both.outputs[1])
    features = pooled(body.outputs[0])
    return body.inputs[0], (features, layers.Reshape((1, 1, -1))(features))


def _backbone_range(
    path: Path,
    model: keras.Model,
    shape: tuple[int, ...],
    dataset: Dataset | None,
    is_described: bool,
) -> str:
    """Detects the backbone's input range, for --input_range=auto."""
    if is_export(path):
        return "unit"
    found = inner_range(adapter.front(model, shape), shape) or _range_by_accuracy(model, dataset)
    found = found or ("config" if is_described else _range_by_name(model))
    if found is None:
        say(f"{path.name} is given pixels in [0, 1]. Set --input_range if it takes another range.")
    return found or "unit"


def _last_map(model: keras.Model) -> keras.Model | None:
    """The model with a second output: its last feature map of more than one cell, if it has any."""
    maps = []

    def record(step: keras.Operation, *arguments: Any, **keywords: Any) -> Any:
        is_graph = isinstance(step, keras.Model) and len(getattr(step, "inputs", None) or ()) == 1
        if is_graph and len(step.outputs) == 1 and (inner := _last_map(step)) is not None:
            result, grid = inner(*keras.tree.flatten(arguments[0]))
            maps.append(grid)
            return result
        result = step(*arguments, **keywords)
        shape = getattr(result, "shape", ())
        if len(shape) == 4 and tuple(shape[1:3]) != (1, 1):
            maps.append(result)
        return result

    clone = keras.models.clone_model(
        keras.Model(model.inputs[0], model.outputs[0]),
        clone_function=lambda layer: layer,
        call_function=record,
    )
    return keras.Model(clone.inputs[0], [clone.outputs[0], maps[-1]]) if maps else None


def _fitted(images: keras.KerasTensor, model: keras.Model) -> keras.KerasTensor:
    """The images at the size, and with the channels, that `model` takes."""
    height, width, channels = adapter.declared_shape(model)
    if height and width and (height, width) != images.shape[1:3]:
        images = layers.Resizing(height, width)(images)
    if channels == 3 and images.shape[3] == 1:
        return layers.Concatenate()([images] * 3)
    if channels == 1 and images.shape[3] == 3:
        return keras.ops.image.rgb_to_grayscale(images)
    return images


def _range_by_accuracy(model: keras.Model, dataset: Dataset | None) -> str | None:
    """The input range with the best accuracy, if the model is a classifier of this data."""
    shape = model.outputs[0].shape
    if dataset is None or len(shape) != 2 or max(2, shape[1]) != len(dataset.classes):
        return None
    if adapter.input_shape(model) not in (None, dataset.image_shape):
        return None
    some = sample(dataset.splits["train"], _TRIAL_IMAGES, "backbone")
    best, data = adapter.detect_input_range(model, some), some.images[:] / np.float32(255)
    adapted = adapter.adapt(model, dataset.image_shape, best, data)
    logits = np.concatenate([class_logits(adapted, data[part]) for part in slices(len(data), 32)])
    return None if only_guessing(logits, some.labels) else best


def _range_by_name(model: keras.Model) -> str | None:
    ranges = (found for names, found in _APPLICATIONS.items() if re.fullmatch(names, model.name))
    return next(ranges, None)
