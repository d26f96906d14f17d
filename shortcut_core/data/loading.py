"""Chooses the reader for --dataset, then splits and resizes the data for training."""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.base.rows import slices
from shortcut_core.config.data import MAX_IMAGE_SIZE, DataConfig
from shortcut_core.data import arrays
from shortcut_core.data.cache import hold
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images.deep_grey import GreyRanges
from shortcut_core.data.images.reading import fit, to_pillow
from shortcut_core.data.layouts.detection import list_folder, list_parquet
from shortcut_core.data.listing import Listing, read_listing
from shortcut_core.data.named import cifar, faces, mnist
from shortcut_core.data.named.colored_digits import make_colored_digits
from shortcut_core.data.named.drawn_plates import make_drawn_plates
from shortcut_core.data.named.sprites import make_color_dsprites
from shortcut_core.data.named.tfds_source import read_tfds
from shortcut_core.data.named.tiny_imagenet import read_tiny_imagenet
from shortcut_core.data.paths.archives import archive_stem, unpack_archive
from shortcut_core.data.paths.walking import TABLE_SUFFIXES
from shortcut_core.data.spelling import near_twins
from shortcut_core.data.splits import carving
from shortcut_core.data.tables import parquet
from shortcut_core.data.tables.manifest import list_manifest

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
NAMED = (*_FROM_FILES, "mnist_5k", "colored_digits", "drawn_plates", "color_dsprites")
_SKIPS_SHOWN = 10
_CLASSES_SHOWN = 5


def load_dataset(
    settings: DataConfig,
    given: Dataset | None = None,
    shape: tuple[int, ...] | None = None,
    *,
    complete: Callable[[Dataset, DataConfig], Dataset] = carving.complete,
    ranges: GreyRanges | None = None,
) -> Dataset:
    """Returns a dataset with three splits, and prints skipped files and notes on standard error.

    Args:
      settings: Which dataset, and at what size.
      given: A dataset in memory, to use in place of --dataset.
      shape: The image shape that an existing model needs, which overrides --image_size.
      complete: The function that adds the missing splits.
      ranges: The black and white levels of images of over 8 bits, and the TIFF bands, that an
        existing model was trained with.
    """
    if shape is not None:
        _check_size(shape)
    dataset = given or read_dataset(settings, shape, ranges)
    _check_classes(dataset)
    dataset = complete(dataset, settings)
    size, channels = settings.image_size, dataset.image_shape[2]
    shape = shape or ((size, size, channels) if size else dataset.image_shape)
    _check_size(shape)
    if shape != dataset.image_shape:
        dataset = resized_dataset(dataset, shape, settings)
    labels = np.concatenate([split.labels for split in dataset.splits.values()])
    twins = near_twins(
        dataset.classes, np.bincount(labels, minlength=len(dataset.classes)).tolist()
    )
    dataset = dataclasses.replace(dataset, notes=tuple(dict.fromkeys([*dataset.notes, *twins])))
    for item in dataset.skipped[:_SKIPS_SHOWN]:
        say(f"Skipped {item['path']}: {item['reason']}")
    if len(dataset.skipped) > _SKIPS_SHOWN:
        say(f"Skipped {len(dataset.skipped):,} files in all. `inspect` and the report list them.")
    for note in dataset.notes:
        say(note)
    return dataset


def read_dataset(
    settings: DataConfig, shape: tuple[int, ...] | None = None, ranges: GreyRanges | None = None
) -> Dataset:
    """Reads the data with only the splits that its files have, and prints nothing."""
    if shape is not None and shape[0] == shape[1] <= MAX_IMAGE_SIZE:
        settings = dataclasses.replace(settings, image_size=shape[0])
    name = settings.dataset
    if settings.data_dir and not Path(settings.data_dir).expanduser().is_dir():
        raise UserError(
            f"--data_dir={settings.data_dir} is not a folder. Unpack any archive first."
        )
    if name in NAMED:
        return dataclasses.replace(_read_named(name, settings), name=name, published=True)
    if name.startswith("tfds:"):
        return read_tfds(name.removeprefix("tfds:"), settings)
    path = Path(name).expanduser()
    if not name or not path.exists():
        raise UserError(
            f"--dataset={name} is neither a path that exists nor a known name. "
            f"The names are {', '.join(NAMED)} and tfds:NAME."
        )
    if path.is_file() and path.suffix.lower() == ".npz":
        return arrays.read_npz(path, settings)
    title = path.resolve().name if path.is_dir() else archive_stem(path) or path.stem
    size = shape[:2] if shape is not None and shape[0] != shape[1] else None
    return read_listing(title, _list_path(path, settings), settings, size, ranges)


def _list_path(path: Path, settings: DataConfig) -> Listing:
    if path.is_dir():
        return list_folder(path, settings)
    if archive_stem(path) is not None:
        return list_folder(unpack_archive(path, settings), settings)
    if path.suffix.lower() == ".parquet" and parquet.holds_images(path):
        return list_parquet(path, [path], settings)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return list_manifest(path, settings)
    raise UserError(
        f"{path} is not a .zip, .tar, .npz or table (.csv, .tsv, .txt, .xlsx, .json, .jsonl, "
        ".xml, .parquet). Save any other sheet as CSV, and unpack any other archive."
    )


def _check_classes(dataset: Dataset) -> None:
    if len(dataset.classes) < 2:
        raise UserError(
            f"{dataset.name} has fewer than two classes: {', '.join(dataset.classes)}. "
            "A classifier needs at least two. See docs/guides/data.md for how classes are read."
        )
    train = dataset.splits.get("train")
    if train is not None and len(np.unique(train.labels)) == 1:
        only = dataset.classes[train.labels[0]]
        others = ", ".join([name for name in dataset.classes if name != only][:_CLASSES_SHOWN])
        raise UserError(
            f"In {dataset.name}, training has only one class, {only}. A classifier needs two: "
            f"move some images of {others} into the training split."
        )


def _check_size(shape: tuple[int, ...]) -> None:
    if max(shape) > MAX_IMAGE_SIZE:
        raise UserError(
            f"Images of {shape[0]}x{shape[1]} are over the limit of {MAX_IMAGE_SIZE} px a side. "
            "Set --image_size, or give a model that takes smaller images."
        )


def _read_named(name: str, settings: DataConfig) -> Dataset:
    if name == "mnist_5k":
        return mnist.read_mnist_5k()
    if name == "colored_digits":
        return make_colored_digits()
    if name == "drawn_plates":
        return make_drawn_plates()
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


def resized_dataset(dataset: Dataset, shape: tuple[int, ...], settings: DataConfig) -> Dataset:
    """Returns the dataset with every image resized to `shape`, including the leaked ones."""
    splits, leaked = (
        {name: resized_split(split, shape, settings) for name, split in parts.items()}
        for parts in (dataset.splits, dataset.leaked)
    )
    return dataclasses.replace(dataset, splits=splits, leaked=leaked)


def resized_split(split: Split, shape: tuple[int, ...], settings: DataConfig) -> Split:
    """Returns the split with every image resized to `shape`."""
    parts = (
        np.stack([fit(to_pillow(image), shape) for image in split.images[part]])
        for part in slices(len(split), 256)
    )
    return dataclasses.replace(split, images=hold(parts, settings))
