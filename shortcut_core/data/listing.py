"""Turns a list of image files into a dataset. Every reader of files ends here."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from shortcut_core import files
from shortcut_core.data.cache import cache_folder, hold
from shortcut_core.data.dataset import Dataset, Split, class_names, encode
from shortcut_core.data.images import BrokenImage, quiet_decoders, read_image, read_shape
from shortcut_core.data_config import DataConfig
from shortcut_core.errors import UserError
from shortcut_core.progress import bar
from shortcut_core.rows import DiskRows, Rows, slices

T = TypeVar("T")

DEFAULT_SIZE = 64
LARGEST_KEPT_SIZE = 128
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin")


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    label: str
    split: str = "train"
    attributes: tuple[Any, ...] = ()


def is_litter(name: str) -> bool:
    """Whether an operating system, and not the user, put a file or folder there."""
    return name.startswith(".") or name.lower() in _LITTER


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_litter(path.name))


def files_below(folder: Path) -> list[str]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not is_litter(name)]
        found += [os.path.join(parent, name) for name in names if not is_litter(name)]
    return sorted(found)


def find_folder(root: Path, holds: Callable[[Path], bool], depth: int = 4) -> Path | None:
    """The shallowest folder, at `root` or below it, that `holds` accepts."""
    level = [root]
    for _ in range(depth + 1):
        if found := next(filter(holds, level), None):
            return found
        level = [child for folder in level for child in subfolders(folder)]
    return None


def read_listing(
    name: str,
    entries: Sequence[Entry],
    settings: DataConfig,
    attribute_names: Sequence[str] = (),
    skipped: Sequence[Mapping[str, str]] = (),
    shape: tuple[int, ...] | None = None,
) -> Dataset:
    """Decodes every entry once. A broken file is left out, together with its label, and listed."""
    class_names(entry.label for entry in entries)  # Refuses too many classes before any decoding.
    with quiet_decoders():
        images, broken = _decode_or_reuse([entry.path for entry in entries], settings, shape)
    skipped = [*skipped, *({"path": path, "reason": why} for path, why in broken.items())]
    kept = [entry for entry in entries if entry.path not in broken]
    if not kept:
        first = "".join(f" {item['path']}: {item['reason']}." for item in skipped[:1])
        raise UserError(f"{name} holds no readable image.{first} See docs/data.md for the layouts.")
    classes = class_names(entry.label for entry in kept)
    everything = Split.of(
        images,
        encode((entry.label for entry in kept), classes),
        {key: [entry.attributes[i] for entry in kept] for i, key in enumerate(attribute_names)},
        [entry.path for entry in kept],
    )
    splits = {
        split: everything.take(np.flatnonzero([entry.split == split for entry in kept]))
        for split in sorted({entry.split for entry in kept})
    }
    return Dataset(name, classes, splits, skipped)


def _decode_or_reuse(
    paths: Sequence[str], settings: DataConfig, shape: tuple[int, ...] | None
) -> tuple[Rows, dict[str, str]]:
    key = files.digest(os.getcwd(), settings.image_size, shape, _stamp(paths))
    index = cache_folder(settings) / "listings" / f"{key}.json"
    if index.exists() and Path((known := files.read_json(index))["images"]).exists():
        return DiskRows(Path(known["images"])), known["broken"]
    broken: dict[str, str] = {}
    shapes = {item for part in _read_each(paths, read_shape, broken, "Checking") for item in part}
    target = shape or _common_shape(shapes, settings.image_size)
    readable = [path for path in paths if path not in broken]
    parts = _read_each(readable, lambda path: read_image(path, target), broken, "Reading")
    images = hold((np.stack(part) for part in parts if part), settings)
    if isinstance(images, DiskRows):
        with files.atomic_write(index) as scratch:
            files.write_json(scratch, {"images": str(images.path.resolve()), "broken": broken})
    return images, broken


def _stamp(paths: Sequence[str]) -> str:
    """Changes when any of the files is renamed, replaced or edited."""
    stamp = ""
    for part in slices(len(paths), 4096):
        found = [(path, os.stat(path)) for path in paths[part] if os.path.exists(path)]
        times = [(path, info.st_size, info.st_mtime_ns, info.st_ctime_ns) for path, info in found]
        stamp = files.digest(stamp, paths[part], times)
    return stamp


def _read_each(
    paths: Sequence[str], read: Callable[[Path], T], broken: dict[str, str], doing: str
) -> Iterator[list[T]]:
    """Reads files on several threads, in order, and records in `broken` those that fail."""

    def attempt(some: Sequence[str]) -> list[T | BrokenImage]:
        outcomes: list[T | BrokenImage] = []
        for path in some:
            try:
                outcomes.append(read(Path(path)))
            except BrokenImage as problem:
                outcomes.append(BrokenImage(str(problem)))
        return outcomes

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for part in bar(slices(len(paths), 256), f"{doing} images"):
            some = paths[part]
            shares = pool.map(attempt, [some[share] for share in slices(len(some), 32)])
            outcomes = [outcome for share in shares for outcome in share]
            for path, outcome in zip(some, outcomes, strict=True):
                if isinstance(outcome, BrokenImage):
                    broken[path] = str(outcome)
            yield [outcome for outcome in outcomes if not isinstance(outcome, BrokenImage)]


def _common_shape(
    shapes: set[tuple[int, int, int]], image_size: int | None
) -> tuple[int, int, int]:
    channels = max((shape[2] for shape in shapes), default=3)
    sizes = {shape[:2] for shape in shapes}
    if not image_size and len(sizes) == 1 and max(size := sizes.pop()) <= LARGEST_KEPT_SIZE:
        return *size, channels
    return image_size or DEFAULT_SIZE, image_size or DEFAULT_SIZE, channels
