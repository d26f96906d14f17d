"""A frozen backbone's forward pass on uint8 images, in float32 or in int8."""

import dataclasses
import gc
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.base import files
from shortcut_core.base.progress import say
from shortcut_core.base.resources import release_memory
from shortcut_core.encoders import int8
from shortcut_core.encoders.backbone_types import Backbone, BackboneModels, Step
from shortcut_core.models.architectures import batch_norms
from shortcut_core.models.inference import in_shards
from shortcut_core.runtime.devices import Batch, Devices
from shortcut_core.runtime.gpus import gpu_memory_bytes

Forward = Callable[[Batch], dict[str, np.ndarray]]
"""Maps a batch with `images` to their `pooled` features, and perhaps their `patches`."""

_OUTPUTS = ("pooled", "patches")
_CPU_PIXELS = 4 * 224**2
_MOST_CPU_ROWS = 32
_LEAST_PIXELS = 16 * 224**2
# A ViT-B or a ResNet-50 holds about 400 bytes for each input pixel, so most of a card stays free.
_CARD_BYTES_PER_PIXEL = 2000
_MOST_ROWS = 256  # For one device. Larger batches are no faster.
_MAX_FOLDED_WEIGHTS = 30_000_000  # TensorFlow takes 20 times their memory while it folds them.


def batch_rows(image_shape: Sequence[int], devices: Devices) -> int:
    """How many images go through the backbone in one call, over all the devices."""
    pixels, allowed = math.prod(image_shape[:2]), float(_LEAST_PIXELS)
    if devices.is_one_cpu:
        return min(math.ceil(_CPU_PIXELS / pixels), _MOST_CPU_ROWS)
    if "GPU" in devices.names[0] and math.isfinite(card := gpu_memory_bytes()):
        allowed = max(allowed, card / _CARD_BYTES_PER_PIXEL)
    return devices.replicas * min(2 ** int(math.log2(max(1, allowed / pixels))), _MOST_ROWS)


def float_forward(
    models: BackboneModels, devices: Devices, with_patches: bool, saves_memory: bool
) -> Forward:
    """The backbone in TensorFlow, on the devices. With `saves_memory` it is up to 15% slower."""
    model = models.pooled_and_patches if with_patches else models.pooled
    if models.cpu_steps and "CPU" in devices.names[0] and not devices.xla:
        steps = models.cpu_steps()
    else:
        steps = [partial(model, training=False) if saves_memory else _inference(model, devices)]

    def function(batch: Batch) -> dict[str, tf.Tensor]:
        outputs = reduce(lambda values, step: step(values), steps, _unit(batch))
        return dict(zip(_OUTPUTS[: 1 + with_patches], tf.nest.flatten(outputs), strict=False))

    rows = batch_rows(models.pooled.input_shape[1:], devices)
    return in_shards(devices, devices.rowwise(function), rows)


def int8_file(backbone: Backbone, cache_folder: Path) -> Path:
    """The file of the backbone in int8, which is converted once and serves all input shapes.

    It lies outside the feature cache, whose size limit would remove it before any feature.
    """
    network = backbone.inner or backbone
    path = cache_folder / "int8" / f"{files.digest(network.identity, tf.__version__)}.npz"
    if not files.is_intact(path):
        say(f"Converting {network.name} to int8, once.")
        with files.atomic_write(path) as scratch:
            int8.save(scratch, _converted(network))
            files.seal(path, scratch)
        gc.collect()  # Keras's layers refer to one another, and would keep their weights.
        release_memory()
    return path


def int8_forward(path: Path, devices: Devices) -> Forward:
    """The backbone in LiteRT, from a file that `int8_file` wrote."""
    run = int8.interpreted(int8.load(path))

    def function(batch: Batch) -> dict[str, tf.Tensor]:
        pooled, patches = tf.numpy_function(run, [_unit(batch)], [tf.float32] * 2)
        return {
            "pooled": tf.ensure_shape(pooled, [None] * 2),
            "patches": tf.ensure_shape(patches, [None] * 4),
        }

    return dataclasses.replace(devices, xla=False).rowwise(function)


def _converted(backbone: Backbone) -> list[bytes]:
    models = backbone.build()
    steps = models.cpu_steps() if models.cpu_steps else [_frozen(models.pooled_and_patches)]
    return int8.converted(steps, backbone.image_shape)


def _inference(model: keras.Model, devices: Devices) -> Step:
    """Returns the model's inference function, with constant weights if that is faster.

    On a CPU, constant weights let TensorFlow fold each BatchNorm into the preceding convolution.
    """
    if (
        "GPU" in devices.names[0]
        or not batch_norms(model)
        or model.count_params() > _MAX_FOLDED_WEIGHTS
    ):
        return partial(model, training=False)
    return _frozen(model)


def _frozen(model: keras.Model) -> Step:
    values = [(variable, variable.numpy()) for variable in model.variables]

    def forward(images: tf.Tensor) -> Any:
        with keras.StatelessScope([(variable, tf.constant(value)) for variable, value in values]):
            return model(images, training=False)

    return forward


def _unit(batch: Batch) -> tf.Tensor:
    return tf.cast(batch["images"], tf.float32) / 255
