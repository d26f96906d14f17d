"""Decodes many image files to one shape in parallel, and caches the result."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import bar, say
from shortcut_core.base.resources import usable_cores
from shortcut_core.base.rows import DiskRows, Rows, prefetched, slices
from shortcut_core.config.data import DataConfig
from shortcut_core.data.cache import cache_folder, file_stamp, hold, reuse
from shortcut_core.data.images import deep_grey
from shortcut_core.data.images.deep_grey import BANDS, GreyRanges
from shortcut_core.data.images.reading import (
    BrokenImage,
    UnclearBands,
    quiet_decoders,
    read_extent,
    read_facts,
    read_image,
    read_patient,
)

T = TypeVar("T")

LARGEST_KEPT_SIZE = 128
_FEWEST_LEVELS = 16
_VERSION = 5  # Increase it when a file would be read differently.


@dataclass(frozen=True)
class Decoded:
    """The pixels of the readable files, in order, and what else was found while reading."""

    images: Rows
    broken: Mapping[str, str]  # Maps each unreadable file's path to the reason.
    attributes: Mapping[str, Mapping[str, str]]  # From DICOM headers: attributes[name][path].
    grey_ranges: GreyRanges
    notes: Sequence[str]


@dataclass
class Survey:
    """Facts about all the files that are needed before any one can be decoded."""

    shapes: set[tuple[int, int, int]] = field(default_factory=set)
    extents: dict[str, deep_grey.Extent] = field(default_factory=dict)  # By path.
    has_tiffs: bool = False
    attributes: dict[str, dict[str, str]] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)

    @property
    def sizes(self) -> set[tuple[int, int]]:
        """The distinct (H, W) of the files."""
        return {shape[:2] for shape in self.shapes}

    @property
    def channels(self) -> int:
        """3, unless every file is grey."""
        return max((shape[2] for shape in self.shapes), default=3)


def decode_or_reuse(
    paths: Sequence[str],
    config: DataConfig,
    shape: tuple[int, ...] | None,
    trained: GreyRanges | None = None,
    held_out: Collection[str] = frozenset(),
) -> Decoded:
    """Decodes the files, or loads them from the cache if an earlier run decoded them.

    `trained` has the black and white levels and the bands of the model that the images are for, if
    there is one. The settings override it. The `held_out` files are not used to choose levels.
    """
    sizing = (config.image_size, config.photo_size, shape)
    levels = (config.stated_range, config.bands, trained, sorted(held_out))
    key = files.digest(_VERSION, os.getcwd(), sizing, levels, file_stamp(paths))
    index = cache_folder(config) / "listings" / f"{key}.json"
    if index.exists() and (known := _cached(index)):
        return known
    with quiet_decoders():
        decoded = _decode(paths, config, shape, trained, held_out)
    if isinstance(decoded.images, DiskRows):
        record = {f.name: getattr(decoded, f.name) for f in dataclasses.fields(decoded)}
        with files.atomic_write(index) as scratch:
            files.write_json(scratch, record | {"images": str(decoded.images.path.resolve())})
            files.seal(index, scratch)
    else:
        index.unlink(missing_ok=True)
    return decoded


def _cached(index: Path) -> Decoded | None:
    """Loads the cached images, or returns None if they are damaged or were evicted."""
    damaged = index
    if files.is_intact(index):
        known = files.read_json(index)
        path = Path(known["images"])
        if images := reuse(path):
            return Decoded(**(known | {"images": images}))
        if not path.exists():
            return None
        damaged = path
    say(f"The cache's file {damaged} is damaged. Reading the images again.")
    return None


def common_size(
    sizes: set[tuple[int, int]], image_size: int | None, photo_size: int
) -> tuple[int, int]:
    """Returns --image_size, or else the images' own size if all share a small one.

    Images that are large, or of mixed sizes, get `photo_size`.
    """
    if image_size is None and len(sizes) == 1:
        [size] = sizes
        if max(size) <= LARGEST_KEPT_SIZE:
            return size
    side = image_size or photo_size
    return side, side


def patient_numbers(paths: Sequence[str]) -> list[str]:
    """Returns an anonymous number for each DICOM file's patient."""
    with quiet_decoders():
        ids = dict(
            pair for part in _read_each(paths, read_patient, {}, "Checking") for pair in part
        )
    numbers: dict[str, str] = {"": ""}
    return [numbers.setdefault(ids.get(path, ""), str(len(numbers))) for path in paths]


