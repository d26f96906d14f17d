"""The dataset type that every reader returns."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.rows import Rows, concatenated, map_chunks, subset

MAX_CLASSES = 1000
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Split:
    """The images of one split, with their labels and attributes. Arrays have one row per image."""

    images: Rows  # uint8 [N, H, W, C]
    labels: np.ndarray  # int32 [N], positions in `Dataset.classes`
    digests: np.ndarray  # uint64 [N], equal for images with equal pixels
    attributes: Mapping[str, np.ndarray]
    names: np.ndarray | None = None  # The images' files, if they came from files.
    ties: np.ndarray | None = None  # uint64 [N, 2]: `copies` and `sources`, once they are known.

    @classmethod
    def of(
        cls,
        images: Rows,
        labels: Any,
        attributes: Mapping[str, Any] | None = None,
        names: Sequence[str] | None = None,
    ) -> "Split":
        """Makes a split. Reads every image once, to compute its digest."""
        digests = b"".join(map_chunks(_digests, images))
        return cls(
            images,
            np.asarray(labels, np.int32),
            np.frombuffer(digests, "<u8"),
            {name: np.asarray(values) for name, values in (attributes or {}).items()},
            None if names is None else np.array(names, object),
        )

    @classmethod
    def joined(cls, parts: Sequence["Split"]) -> "Split":
        """Concatenates splits, keeping the attributes that all of them have."""
        names = [part.names for part in parts if part.names is not None]
        shared = [name for name in parts[0].attributes if all(name in p.attributes for p in parts)]
        return cls(
            concatenated([part.images for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.digests for part in parts]),
            {name: np.concatenate([part.attributes[name] for part in parts]) for name in shared},
            np.concatenate(names) if len(names) == len(parts) else None,
            _joined_ties(parts),
        )

    @property
    def copies(self) -> np.ndarray:
        """An id [N] that is equal for copies and near copies, across all splits of the dataset.

        As in `sources`, the id is the smallest digest in the set, so ids from different datasets do
        not collide.
        """
        return self.digests if self.ties is None else self.ties[:, 0]

    @property
    def sources(self) -> np.ndarray:
        """An id [N] shared by related images: copies, a clip's frames, or a subject's images."""
        return self.digests if self.ties is None else self.ties[:, 1]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, positions: np.ndarray) -> "Split":
        """Returns the images at `positions`, without copying their pixels."""
        return Split(
            subset(self.images, positions),
            self.labels[positions],
            self.digests[positions],
            {name: values[positions] for name, values in self.attributes.items()},
            None if self.names is None else self.names[positions],
            None if self.ties is None else self.ties[positions],
        )

    def sample_by_content(self, count: int) -> "Split":
        """Samples by digest and not by seed, so runs on the same images share cached features."""
        return self.take(self.positions_by_content(count))

    def positions_by_content(self, count: int) -> np.ndarray:
        """Returns the positions of the images that `sample_by_content` takes."""
        return np.sort(np.argsort(self.digests, kind="stable")[:count])

    def fingerprint(self) -> str:
        """Returns a hash of the pixels, labels and attributes."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        content = hashlib.sha256(repr(self.images.shape).encode())
        for values in (self.digests, self.labels):
            content.update(values.tobytes())
        for name, values in sorted(self.attributes.items()):
            content.update(name.encode() + values.astype(str).tobytes())
        return content.hexdigest()[:16]


def _digests(images: np.ndarray) -> bytes:
    return b"".join(hashlib.sha256(image).digest()[:8] for image in np.ascontiguousarray(images))


def _joined_ties(parts: Sequence[Split]) -> np.ndarray | None:
    """Concatenates `ties`. An image that has none takes those of an identical image."""
    known = [part for part in parts if part.ties is not None]
    if not known:
        return None
    ties = np.concatenate([np.column_stack([part.copies, part.sources]) for part in parts])
    if len(known) < len(parts):
        digests = np.concatenate([part.digests for part in parts])
        unknown = np.repeat([part.ties is None for part in parts], [len(part) for part in parts])
        known_first = np.argsort(unknown, kind="stable")
        distinct, first = np.unique(digests[known_first], return_index=True)
        ties[unknown] = ties[known_first[first[np.searchsorted(distinct, digests[unknown])]]]
    return ties


