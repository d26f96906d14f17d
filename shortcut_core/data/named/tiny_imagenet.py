"""Tiny-ImageNet (Le and Yang, 2015). Its test images have no labels, so `val` is the test split."""

from pathlib import Path

from shortcut_core.config.data import DataConfig
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.listing import Entry, Listing, read_listing
from shortcut_core.data.paths.walking import files_below, find_folder, subfolders


def _images(folder: Path) -> list[str]:
    return [path for path in files_below(folder) if not path.endswith(".txt")]


def read_tiny_imagenet(root: Path, settings: DataConfig) -> Dataset | None:
    """Reads the dataset from anywhere under `root`. Returns None if it is not there."""
    folder = find_folder(root, lambda f: (f / "wnids.txt").is_file() and (f / "train").is_dir())
    if folder is None:
        return None
    entries = [Entry(path, f.name) for f in subfolders(folder / "train") for path in _images(f)]
    classes = {entry.label for entry in entries}
    annotations = folder / "val" / "val_annotations.txt"
    lines = annotations.read_text(encoding="utf-8-sig").splitlines() if annotations.exists() else []
    annotated = {cells[0]: cells[1] for line in lines if len(cells := line.split()) > 1}
    skipped = []
    for path in _images(folder / "val"):
        top = Path(path).relative_to(folder / "val").parts[0]
        if label := top if top in classes else annotated.get(Path(path).name):
            entries.append(Entry(path, label, "test"))
        else:
            skipped.append({"path": path, "reason": "not in val_annotations.txt"})
    return read_listing("tiny_imagenet", Listing(entries, skipped=skipped), settings)