def survey(paths: Sequence[str], bands: Sequence[float]) -> Survey:
    """Reads each file's header, and measures the values of files of over 8 bits."""
    found, deep = Survey(), []
    for part in _read_each(paths, partial(read_facts, bands=bands), found.broken, "Checking"):
        for path, facts in part:
            found.shapes.add((facts.height, facts.width, facts.channels))
            found.has_tiffs |= facts.format == "TIFF"
            if facts.deep:
                deep.append(path)
            if facts.format == "DICOM" and facts.camera:
                found.attributes.setdefault("scanner", {})[path] = facts.camera
            if facts.view:
                found.attributes.setdefault("view", {})[path] = facts.view
    for extents in _read_each(deep, partial(read_extent, bands=bands), found.broken, "Measuring"):
        found.extents.update(extents)
    return found


def _choose_ranges(
    extents: Mapping[str, deep_grey.Extent],
    config: DataConfig,
    trained: GreyRanges | None,
    held_out: Collection[str],
) -> tuple[dict[str, Sequence[float]], list[str]]:
    """Returns the black and white levels for each kind of file of over 8 bits, and notes."""
    ranges, notes = {}, []
    for kind in sorted({extent.kind for extent in extents.values()}):
        own = {path: extent for path, extent in extents.items() if extent.kind == kind}
        training = [own[path] for path in own if path not in held_out] or list(own.values())
        if stated := config.stated_range or (trained or {}).get(kind):
            ranges[kind] = stated
        elif trained is None:
            ranges[kind] = deep_grey.shared_range(training)
        else:
            ranges[kind] = _range_for_any_model(training)
        notes += deep_grey.describe_range(list(own.values()), *ranges[kind])
    return ranges, notes


def _range_for_any_model(extents: Sequence[deep_grey.Extent]) -> list[float]:
    """Guesses a standard range for a model that states none, unless it would flatten the images."""
    black, white = deep_grey.shared_range(extents, stretch=False)
    low, high = deep_grey.shared_range(extents)
    if 255 * (high - low) / (white - black) < _FEWEST_LEVELS:
        raise UserError(
            f"The images' values run from {low:g} to {high:g}, and the model does not say which "
            "values are black and white. Give the --black_level and --white_level that it was "
            "trained with."
        )
    return [black, white]


def _decode(
    paths: Sequence[str],
    config: DataConfig,
    shape: tuple[int, ...] | None,
    trained: GreyRanges | None,
    held_out: Collection[str],
) -> Decoded:
    bands = config.bands or (trained or {}).get(BANDS, ())
    found = survey(paths, bands)
    broken = found.broken
    ranges, notes = _choose_ranges(found.extents, config, trained, held_out)
    if bands and found.has_tiffs:
        ranges[BANDS] = list(bands)
    elif config.bands:
        notes.append(
            "--bands has no effect, since it applies only to TIFF files and the data has none."
        )
    target = shape or common_size(found.sizes, config.image_size, config.photo_size)
    if len(target) == 2:
        target = (*target, found.channels)
    readable = [path for path in paths if path not in broken]
    read = partial(read_image, shape=target, grey_ranges=ranges)
    parts = _read_each(readable, read, broken, "Reading")
    images = hold((np.stack([image for _, image in part]) for part in parts if part), config)
    return Decoded(images, broken, dict(sorted(found.attributes.items())), ranges, notes)


def _read_each(
    paths: Sequence[str], read: Callable[[str], T], broken: dict[str, str], doing: str
) -> Iterator[list[tuple[str, T]]]:
    """Reads files on several threads, in order, and records in `broken` those that fail."""

    def attempt(some: Sequence[str]) -> list[T | BrokenImage]:
        outcomes: list[T | BrokenImage] = []
        for path in some:
            try:
                outcomes.append(read(path))
            except UnclearBands as problem:  # Skipping such files could lose a whole class.
                raise UserError(f"{path} cannot be read: {problem}.") from None
            except BrokenImage as problem:
                # A traceback would hold the pixels in memory.
                outcomes.append(BrokenImage(str(problem)))
        return outcomes

    with ThreadPoolExecutor(min(8, usable_cores())) as pool:

        def read_part(part: slice) -> list[tuple[str, T | BrokenImage]]:
            some = paths[part]
            shares = pool.map(attempt, [some[share] for share in slices(len(some), 32)])
            return list(zip(some, (one for share in shares for one in share), strict=True))

        # The next part is read while the caller hashes and stores this one.
        for outcomes in prefetched(read_part, bar(slices(len(paths), 256), f"{doing} images")):
            readable = []
            for path, outcome in outcomes:
                if isinstance(outcome, BrokenImage):
                    broken[path] = str(outcome)
                else:
                    readable.append((path, outcome))
            yield readable
