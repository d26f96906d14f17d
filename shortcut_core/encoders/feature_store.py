"""The feature cache on disk: one checksummed array for each key, up to a size limit."""

import io
import sqlite3
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import diskcache
import numpy as np

from shortcut_core.base import files
from shortcut_core.base.progress import say

T = TypeVar("T")

SIZE_LIMIT = 10 * 2**30  # Bytes: the patches of 35,000 images from SigLIP, or 3 million vectors.
_WAIT_SECONDS = 120  # For another run that is writing.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class FeatureStore:
    """Maps keys to arrays, and drops the oldest when their total size exceeds SIZE_LIMIT.

    It uses diskcache, which is about as fast as bare SQLite. diskcache has no checksums, so they
    are added here. A damaged record is treated as missing, and so is every record of a damaged
    database.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock, self._warned = folder, threading.Lock(), False
        self._cache: diskcache.Cache | None = None

    def read(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """Returns the arrays of those `keys` that are stored and intact."""

        def look_up(cache: diskcache.Cache) -> list[Any]:
            with cache.transact(retry=True):  # Otherwise each key would lock the file again.
                return [cache.get(key) for key in keys]

        found, records = {}, self._use(look_up)
        for key, record in zip(keys, records, strict=True):
            if isinstance(record, bytes) and record[:4] == _checksum(key, memoryview(record)[4:]):
                found[key] = _from_npy(memoryview(record)[4:])
            elif record is not None:
                self._warn_of_damage()
        return found

    def write(self, arrays: Mapping[bytes, np.ndarray]) -> None:
        """Stores all of the arrays, or none."""

        def store(cache: diskcache.Cache) -> None:
            with cache.transact(retry=True):
                for key, array in arrays.items():
                    content = _npy_header(array.dtype, array.shape) + array.tobytes()
                    cache.set(key, _checksum(key, content) + content)
            cache.cull(retry=True)

        self._use(store)

    def _use(self, work: Callable[[diskcache.Cache], T]) -> T:
        with self._lock:
            try:
                return work(self._opened())
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in _DAMAGE:
                    raise OSError(f"{self._folder}: {error}") from None
                self._warn_of_damage()
                if self._cache is not None:
                    self._cache.close()
                self._cache = None
                files.remove(self._folder)
                return work(self._opened())

    def _opened(self) -> diskcache.Cache:
        if self._cache is None:
            self._cache = diskcache.Cache(
                self._folder,
                _WAIT_SECONDS,
                _BytesOnly,
                size_limit=SIZE_LIMIT,
                cull_limit=0,  # `write` culls once for all of its records.
                sqlite_journal_mode="delete",  # The default fails on network file systems.
                sqlite_mmap_size=0,
                sqlite_synchronous=0,  # The checksums catch a lost write.
            )
        return self._cache

    def _warn_of_damage(self) -> None:
        if not self._warned:
            say(f"{self._folder} is damaged. The features that it lost are being computed again.")
        self._warned = True


class _BytesOnly(diskcache.Disk):
    """Never unpickles a record, as diskcache would, since others may write to a shared cache."""

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> Any:
        if mode not in (diskcache.core.MODE_RAW, diskcache.core.MODE_BINARY):
            return b""
        return super().fetch(mode, filename, value, read)


@lru_cache
def _npy_header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    """np.save and np.load spend most of a record's time on its header, which rarely differs."""
    np.save(content := io.BytesIO(), array := np.zeros(shape, dtype), allow_pickle=False)
    return content.getvalue()[: content.tell() - array.nbytes]


@lru_cache
def _layout(header: bytes) -> tuple[np.dtype, tuple[int, ...]]:
    np.lib.format.read_magic(file := io.BytesIO(header))
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    return dtype, shape


def _from_npy(content: memoryview) -> np.ndarray:
    start = 10 + int.from_bytes(content[8:10], "little")  # These bytes hold the header's length.
    dtype, shape = _layout(bytes(content[:start]))
    return np.frombuffer(content[start:], dtype).reshape(shape)


def _checksum(key: bytes, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(key)).to_bytes(4)
