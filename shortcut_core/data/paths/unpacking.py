"""Caches the files that are unpacked from archives and Parquet files."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.config.data import DataConfig
from shortcut_core.data.cache import cache_folder, file_stamp
from shortcut_core.data.paths.walking import files_below

MAX_FILES = 2_000_000
_VERSION = 1


@dataclass
class SizeLimit:
    """Counts the size and number of unpacked files, and raises UserError at a limit."""

    source: Path
    limit_gb: float
    free_bytes: int
    size: int = 0
    count: int = 0

    def add(self, size: int, count: int = 1) -> None:
        """Adds `count` files of `size` bytes in all."""
        self.size += size
        self.count += count
        if self.size > self.limit_gb * 1e9:
            raise UserError(
                f"{self.source} unpacks to over {self.limit_gb:g} GB, which is the limit. "
                "Raise --max_unpacked_gb if you trust it."
            )
        if self.size > self.free_bytes:
            raise UserError(
                f"{self.source} unpacks to more than the cache's disk has free. "
                "Give --cache_dir a folder on a larger disk."
            )
        if self.count > MAX_FILES:
            raise UserError(
                f"{self.source} holds over {MAX_FILES:,} files, which is the limit. Give a subset "
                "of them."
            )


def unpacked(
    source: Path,
    inputs: Sequence[Path],
    unpack: Callable[[Path, SizeLimit], None],
    config: DataConfig,
    variant: object = None,
) -> Path:
    """Returns the folder that `unpack` fills from `inputs`, reusing it if nothing has changed.

    `source` is the path that the user gave, for messages. `variant` is part of the cache key, for
    inputs that can be unpacked in several ways.
    """
    key = files.digest(_VERSION, variant, file_stamp([str(path.resolve()) for path in inputs]))
    parent = cache_folder(config) / "unpacked" / key
    folder, record = parent / source.resolve().name, parent / ".contents"
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / ".lock"):  # Workers on one computer share the cache.
        if record.exists():
            if record.read_bytes() == _contents(folder):
                return folder
            say(f"The unpacked copy of {source} has changed. Unpacking it again.")
        for leftover in parent.glob(f"{files.UNFINISHED}*"):
            files.remove(leftover)
        limit = SizeLimit(source, config.max_unpacked_gb, shutil.disk_usage(parent).free)
        with files.atomic_write(folder) as scratch:
            scratch.mkdir()
            unpack(scratch, limit)
        record.write_bytes(_contents(folder))
    return folder


def _contents(folder: Path) -> bytes:
    """Returns a hash that changes when a file under `folder` is added, removed or modified."""
    found = ((path, os.stat(path)) for path in files_below(folder))
    stamps = [(os.path.relpath(p, folder), info.st_size, info.st_mtime_ns) for p, info in found]
    return files.digest(stamps).encode()
