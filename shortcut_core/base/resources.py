"""The cores and the memory that this process may use, which a container may limit."""

import ctypes
import platform
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import joblib
import psutil

from shortcut_core.base.errors import UserError

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# For each version of Linux's control groups: the controller's name, the file with the limit, and
# the line of memory.stat that counts memory which the kernel cannot reclaim.
_MEMORY_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


@cache
def usable_cores() -> int:
    """The number of cores within the process's CPU affinity and its container's quota."""
    return int(joblib.cpu_count())


def free_memory() -> float:
    """The bytes that this process can still take, within the computer's and any container's."""
    return min([psutil.virtual_memory().available, *_room_in_control_groups()])


def release_memory() -> None:
    """Gives freed memory back to the system. Call it after a step that has used much of it.

    Linux's allocator otherwise keeps hundreds of megabytes, in pieces too scattered to use again.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def require_memory(needed: float, free: float, what: str, where: str, advice: str) -> None:
    """Raises UserError if `what` needs more bytes than are `free`. `where` follows the amount."""
    if needed > free:
        raise UserError(
            f"{what} needs about {needed / 1e9:.1f} GB {where}, and {free / 1e9:.1f} GB is "
            f"free.\n{advice} To start it anyway, give --nocheck_memory."
        )


def _room_in_control_groups() -> Iterator[int]:
    """The unused bytes of each limited group that this process is in, and of its parents."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.is_file() else ():
        _, controller, name = line.split(":", 2)
        if controller not in _MEMORY_FILES:
            continue
        (limit_file, used_key), own = _MEMORY_FILES[controller], Path(name.lstrip("/"))
        for folder in (_GROUPS / controller / group for group in (own, *own.parents)):
            limit = folder / limit_file
            if limit.is_file() and (text := limit.read_text().strip()) != "max":
                used = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield int(text) - int(used.get(used_key, 0))
