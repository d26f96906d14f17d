"""Class folders, with or without split folders above them."""

import unicodedata
from pathlib import Path

from shortcut_core.data.dataset import Dataset
from shortcut_core.data.listing import Entry, files_below, is_litter, read_listing, subfolders
from shortcut_core.data.splits import SPLIT_NAMES
from shortcut_core.data_config import DataConfig
from shortcut_core.errors import UserError


def has_split_folders(folder: Path) -> bool:
    return any(
        SPLIT_NAMES.get(child.name.lower()) == "train" and subfolders(child)
        for child in subfolders(folder)
    ) and any(SPLIT_NAMES.get(child.name.lower()) != "train" for child in subfolders(folder))


def read_folders(root: Path, settings: DataConfig) -> Dataset:
    name = root.resolve().name
    # An unpacked archive often wraps everything in one folder.
    while len(children := subfolders(root)) == 1 and subfolders(children[0]):
        root = children[0]
    skipped = _loose_files(root)
    parents = [(root, "train")]
    if has_split_folders(root):
        known = {child: SPLIT_NAMES.get(child.name.lower()) for child in children}
        parents = [(child, split) for child, split in known.items() if split]
        skipped += [item for child, _ in parents for item in _loose_files(child)]
        skipped += [
            {"path": str(child), "reason": "a folder that is not train, validation or test"}
            for child, split in known.items()
            if not split
        ]
    entries = []
    for parent, split in parents:
        for folder in subfolders(parent):
            label = unicodedata.normalize("NFC", folder.name)  # macOS decomposes accents.
            entries += [Entry(path, label, split) for path in files_below(folder)]
    if not entries:
        raise UserError(
            f"{root} has no class folders with files in them. Put each class's images in a "
            "folder of its own, or give --dataset the path of a manifest."
        )
    return read_listing(name, entries, settings, skipped=skipped)


def _loose_files(folder: Path) -> list[dict[str, str]]:
    paths = sorted(p for p in folder.iterdir() if p.is_file() and not is_litter(p.name))
    return [{"path": str(path), "reason": "not in a class folder"} for path in paths]
