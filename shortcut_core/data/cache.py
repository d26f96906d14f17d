"""Keeps decoded images in memory, or in a disk cache if they are too large.

The disk cache has a size limit. A run holds a lock for each file that it is reading, so that no
other run deletes that file to make room.
"""

import itertools
import os
import uuid
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from shortcut_core.base import files
from shortcut_core.base.rows import DiskRows, Rows, slices, write_rows
from shortcut_core.config.data import DataConfig

MAX_IMAGE_BYTES = 20 << 30
_FOLDER_LOCK = ".lock"


def cache_folder(settings: DataConfig) -> Path:
    """Returns --cache_dir, or by default divine-diffdiv in the user's cache folder."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(settings.cache_dir).expanduser() if settings.cache_dir else base / "divine-diffdiv"


def file_stamp(paths: Sequence[str]) -> str:
    """Returns a hash that changes when any of the files is renamed, replaced or edited."""
    stamp = ""
    for part in slices(len(paths), 4096):
        found = [(path, os.stat(path)) for path in paths[part] if os.path.exists(path)]
        times = [(path, info.st_size, info.st_mtime_ns, info.st_ctime_ns) for path, info in found]
        stamp = files.digest(stamp, paths[part], times)
    return stamp


def hold(parts: Iterable[np.ndarray], settings: DataConfig) -> Rows:
    """Concatenates parts of an array: in memory, or in a cache file if over --stream_above_mb."""
    remaining = iter(parts)
    held, size = deque[np.ndarray](), 0
    for part in remaining:
        held.append(part)
        size += part.nbytes
        if size > settings.stream_above_mb << 20:
            released = (held.popleft() for _ in range(len(held)))
            return _write_to_cache(
                itertools.chain(released, remaining), cache_folder(settings) / "images"
            )
    return np.concatenate(list(held)) if held else np.empty((0, 0, 0, 0), np.uint8)


def reuse(path: Path) -> DiskRows | None:
    """Opens a cache file that `hold` wrote. Returns None if it is missing or fails its checksum."""
    if not files.is_intact(path):
        return None
    with FileLock(path.with_name(_FOLDER_LOCK)):
        return _open_locked(path) if path.exists() else None


def _write_to_cache(parts: Iterable[np.ndarray], folder: Path) -> DiskRows:
    """The file is named after its checksum, which also catches a write that a crash has lost."""
    folder.mkdir(parents=True, exist_ok=True)
    unnamed = folder / f"{files.UNFINISHED}{uuid.uuid4().hex}.npy"
    try:
        write_rows(unnamed, parts)
        checksum = files.checksum(unnamed)
        with FileLock(folder / _FOLDER_LOCK):
            rows = _open_locked(unnamed.replace(folder / f"{checksum[:24]}.npy"))
            files.write_checksum(rows.path, checksum)
            _prune(folder)
    finally:
        files.remove(unnamed)
    return rows


def _open_locked(path: Path) -> DiskRows:
    """Opens a file, marks it as just used, and locks it for as long as the rows exist."""
    rows = DiskRows(path)
    path.touch()
    lock = FileLock(path.with_name(f".{path.name}.{uuid.uuid4().hex}.lock"), thread_local=False)
    lock.acquire()
    weakref.finalize(rows, _unlock, lock)
    return rows


def _unlock(lock: BaseFileLock) -> None:
    lock.release()
    files.remove(Path(lock.lock_file))


def _is_in_use(path: Path) -> bool:
    """Returns whether any run holds a lock on the file, and removes locks left by killed runs."""
    for name in path.parent.glob(f".{path.name}.*.lock"):
        lock = FileLock(name)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            return True
        _unlock(lock)
    return False


def _prune(folder: Path) -> None:
    """Removes the least recently used files that no run reads, until the rest fit the limit."""
    finished = {path: path.stat() for path in folder.glob("[!.]*.npy")}
    excess = sum(info.st_size for info in finished.values()) - MAX_IMAGE_BYTES
    for path in sorted(finished, key=lambda path: finished[path].st_mtime_ns):
        if excess > 0 and not _is_in_use(path):
            files.remove(path)
            files.remove(files.checksum_path(path))
            excess -= finished[path].st_size