@dataclass(frozen=True)
class Straddle:
    """Counts the values of a column, such as patient, that occur in two of the user's splits.

    The values themselves may be private, so they are not stored.
    """

    column: str
    values: int
    images: int

    @property
    def sentence(self) -> str:
        """The finding as a sentence for reports."""
        return (
            f"{self.values:,} values of {self.column}, with {self.images:,} images, occur in more "
            "than one of the data's own splits."
        )


@dataclass(frozen=True)
class Dataset:
    """Class names, splits of labelled images, and notes on what was found while reading them.

    `from_arrays` and `from_tf_data` return one, and every verb accepts one as its data.

    Args:
      name: The dataset's name in reports.
      classes: The class names, in output order.
      splits: Any of train, validation and test, each with its images, labels and attributes.
      skipped: The `path` and `reason` of each file that was left out.
      notes: Sentences on how the data was interpreted, and on anything that looks wrong.
      duplicates: For each picture that occurs in two of the user's splits, its files or positions.
      carved: The names of the splits that were taken from the training images.
      straddling: The columns, such as patient, that have a value in two of the user's splits.
      grey_ranges: The values that were black and white in files of over 8 bits, and under `bands`
        the bands that were read.
      leaked: For each held-out split of the user's, the images that share a source with a training
        image. They are not in `splits`, so they are not scored.
      published: Whether it is a named benchmark, whose published splits are kept unchanged.
      subjects: What identifies an image's subject: column names, or `file name stem`.

    Example:
      data = from_arrays(images, labels)
      print(data.classes, data.image_shape, len(data.splits["train"]))
    """

    name: str
    classes: tuple[str, ...]
    splits: Mapping[str, Split]
    skipped: Sequence[Mapping[str, str]] = ()
    notes: tuple[str, ...] = ()
    duplicates: Sequence[Sequence[str]] = field(default=())
    carved: tuple[str, ...] = ()
    straddling: tuple[Straddle, ...] = ()
    grey_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    leaked: Mapping[str, Split] = field(default_factory=dict)
    published: bool = False
    subjects: tuple[str, ...] = ()

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(H, W, C)."""
        return tuple(self.splits["train"].images.shape[1:])

    def fingerprint(self) -> dict[str, Any]:
        """Returns the hashes that a run folder stores, to detect a change of data."""
        splits = {name: split.fingerprint() for name, split in self.splits.items()}
        return {"classes": list(self.classes), **splits}

    def describe(self) -> dict[str, Any]:
        """Returns what `inspect` prints. The counts in `splits` include the `leaked` images."""
        leaked = {name: len(split) for name, split in self.leaked.items()}
        return {
            "classes": list(self.classes),
            "splits": {name: len(s) + leaked.get(name, 0) for name, s in self.splits.items()},
            "leaked": leaked,
            "carved": list(self.carved),
            "image_shape": list(self.image_shape),
            "attributes": list(self.splits["train"].attributes),
            "skipped": list(self.skipped),
            "duplicates": list(self.duplicates),
            "straddling": [asdict(straddle) for straddle in self.straddling],
            "grey_ranges": {kind: list(levels) for kind, levels in self.grey_ranges.items()},
            "notes": list(self.notes),
        }


def class_names(labels: Iterable[str]) -> tuple[str, ...]:
    """Returns the distinct labels in output order, which is natural sort order: 2 before 10."""
    distinct = set(labels)
    if len(distinct) > MAX_CLASSES:
        raise UserError(
            f"The data has {len(distinct):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that the labels are classes and not ids, or merge rare classes."
        )

    def natural(label: str) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label), label

    return tuple(sorted(distinct, key=natural))


def encode(labels: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """Returns each label's position in `classes`."""
    position = {name: index for index, name in enumerate(classes)}
    return np.array([position[label] for label in labels], np.int32)
