"""Finds files and folders, ignoring system files such as .DS_Store and Thumbs.db."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

PLAIN_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
TABLE_SUFFIXES = (*PLAIN_TABLE_SUFFIXES, ".xlsx", ".json", ".xml", ".txt")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin")
_OTHER_SUFFIXES = (
    *TABLE_SUFFIXES,
    *ARCHIVE_SUFFIXES,
    *(".md", ".yaml", ".yml", ".html", ".pdf", ".xls", ".ods", ".mat"),
    *(".py", ".ipynb", ".npy", ".npz", ".h5", ".keras", ".onnx", ".pt", ".pth", ".7z", ".rar"),
    *("license", "licence", "readme", "dicomdir"),
)


def is_litter(name: str) -> bool:
    """Whether an operating system or Excel, and not the user, put a file or folder there."""
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def may_be_image(name: str) -> bool:
    """Returns True unless the suffix rules out an image. DICOM files often have no suffix."""
    return not name.lower().endswith(_OTHER_SUFFIXES)


def subfolders(folder: Path) -> list[Path]:
    """The folders directly in `folder`, sorted."""
    with os.scandir(folder) as found:
        return sorted(Path(e.path) for e in found if e.is_dir() and _is_worth_entering(e.path))


def files_in(folder: Path) -> list[Path]:
    """The files directly in `folder`, sorted."""
    with os.scandir(folder) as found:
        return sorted(Path(e.path) for e in found if e.is_file() and not is_litter(e.name))


def images_in(folder: Path) -> list[Path]:
    """The files directly in `folder` that may be images, sorted."""
    return [path for path in files_in(folder) if may_be_image(path.name)]


def files_below(folder: Path) -> list[str]:
    """The files at any depth, sorted."""
    return sorted(_walk(folder))


def holds_images(folder: Path) -> bool:
    """Whether there is an image at any depth."""
    return any(map(may_be_image, _walk(folder)))


def image_folders(folder: Path) -> list[Path]:
    """The folders directly in `folder` that hold an image at any depth."""
    return [child for child in subfolders(folder) if holds_images(child)]


def first_fork(folder: Path) -> Path:
    """Descends from `folder` for as long as there is exactly one subfolder."""
    while len(below := subfolders(folder)) == 1:
        [folder] = below
    return folder


def find_folder(root: Path, holds: Callable[[Path], bool], depth: int = 4) -> Path | None:
    """Returns the shallowest folder, at `root` or under it, for which `holds` is true."""
    level = [root]
    for _ in range(depth + 1):
        if found := next(filter(holds, level), None):
            return found
        level = [child for folder in level for child in subfolders(folder)]
    return None


def _is_worth_entering(folder: str) -> bool:
    """Returns False for system folders, and for links to a parent, which would loop forever."""
    if os.path.islink(folder):
        target, passed = Path(folder).resolve(), Path(folder).absolute().parents
        if any(parent.resolve().is_relative_to(target) for parent in passed):
            return False
    return not is_litter(os.path.basename(folder))


def _walk(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if _is_worth_entering(os.path.join(parent, name))]
        yield from (os.path.join(parent, name) for name in names if not is_litter(name))
