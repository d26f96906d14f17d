"""Keeps an audit's measures and edited images in the cache, for later runs on the same data."""

import hashlib
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from shortcut_core.base import files
from shortcut_core.config.settings import RunSettings
from shortcut_core.data.cache import cache_folder
from shortcut_core.encoders.feature_store import FeatureStore
from shortcut_core.encoders.phrasebook import Language
from shortcut_core.runtime.devices import Devices

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Memory:
    """Arrays under a key. Without a `store`, nothing is kept."""

    store: FeatureStore | None = None
    key: str = ""

    def about(self, *facts: object) -> "Memory":
        """The memory of what also depends on these JSON values."""
        return Memory(self.store, files.digest(self.key, *facts))

    def arrays(self, compute: Callable[[], Arrays]) -> Arrays:
        """What is kept under this key, which `compute` gives the first time."""
        if self.store is None:
            return compute()
        key = f"memory {self.key}".encode()
        if stored := self.store.read([key]):
            return dict(np.load(io.BytesIO(stored[key].tobytes()), allow_pickle=False))
        arrays = compute()
        np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
        self.store.write({key: np.frombuffer(content.getvalue(), np.uint8)})
        return arrays

    def array(self, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """The same for one array."""
        return self.arrays(lambda: {"only": compute()})["only"]


NO_MEMORY = Memory()


@cache
def _source_digest() -> str:
    """Any change to the package, released or not, sets aside all that was kept."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def open_memory(settings: RunSettings, devices: Devices, *encoders: Language | None) -> Memory:
    """For measures made with these `encoders`.

    Several workers keep none: one that recalled a measure would miss the others' passes.
    """
    if devices.workers > 1:
        return NO_MEMORY
    store = FeatureStore(cache_folder(settings) / "features")
    return Memory(store).about(_source_digest(), [one and one.identity for one in encoders])
