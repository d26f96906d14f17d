"""A frozen backbone's features, computed once for each image and cached across runs."""

import dataclasses
import hashlib
import math
import time
from collections.abc import Callable, Container, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.base.progress import bar, say
from shortcut_core.base.rows import ComputedRows, Rows, slices
from shortcut_core.encoders import int8
from shortcut_core.encoders.backbone_types import Backbone, BackboneModels
from shortcut_core.encoders.feature_store import FeatureStore
from shortcut_core.models.architectures import batch_norms
from shortcut_core.models.inference import in_shards
from shortcut_core.runtime.devices import Batch, Devices

_IMAGES_PER_WRITE = 64  # An interrupted extraction loses this many images at most.
_SENTENCES_PER_BATCH = 16
_MIN_IMAGES_TO_FORECAST = 300
_TIMED_IMAGES = 8
_BATCH_PIXELS = 16 * 224**2
_SHARD_PIXELS = 4 * 224**2
_MAX_FOLDED_WEIGHTS = (
    100_000_000  # Weights. Folded weights go in the graph, which is limited to 2 GB.
)


class Encoder:
    """Computes pooled and patch features of uint8 images [N, H, W, C], and optionally of text.

    The cache is keyed on each image's pixels and on the backbone's weights and scaling, so runs
    with other labels, splits or datasets share it.

    Args:
      backbone: The result of `open_backbone`.
      devices: The devices that each batch is divided among.
      cache_folder: The user's cache. Features are stored in a subfolder.
      in_int8: Whether features are computed by the 8-bit quantised backbone. `models` is never
        quantised.

    Attributes:
      identity: A string that changes when the features would.
    """

    def __init__(
        self, backbone: Backbone, devices: Devices, cache_folder: Path, in_int8: bool = False
    ) -> None:
        self.backbone, self.devices, self.in_int8 = backbone, devices, in_int8
        self.identity = f"{backbone.identity} int8" if in_int8 else backbone.identity
        if not in_int8 and backbone.float_version > 1:
            self.identity += f" float32 {backbone.float_version}"
        self._store = FeatureStore(cache_folder / "features")
        self._copies: dict[tuple[Any, str], BackboneModels] = {}

    def models(self) -> BackboneModels:
        """Returns the frozen backbone. There is one copy for each strategy and precision."""
        setting = (tf.distribute.get_strategy(), keras.config.dtype_policy().name)
        if setting not in self._copies:
            self._copies[setting] = self.backbone.build()
            self._copies[setting].pooled.trainable = False
        return self._copies[setting]

    def pooled(self, images: Rows, cache: bool = True) -> np.ndarray:
        """Returns a float32 vector for each image, [N, D]. `cache=False` bypasses the cache."""
        parts = self._parts(images) or [slice(0, 0)]
        return np.concatenate([self._features(images[part], "pooled", cache) for part in parts])

    def patches(self, images: Rows, cache: bool = True) -> Rows:
        """Returns float16 patch features, [N, h, w, D'], which are read lazily from the cache.

        Computing them also caches the pooled features.
        """
        if not cache:
            parts = self._parts(images) or [slice(0, 0)]
            return np.concatenate([self._features(images[p], "patches", False) for p in parts])
        shape = self._features(images[:1], "patches", True).shape[1:]
        for part in self._parts(images):
            self._features(images[part], "patches", True)
        return ComputedRows(
            (images.shape[0], *shape), lambda asked: self._features(images[asked], "patches", True)
        )

    @property
    def logit_scale(self) -> float:
        """The factor that turns the cosine of an image and a sentence into log-odds."""
        return self.backbone.logit_scale

    def texts(self, sentences: Sequence[str]) -> np.ndarray:
        """Returns a float32 unit vector for each sentence, [n, D], in the pooled features' space.

        The backbone must have a text tower, which is loaded only if a sentence is not cached.
        """
        if not sentences:
            return self.texts([""])[:0]
        identity = self.backbone.text_tower.identity
        keys = [_key(identity, "text", sentence.encode()) for sentence in sentences]
        found = self._store.read(keys)
        missing = {key: text for key, text in zip(keys, sentences, strict=True) if key not in found}
        absent = list(missing)
        parts = slices(len(absent), _SENTENCES_PER_BATCH)
        for part in bar(parts, f"{self.backbone.name} text") if absent else ():
            with self.devices.stopwatch.timed("features"):
                vectors = self._text_function([missing[key] for key in absent[part]])
            new = dict(zip(absent[part], vectors, strict=True))
            self._store.write(new)
            found |= new
        return np.stack([found[key] for key in keys])

    def expect(self, images: Rows, derived: int = 0) -> None:
        """Adds these images, and `derived` edits of them, to the estimate of remaining time.

        A sample is used to estimate the share that is not cached, and the time per image.
        """
        some = images[np.unique(np.linspace(0, images.shape[0] - 1, _IMAGES_PER_WRITE).astype(int))]
        keys = [_key(self.identity, "pooled", image.tobytes()) for image in some]
        share = self._absent(keys, self._store.read(keys)).mean()
        counts = round(share * images.shape[0]), round(share * derived)
        if sum(counts) < _MIN_IMAGES_TO_FORECAST:
            return
        self._compute(some[:1], "pooled")  # The first call is slow.
        self.devices.forecast.expect_images(self.identity, *counts)
        self._compute(some[:_TIMED_IMAGES], "pooled")

    def _absent(self, keys: Sequence[bytes], found: Container[bytes]) -> np.ndarray:
        """Returns a mask of the keys that any worker lacks, since workers must encode together."""
        return self.devices.on_any_worker(np.array([key not in found for key in keys]))

    def _parts(self, images: Rows) -> Any:
        parts = slices(images.shape[0], _IMAGES_PER_WRITE)
        return bar(parts, f"{self.backbone.name} features") if len(parts) > 1 else parts

    def _features(self, images: np.ndarray, kind: str, cache: bool) -> np.ndarray:
        if not len(images):
            blank = np.zeros((1, *self.backbone.image_shape), np.uint8)
            return self._features(blank, kind, cache)[:0]
        if not cache:
            return self._compute(images, kind)[kind]
        identity = self.identity
        keys = [_key(identity, kind, image.tobytes()) for image in images]
        found = self._store.read(keys)
        absent = self._absent(keys, found)
        # Copies of an image have one key, and so are computed once.
        missing = {keys[index]: images[index] for index in np.flatnonzero(absent)}
        if missing:
            computed = self._compute(np.stack(list(missing.values())), kind)
            for each_kind, rows in computed.items():
                new_keys = [_key(identity, each_kind, one.tobytes()) for one in missing.values()]
                self._store.write(dict(zip(new_keys, rows, strict=True)))
            found |= dict(zip(missing, computed[kind], strict=True))
        return np.stack([found[key] for key in keys])

    def _compute(self, images: np.ndarray, kind: str) -> dict[str, np.ndarray]:
        if self.in_int8:
            function = self._int8_function
        else:
            function = self._pooled_function if kind == "pooled" else self._patches_function
        start = time.monotonic()
        with self.devices.stopwatch.timed("features"):
            found = function({"images": images})
        self.devices.forecast.encoded(self.identity, len(images), time.monotonic() - start)
        if kind == "pooled":
            return {"pooled": found["pooled"]}
        return found | {"patches": found["patches"].astype(np.float16)}

    def _sharded(self, function: Callable[[Batch], Any]) -> Callable[[Batch], Any]:
        pixels = math.prod(self.backbone.image_shape[:2])
        cpu_rows = min(math.ceil(_SHARD_PIXELS / pixels), _IMAGES_PER_WRITE // 2)
        other_rows = self.devices.replicas * math.ceil(_BATCH_PIXELS / pixels)
        return in_shards(self.devices, self.devices.rowwise(function), cpu_rows, other_rows)

    def _forward(self, kind: str) -> Callable[[tf.Tensor], Any]:
        """Returns a function that gives the pooled features, then the patches if `kind` asks."""
        with self.devices.strategy.scope():
            models = self.models()
        if models.for_cpu and "CPU" in self.devices.names[0] and not self.devices.xla:
            return models.for_cpu()
        model = models.pooled if kind == "pooled" else models.pooled_and_patches
        forward = _inference(model, self.devices)
        return lambda images: tf.nest.flatten(forward(images))

    @cached_property
    def _pooled_function(self) -> Callable[[Batch], Any]:
        forward = self._forward("pooled")
        return self._sharded(lambda batch: {"pooled": forward(_unit(batch))[0]})

    @cached_property
    def _patches_function(self) -> Callable[[Batch], Any]:
        forward = self._forward("patches")
        return self._sharded(
            lambda batch: dict(zip(("pooled", "patches"), forward(_unit(batch)), strict=True))
        )

    @cached_property
    def _int8_function(self) -> Callable[[Batch], Any]:
        """Runs the int8 model, which is converted once and cached for all input shapes."""
        network = self.backbone.inner or self.backbone
        key, shape = _key(network.identity, "int8", tf.__version__.encode()), network.image_shape
        if not (stored := self._store.read([key])):
            say(f"Converting {network.name} to int8, once.")
            models = network.build()
            forward = models.for_cpu() if models.for_cpu else _frozen(models.pooled_and_patches)
            stored = {key: np.frombuffer(int8.converted(forward, shape), np.uint8)}
            self._store.write(stored)
        run = int8.interpreted(stored[key].tobytes())

        def function(batch: Batch) -> dict[str, tf.Tensor]:
            images = _unit(batch)
            if images.shape[1:3] != shape[:2]:
                is_larger = max(images.shape[1:3]) > shape[0]
                images = tf.image.resize(images, shape[:2], antialias=is_larger)
            fitted = tf.broadcast_to(images, (tf.shape(images)[0], *shape))
            pooled, patches = tf.numpy_function(run, [fitted], [tf.float32] * 2)
            return {
                "pooled": tf.ensure_shape(pooled, [None] * 2),
                "patches": tf.ensure_shape(patches, [None] * 4),
            }

        return dataclasses.replace(self.devices, xla=False).rowwise(function)

    @cached_property
    def _text_function(self) -> Callable[[Sequence[str]], np.ndarray]:
        return self.backbone.text_tower.load()


def _inference(model: keras.Model, devices: Devices) -> Callable[[tf.Tensor], Any]:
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


def _frozen(model: keras.Model) -> Callable[[tf.Tensor], Any]:
    values = [(variable, variable.numpy()) for variable in model.variables]

    def forward(images: tf.Tensor) -> Any:
        with keras.StatelessScope([(variable, tf.constant(value)) for variable, value in values]):
            return model(images, training=False)

    return forward


def _unit(batch: Batch) -> tf.Tensor:
    return tf.cast(batch["images"], tf.float32) / 255


def _key(identity: str, kind: str, content: bytes) -> bytes:
    return hashlib.sha256(f"{identity} {kind} ".encode() + content).digest()[:16]
