"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009): binary batches, Python batches or class folders."""

import codecs
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.arrays import from_arrays
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.layouts.folder_roles import split_folders
from shortcut_core.data.layouts.folders import list_folders
from shortcut_core.data.listing import read_listing
from shortcut_core.data.paths.walking import find_folder, subfolders


@dataclass(frozen=True)
class Layout:
    """The file names and record format of one of the two datasets."""

    classes: int
    train_files: tuple[str, ...]
    test_file: str
    label_bytes: int
    names_text: str
    names_pickle: str
    key_prefix: bytes


_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
CIFAR10 = Layout(10, _BATCHES, "test_batch", 1, "batches.meta.txt", "batches.meta", b"")
CIFAR100 = Layout(100, ("train",), "test", 2, "fine_label_names.txt", "meta", b"fine_")


class _ArraysOnly(pickle.Unpickler):
    """Rebuilds NumPy arrays and plain containers, and refuses every other object."""

    def find_class(self, module: str, name: str) -> Any:
        rebuild = np.empty(0).__reduce__()[0]
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "_reconstruct"): rebuild,
            ("numpy._core.multiarray", "_reconstruct"): rebuild,
            ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin1"),
        }
        if (module, name) not in allowed:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return allowed[module, name]


def _unpickle(path: Path) -> dict[bytes, Any]:
    with path.open("rb") as file:
        return _ArraysOnly(file, encoding="bytes").load()


def _read_batch(path: Path, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    try:
        if path.suffix == ".bin":
            records = np.fromfile(path, np.uint8).reshape(-1, layout.label_bytes + 3072)
            planes, labels = records[:, layout.label_bytes :], records[:, layout.label_bytes - 1]
        else:
            batch = _unpickle(path)
            planes, labels = batch[b"data"], np.array(batch[layout.key_prefix + b"labels"])
        return planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels
    except (EOFError, KeyError, TypeError, ValueError, pickle.UnpicklingError) as error:
        raise UserError(f"{path} is not a CIFAR batch ({error}). Download it again.") from None


def _read_names(folder: Path, layout: Layout) -> list[str] | None:
    if (folder / layout.names_text).is_file():
        return (folder / layout.names_text).read_text(encoding="utf-8-sig").split()
    if not (path := folder / layout.names_pickle).is_file():
        return None
    try:
        return [name.decode() for name in _unpickle(path)[layout.key_prefix + b"label_names"]]
    except (EOFError, KeyError, TypeError, pickle.UnpicklingError) as error:
        raise UserError(f"{path} is not CIFAR's metadata ({error}). Download it again.") from None


def read_cifar(layout: Layout, root: Path, settings: DataConfig) -> Dataset | None:
    """Reads the dataset from anywhere under `root`. Returns None if it is not there."""

    def batches(folder: Path) -> list[Path]:
        for suffix in (".bin", ""):
            paths = [folder / (name + suffix) for name in (*layout.train_files, layout.test_file)]
            if all(path.is_file() for path in paths):
                return paths
        return []

    def has_class_folders(folder: Path) -> bool:
        train = folder / "train"
        named = "cifar" in str(folder).lower() or folder == root
        fits = train.is_dir() and len(subfolders(train)) == layout.classes
        return named and fits and len(subfolders(folder)) > 1 and bool(split_folders(folder))

    if folder := find_folder(root, lambda folder: bool(batches(folder))):
        *train, test = (_read_batch(path, layout) for path in batches(folder))
        images, labels = (np.concatenate(arrays) for arrays in zip(*train, strict=True))
        return from_arrays(images, labels, test=test, classes=_read_names(folder, layout))
    folder = find_folder(root, has_class_folders)
    return None if folder is None else read_listing(folder.name, list_folders(folder), settings)
