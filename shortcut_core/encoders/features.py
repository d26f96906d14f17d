"""A frozen backbone's features, computed once for each image and cached across runs."""

import hashlib
import math
import threading
import time
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.base.progress import bar
from shortcut_core.base.resources import release_memory, usable_cores
from shortcut_core.base.rows import ComputedRows, Rows, slices
from shortcut_core.encoders import forward
from shortcut_core.encoders.backbone_types import Backbone, BackboneModels
from shortcut_core.encoders.feature_store import FeatureStore
from shortcut_core.runtime.devices import Devices

_IMAGES_PER_WRITE = 64  # Or one batch, if that is more. An interruption loses no finished part.
_SENTENCES_PER_WRITE = 256
_MOST_PATCH_BYTES = 48 << 20  # In memory at once.
_MIN_IMAGES_TO_FORECAST = 300
_TIMED_IMAGES = 8
_SLOW_SECONDS = 1.0  # Beside a call this long, giving memory back takes no noticeable time.
_DEVICES_IN_USE = threading.Lock()

Features = dict[bytes, np.ndarray]
"""Images' features, by their keys in the cache."""


@dataclass(frozen=True)
class _Part:
    """Some images' keys, the features that were in the cache, and the job that makes the others."""

    keys: Sequence[bytes]
    found: Features
    missing: Container[bytes]
    job: Future[Features]


