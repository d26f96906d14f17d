"""In an int8 run, gives held-out images the float32 features that the exported model computes.

On similar images, such as scans, int8 moves a feature vector by about a third of its distance from
the mean. The error is mostly random, so no correction could make int8 agree with the export. Heads
are still fitted on the fast int8 features, so only the scored images cost more.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from shortcut_core.base.rows import Rows, subset
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.pixels import each_image
from shortcut_core.encoders.backbone_types import BackboneModels
from shortcut_core.encoders.features import Encoder


class AsExported(Encoder):
    """Takes the features of `held_out` from `exact`, and everything else from `quick`."""

    def __init__(self, quick: Encoder, exact: Encoder, held_out: Split, cache_folder: Path) -> None:
        super().__init__(quick.backbone, quick.devices, cache_folder, in_int8=True)
        self.quick, self._exact, self._held_out = quick, exact, held_out
        self.identity = f"{quick.identity}, and {exact.identity} for {held_out.fingerprint()}"

    def models(self) -> BackboneModels:
        return self._exact.models()

    def texts(self, sentences: Sequence[str]) -> np.ndarray:
        return self.quick.texts(sentences)

    def expect(self, images: Rows, derived: int = 0) -> None:
        is_held = self._are_held_out(images)
        for encoder, own, more in ((self.quick, ~is_held, derived), (self._exact, is_held, 0)):
            if own.any():
                encoder.expect(subset(images, np.flatnonzero(own)), more)

    def _features(self, images: Rows, kind: str, cache: bool) -> Iterator[np.ndarray]:
        for part in self._parts(images) or [slice(0, 0)]:
            some = images[part]
            is_held = self._are_held_out(some)
            sides = [(self.quick, ~is_held), (self._exact, is_held)]
            used = [(encoder, own) for encoder, own in sides if own.any()] or sides[:1]
            found = [
                row for encoder, own in used for row in encoder._features(some[own], kind, cache)
            ]
            order = np.concatenate([np.flatnonzero(own) for _, own in used])
            yield np.concatenate(found)[np.argsort(order)]

    def _are_held_out(self, images: Rows) -> np.ndarray:
        return np.array([_digest(image) in self._digests for image in each_image(images)], bool)

    @cached_property
    def _digests(self) -> set[bytes]:
        """The held-out images' digests. `Split.digests` will not do, as they precede resizing."""
        return set(map(_digest, each_image(self._held_out.images)))


def _digest(image: np.ndarray) -> bytes:
    return hashlib.sha256(image.tobytes()).digest()
