"""Atomic writes, checksums, and hashes for naming files after their inputs."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

UNFINISHED = ".unfinished-"


def digest(*parts: object) -> str:
    """Returns a short, stable hash of JSON-serialisable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def remove(path: Path) -> None:
    """Removes a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a temporary path for a file or folder, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{UNFINISHED}{uuid.uuid4().hex[:8]}-{path.name}")
    displaced = scratch.with_name(f"{scratch.name}.old")
    try:
        yield scratch
        if scratch.is_file():
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        elif path.exists():
            path.rename(displaced)
        scratch.replace(path)
    finally:
        remove(scratch)
        remove(displaced)


def checksum_path(path: Path) -> Path:
    """Returns the path where `seal` stores a file's checksum."""
    return path.with_name(f".{path.name}.sha256")


def checksum(path: Path) -> str:
    """Returns the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_checksum(path: Path, value: str) -> None:
    """Stores `value` as the checksum of `path`."""
    with atomic_write(checksum_path(path)) as scratch:
        scratch.write_bytes(value.encode())


def seal(path: Path, content: Path | None = None) -> None:
    """Stores the checksum of `path`, or of the temporary file `content` that will replace it."""
    write_checksum(path, checksum(content or path))


def is_intact(path: Path) -> bool:
    """Returns whether a file has a checksum from `seal`, and still matches it."""
    try:
        return checksum_path(path).read_bytes() == checksum(path).encode()
    except FileNotFoundError:
        return False


def write_json(path: Path, value: object) -> None:
    """Writes strict JSON, which has no NaN."""
    path.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    """Reads a UTF-8 JSON file."""
    return json.loads(path.read_text(encoding="utf-8"))
