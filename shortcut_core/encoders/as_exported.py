"""In an int8 run, gives held-out images the float32 features that the exported model computes.

On similar images, such as scans, int8 moves a feature vector by about a third of its distance from
the mean. The error is mostly random, so no correction could make int8 agree with the export. Heads
are still fitted on the fast int8 features, so only the scored images cost more.
"""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from shortcut_core.base.rows import Rows, subset
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.pixels import each_image
from shortcut_core.encoders.backbone_types import BackboneModels
from shortcut_core.encoders.features import Encoder


class AsExported(Encoder):
    """Takes the pooled features of `held_out` from `exact`, and everything else from `quick`."""

    def __init__(self, quick: Encoder, exact: Encoder, held_out: Split, cache_folder: Path) -> None:
        super().__init__(quick.backbone, quick.devices, cache_folder, in_int8=True)
        self._quick, self._exact, self._held_out = quick, exact, held_out
        self.identity = f"{quick.identity}, and {exact.identity} for {held_out.fingerprint()}"

    def models(self) -> BackboneModels:
        return self._exact.models()

    def patches(self, images: Rows, cache: bool = True) -> Rows:
        return self._quick.patches(images, cache)

    def texts(self, sentences: Sequence[str]) -> np.ndarray:
        return self._quick.texts(sentences)

    def expect(self, images: Rows, derived: int = 0) -> None:
        is_held = self._are_held_out(images)
        for encoder, own, more in ((self._quick, ~is_held, derived), (self._exact, is_held, 0)):
            if own.any():
                encoder.expect(subset(images, np.flatnonzero(own)), more)

    def _features(self, images: np.ndarray, kind: str, cache: bool) -> np.ndarray:
        is_held = self._are_held_out(images)
        if not is_held.any():
            return self._quick.pooled(images, cache)
        exact = self._exact.pooled(images[is_held], cache)
        features = np.empty((len(images), exact.shape[1]), exact.dtype)
        features[is_held] = exact
        if not is_held.all():
            features[~is_held] = self._quick.pooled(images[~is_held], cache)
        return features

    def _are_held_out(self, images: Rows) -> np.ndarray:
        return np.array([_digest(image) in self._digests for image in each_image(images)], bool)

    @cached_property
    def _digests(self) -> set[bytes]:
        """The held-out images' digests. `Split.digests` will not do, as they precede resizing."""
        return set(map(_digest, each_image(self._held_out.images)))


def _digest(image: np.ndarray) -> bytes:
    return hashlib.sha256(image.tobytes()).digest()