class Encoder:
    """Computes pooled and patch features of uint8 images [N, H, W, C], and optionally of text.

    The cache is keyed on each image's pixels and on the backbone's weights and scaling, so runs
    with other labels, splits or datasets share it.

    Args:
      backbone: The result of `open_backbone`.
      devices: The devices that each batch is divided among.
      cache_folder: The user's cache. Features are stored in subfolders.
      in_int8: Whether features are computed by the 8-bit quantised backbone. `models` is never
        quantised.

    Attributes:
      identity: A string that changes when the features would.
      saves_memory: Whether to give up a little speed for memory. Set it before the first image.
    """

    def __init__(
        self, backbone: Backbone, devices: Devices, cache_folder: Path, in_int8: bool = False
    ) -> None:
        self.backbone, self.devices, self.in_int8 = backbone, devices, in_int8
        self.saves_memory = False
        self.identity = f"{backbone.identity} int8" if in_int8 else backbone.identity
        if not in_int8 and backbone.float_version > 1:
            self.identity += f" float32 {backbone.float_version}"
        self._cache_folder, self._store = cache_folder, FeatureStore(cache_folder / "features")
        # Patches are far larger, and in the same store they would push out the pooled features.
        self._patch_store = FeatureStore(cache_folder / "patches")
        self._copies: dict[tuple[Any, str], BackboneModels] = {}
        self._functions: dict[str, forward.Forward] = {}

    def models(self) -> BackboneModels:
        """Returns the frozen backbone. There is one copy for each strategy and precision."""
        setting = (tf.distribute.get_strategy(), keras.config.dtype_policy().name)
        if setting not in self._copies:
            self._copies[setting] = self.backbone.build()
            self._copies[setting].pooled.trainable = False
        return self._copies[setting]

    def int8_file(self) -> Path:
        """The file of the quantised backbone, which is converted if it is not in the cache."""
        return forward.int8_file(self.backbone, self._cache_folder)

    def pooled(self, images: Rows, cache: bool = True) -> np.ndarray:
        """Returns a float32 vector for each image, [N, D]. `cache=False` bypasses the cache."""
        return np.concatenate(list(self._features(images, "pooled", cache)))

    def patches(self, images: Rows, cache: bool = True) -> Rows:
        """Returns float16 patch features, [N, h, w, D']. Many are read lazily from the cache.

        Computing them also caches the pooled features.
        """

        def read(some: Rows) -> np.ndarray:
            return np.concatenate(list(self._features(some, "patches", cache)))

        if not cache:
            return read(images)
        parts = self._features(images, "patches", True)
        first = next(parts)
        shape = (images.shape[0], *first.shape[1:])
        if math.prod(shape) * first.itemsize <= _MOST_PATCH_BYTES:
            return np.concatenate([first, *parts])
        for _ in parts:  # This fills the cache.
            pass
        return ComputedRows(shape, lambda asked: read(images[asked]))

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
        parts = slices(len(absent), _SENTENCES_PER_WRITE)
        for part in bar(parts, f"{self.backbone.name} text") if absent else ():
            with self.devices.stopwatch.timed("features"):
                vectors = self._text_function([missing[key] for key in absent[part]])
            new = dict(zip(absent[part], vectors, strict=True))
            self._store.write(new)
            found |= new
        return np.stack([found[key] for key in keys])

    def missing_share(self, images: Rows) -> float:
        """Estimates the share of the images whose features are not cached, from a sample."""
        keys = [_key(self.identity, "pooled", image) for image in _spread_sample(images)]
        return float(self._absent(keys, self._store.read(keys)).mean())

    def expect(self, images: Rows, derived: int = 0) -> None:
        """Adds these images, and `derived` edits of them, to the estimate of remaining time.

        A sample is used to estimate the share that is not cached, and the time per image.
        """
        share = self.missing_share(images)
        counts = round(share * images.shape[0]), round(share * derived)
        if sum(counts) < _MIN_IMAGES_TO_FORECAST:
            return
        some = _spread_sample(images)
        if "pooled" not in self._functions:
            self._compute(some[: usable_cores()], "pooled")  # Each core's first call is slow.
        self.devices.forecast.expect_images(self.identity, *counts)
        self._compute(some[:_TIMED_IMAGES], "pooled")

    def _absent(self, keys: Sequence[bytes], found: Container[bytes]) -> np.ndarray:
        """Returns a mask of the keys that any worker lacks, since workers must encode together."""
        return self.devices.on_any_worker(np.array([key not in found for key in keys]))

    def _parts(self, images: Rows) -> Any:
        batch = forward.batch_rows(self.backbone.image_shape, self.devices)
        parts = slices(images.shape[0], max(_IMAGES_PER_WRITE, batch))
        return bar(parts, f"{self.backbone.name} features") if len(parts) > 1 else parts

    def _features(self, images: Rows, kind: str, cache: bool) -> Iterator[np.ndarray]:
        """Yields the features part by part.

        While the backbone computes one part, the part before it is written to the cache, and the
        part after it is read, hashed and looked up.
        """
        if not images.shape[0]:
            blank = np.zeros((1, *self.backbone.image_shape), np.uint8)
            yield from (part[:0] for part in self._features(blank, kind, cache))
            return
        if not cache:
            yield from (self._compute(images[part], kind)[kind] for part in self._parts(images))
            return
        known: Features = {}

        def finished(part: _Part) -> np.ndarray:
            nonlocal known
            known = {key: known[key] for key in part.keys if key in known}
            known |= part.found | part.job.result()
            return np.stack([known[key] for key in part.keys])

        with ThreadPoolExecutor(2) as background:
            earlier: _Part | None = None
            for rows in self._parts(images):
                part = self._begin(
                    images[rows], kind, earlier.missing if earlier else (), background
                )
                if earlier:
                    yield finished(earlier)
                earlier = part
            assert earlier is not None
            yield finished(earlier)

    def _begin(
        self, images: np.ndarray, kind: str, under_way: Container[bytes], background: Executor
    ) -> _Part:
        """Starts to compute the images that are neither in the cache nor `under_way`."""
        keys = [_key(self.identity, kind, image) for image in images]
        store = self._patch_store if kind == "patches" else self._store
        found = store.read(keys)
        absent = np.flatnonzero(self._absent(keys, found))
        # Copies of an image have one key, and so are computed once.
        missing = {keys[row]: row for row in absent if keys[row] not in under_way}

        def encode() -> Features:
            new = images[list(missing.values())]
            computed = self._compute(new, kind)
            if kind == "patches":
                pooled_keys = [_key(self.identity, "pooled", image) for image in new]
                self._store.write(dict(zip(pooled_keys, computed["pooled"], strict=True)))
            store.write(features := dict(zip(missing, computed[kind], strict=True)))
            return features

        # The first call builds the network, and workers must take their steps in the same order.
        if missing and kind in self._functions and self.devices.workers == 1:
            return _Part(keys, found, missing, background.submit(encode))
        (job := Future[Features]()).set_result(encode() if missing else {})
        return _Part(keys, found, missing, job)

    def _compute(self, images: np.ndarray, kind: str) -> dict[str, np.ndarray]:
        if not (is_ready := kind in self._functions):
            self._functions[kind] = self._new_function(kind)
        with _DEVICES_IN_USE, self.devices.stopwatch.timed("features"):
            start = time.monotonic()
            found = self._functions[kind]({"images": images})
            seconds = time.monotonic() - start if is_ready else None  # The first call is slow.
            self.devices.forecast.encoded(self.identity, len(images), seconds)
        if time.monotonic() - start > _SLOW_SECONDS:
            release_memory()
        if kind == "pooled":
            return {"pooled": found["pooled"]}
        return found | {"patches": found["patches"].astype(np.float16)}

    def _new_function(self, kind: str) -> forward.Forward:
        """On a CPU one function gives both kinds, since each would hold a copy of the weights."""
        gives_both = self.in_int8 or "CPU" in self.devices.names[0]
        if gives_both and self._functions:
            return next(iter(self._functions.values()))
        if self.in_int8:
            return forward.int8_forward(self.int8_file(), self.devices)
        with self.devices.strategy.scope():
            models = self.models()
        with_patches = gives_both or kind == "patches"
        return forward.float_forward(models, self.devices, with_patches, self.saves_memory)

    @cached_property
    def _text_function(self) -> Callable[[Sequence[str]], np.ndarray]:
        return self.backbone.text_tower.load()


def _spread_sample(images: Rows) -> np.ndarray:
    return images[np.unique(np.linspace(0, images.shape[0] - 1, _IMAGES_PER_WRITE).astype(int))]


def _key(identity: str, kind: str, content: bytes | np.ndarray) -> bytes:
    digest = hashlib.sha256(f"{identity} {kind} ".encode())
    digest.update(content if isinstance(content, bytes) else np.ascontiguousarray(content).data)
    return digest.digest()[:16]
