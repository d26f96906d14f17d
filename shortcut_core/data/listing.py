"""Turns a list of image files into a dataset. Every reader of image files uses this."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.dataset import Dataset, Split, class_names, encode
from shortcut_core.data.images.decoding import decode_or_reuse, patient_numbers
from shortcut_core.data.images.deep_grey import GreyRanges
from shortcut_core.data.paths.walking import files_below as files_below
from shortcut_core.data.spelling import column_key, one_spelling

_PATIENT_COLUMNS = ("patient", "patient_id", "patientid")


@dataclass(frozen=True, slots=True)
class Entry:
    """One image file, with a value for each of its listing's attributes."""

    path: str
    label: str
    split: str = "train"
    attributes: tuple[Any, ...] = ()


@dataclass
class Listing:
    """The image files and labels that a folder or table holds, before any image is opened."""

    entries: list[Entry]
    attribute_names: Sequence[str] = ()
    skipped: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubt: str = ""  # If the class folders are ambiguous, the error that `read_listing` raises.

    @classmethod
    def joined(cls, parts: Sequence["Listing"]) -> "Listing":
        """Concatenates listings, keeping the attributes that all of them have."""
        names = [n for n in parts[0].attribute_names if all(n in p.attribute_names for p in parts)]
        joined = cls([], names)
        for part in parts:
            kept = [part.attribute_names.index(name) for name in names]
            joined.entries += [
                Entry(e.path, e.label, e.split, tuple(e.attributes[i] for i in kept))
                for e in part.entries
            ]
            joined.skipped += part.skipped
            joined.notes += [note for note in part.notes if note not in joined.notes]
        return joined

    def skip(self, path: Path | str, reason: str) -> None:
        """Records that something was left out, and why."""
        self.skipped.append({"path": os.fspath(path), "reason": reason})

    def leave_out(self, reasons: Mapping[str, str]) -> None:
        """Skips the entries whose paths are in `reasons`."""
        self.entries = [entry for entry in self.entries if entry.path not in reasons]
        for path, reason in reasons.items():
            self.skip(path, reason)


def read_listing(
    name: str,
    listing: Listing,
    config: DataConfig,
    shape: tuple[int, ...] | None = None,
    ranges: GreyRanges | None = None,
) -> Dataset:
    """Decodes every entry once. A broken file is left out and listed in `Dataset.skipped`.

    `shape` is (H, W, C), or (H, W) to take the channels from the files. It overrides --image_size.
    `ranges` are the black and white levels and the bands of an existing model.
    """
    if listing.doubt:
        raise UserError(listing.doubt)
    splits_given = {entry.split for entry in listing.entries}
    spelled = one_spelling(
        {split: {e.label for e in listing.entries if e.split == split} for split in splits_given}
    )
    class_names(spelled.values())  # Refuses too many classes before any decoding.
    held_out = {entry.path for entry in listing.entries if entry.split != "train"}
    decoded = decode_or_reuse([e.path for e in listing.entries], config, shape, ranges, held_out)
    broken = [{"path": path, "reason": why} for path, why in decoded.broken.items()]
    kept = [entry for entry in listing.entries if entry.path not in decoded.broken]
    if not kept:
        first = "".join(f" {i['path']}: {i['reason']}." for i in [*broken, *listing.skipped][:1])
        raise UserError(
            f"{name} holds no readable image.{first} See docs/guides/data.md for the layouts."
        )
    paths = [entry.path for entry in kept]
    attributes = {
        key: [entry.attributes[position] for entry in kept]
        for position, key in enumerate(listing.attribute_names)
    }
    for key, values in decoded.attributes.items():
        attributes.setdefault(key, [values.get(path, "") for path in paths])
    split_by = column_key(config.split_by or "")
    if split_by in _PATIENT_COLUMNS and split_by not in attributes:
        numbers = patient_numbers(paths)
        if any(numbers):
            attributes[split_by] = numbers
    classes = class_names(spelled[entry.label] for entry in kept)
    labels = encode((spelled[entry.label] for entry in kept), classes)
    everything = Split.of(decoded.images, labels, attributes, paths)
    splits = {
        split: everything.take(np.flatnonzero([entry.split == split for entry in kept]))
        for split in sorted({entry.split for entry in kept})
    }
    return Dataset(
        name,
        classes,
        splits,
        skipped=[*listing.skipped, *broken],
        notes=(*listing.notes, *decoded.notes),
        grey_ranges=decoded.grey_ranges,
    )
