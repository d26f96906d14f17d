"""Finds the reader for --dataset, and makes what it gives ready for training."""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from shortcut_core.data import arrays, cifar, faces, mnist, splits
from shortcut_core.data.cache import hold
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.folders import read_folders
from shortcut_core.data.images import fit, to_pillow
from shortcut_core.data.manifest import read_manifest
from shortcut_core.data.sprites import make_color_dsprites
from shortcut_core.data.tfds_source import read_tfds
from shortcut_core.data.tiny_imagenet import read_tiny_imagenet
from shortcut_core.data_config import MAX_IMAGE_SIZE, DataConfig
from shortcut_core.errors import UserError
from shortcut_core.progress import say
from shortcut_core.rows import slices

_FROM_FILES: dict[str, Callable[[Path, DataConfig], Dataset | None]] = {
    "mnist": mnist.read_mnist,
    "cifar10": partial(cifar.read_cifar, cifar.CIFAR10),
    "cifar100": partial(cifar.read_cifar, cifar.CIFAR100),
    "tiny_imagenet": read_tiny_imagenet,
    "utkface": faces.read_utkface,
    "celeba": faces.read_celeba,
}
_FROM_TFDS = {
    "mnist": ("mnist", "label"),
    "cifar10": ("cifar10", "label"),
    "cifar100": ("cifar100", "label"),
    "celeba": ("celeb_a", faces.CELEBA_LABEL),
}
NAMED = (*_FROM_FILES, "mnist_5k", "color_dsprites")
_SKIPS_SHOWN = 10


def load_dataset(
    settings: DataConfig, given: Dataset | None = None, shape: tuple[int, ...] | None = None
) -> Dataset:
    """A dataset with three splits. Says on standard error what was skipped or looks wrong.

    Args:
      settings: Which dataset, and at what size.
      given: A dataset in memory, to use in place of --dataset.
      shape: The image shape that an existing model needs, which overrides --image_size.
    """
    dataset = given or read_dataset(settings, shape)
    if len(dataset.classes) < 2:
        raise UserError(f"{dataset.name} has fewer than two classes. A classifier needs two.")
    dataset = splits.complete(dataset, settings)
    size, channels = settings.image_size, dataset.image_shape[2]
    shape = shape or ((size, size, channels) if size else dataset.image_shape)
    if max(shape) > MAX_IMAGE_SIZE:
        raise UserError(
            f"Images of {shape[0]}x{shape[1]} are past the limit of {MAX_IMAGE_SIZE} px a side. "
            "Set --image_size."
        )
    if shape != dataset.image_shape:
        resized = {
            name: resized_split(split, shape, settings) for name, split in dataset.splits.items()
        }
        dataset = dataclasses.replace(dataset, splits=resized)
    dataset = dataclasses.replace(dataset, notes=(*dataset.notes, *_look_alikes(dataset.classes)))
    for item in dataset.skipped[:_SKIPS_SHOWN]:
        say(f"Skipped {item['path']}: {item['reason']}")
    if len(dataset.skipped) > _SKIPS_SHOWN:
        say(f"Skipped {len(dataset.skipped):,} files in all. `inspect` and the report list them.")
    for note in dataset.notes:
        say(note)
    return dataset


def read_dataset(settings: DataConfig, shape: tuple[int, ...] | None = None) -> Dataset:
    """The data as its files have it: no split is carved, and nothing is printed."""
    if shape is not None and shape[0] == shape[1] <= MAX_IMAGE_SIZE:
        settings = dataclasses.replace(settings, image_size=shape[0])
    name = settings.dataset
    if settings.data_dir and not Path(settings.data_dir).expanduser().is_dir():
        raise UserError(
            f"--data_dir={settings.data_dir} is not a folder. Unpack any archive first."
        )
    if name in NAMED:
        return dataclasses.replace(_read_named(name, settings), name=name)
    if name.startswith("tfds:"):
        return read_tfds(name.removeprefix("tfds:"), settings)
    path = Path(name).expanduser()
    if name and path.is_dir():
        return read_folders(path, settings)
    if not path.is_file():
        raise UserError(
            f"--dataset={name} is neither a path that exists nor a known name. "
            f"The names are {', '.join(NAMED)} and tfds:NAME."
        )
    if path.suffix.lower() == ".npz":
        return arrays.read_npz(path, settings)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_manifest(path, settings)
    raise UserError(
        f"{path} is not a .csv, .tsv or .npz file. Save a sheet as CSV; unpack an archive."
    )


def _read_named(name: str, settings: DataConfig) -> Dataset:
    if name == "mnist_5k":
        return mnist.read_mnist_5k()
    if name == "color_dsprites":
        return make_color_dsprites(settings)
    root = Path(settings.data_dir).expanduser()
    if settings.data_dir and (dataset := _FROM_FILES[name](root, settings)):
        return dataset
    if name in _FROM_TFDS:
        tfds_name, label = _FROM_TFDS[name]
        return read_tfds(tfds_name, settings, label)
    where = f"was not found in {root}" if settings.data_dir else "has no automatic download"
    raise UserError(f"{name} {where}. Give --data_dir the folder that holds its unpacked files.")


def resized_split(split: Split, shape: tuple[int, ...], settings: DataConfig) -> Split:
    parts = (
        np.stack([fit(to_pillow(image), shape) for image in split.images[part]])
        for part in slices(len(split), 256)
    )
    return dataclasses.replace(split, images=hold(parts, settings))


def _look_alikes(classes: tuple[str, ...]) -> list[str]:
    first: dict[str, str] = {}
    return [
        f"The labels {first[name.casefold()]!r} and {name!r} differ only in letter case, and count "
        "as two classes. Spell them alike if they are one."
        for name in classes
        if first.setdefault(name.casefold(), name) != name
    ]
