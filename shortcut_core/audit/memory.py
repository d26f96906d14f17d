"""Keeps an audit's measures and edited images in the cache, for later runs on the same data."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from shortcut_core.base import files
from shortcut_core.encoders.feature_store import FeatureStore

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
