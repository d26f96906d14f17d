"""Keeps decoded images in memory while they are few, and in a disk cache once they are many."""

import hashlib
import itertools
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from shortcut_core.base import files
from shortcut_core.base.rows import DiskRows, Rows, slices, write_rows
from shortcut_core.config.data import DataConfig


def cache_folder(settings: DataConfig) -> Path:
    """--cache_dir, or our folder in the user's cache."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(settings.cache_dir).expanduser() if settings.cache_dir else base / "divine-diffdiv"


def file_stamp(paths: Sequence[str]) -> str:
    """Changes when any of the files is renamed, replaced or edited."""
    stamp = ""
    for part in slices(len(paths), 4096):
        found = [(path, os.stat(path)) for path in paths[part] if os.path.exists(path)]
        times = [(path, info.st_size, info.st_mtime_ns, info.st_ctime_ns) for path, info in found]
        stamp = files.digest(stamp, paths[part], times)
    return stamp


def hold(parts: Iterable[np.ndarray], settings: DataConfig) -> Rows:
    """Joins an array's parts. Past --stream_above_mb, it goes to a file named by content."""
    remaining = iter(parts)
    held, size = [], 0
    for part in remaining:
        held.append(part)
        size += part.nbytes
        if size > settings.stream_above_mb << 20:
            return _spill(itertools.chain(held, remaining), cache_folder(settings) / "images")
    return np.concatenate(held) if held else np.empty((0, 0, 0, 0), np.uint8)


def _spill(parts: Iterable[np.ndarray], folder: Path) -> DiskRows:
    content = hashlib.sha256()

    def hashed() -> Iterator[np.ndarray]:
        for part in parts:
            content.update(repr(part.shape).encode())
            content.update(part.tobytes())
            yield part

    unnamed = folder / f"{files.UNFINISHED}{uuid.uuid4().hex}.npy"
    with files.atomic_write(unnamed) as scratch:
        write_rows(scratch, hashed())
    return DiskRows(unnamed.replace(folder / f"{content.hexdigest()[:24]}.npy"))
