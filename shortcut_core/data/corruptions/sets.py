"""A dataset's corruption benchmark: the official one if the user has it, or a generated one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import ComputedRows, DiskRows, Rows, slices, write_rows
from shortcut_core.config.data import DataConfig
from shortcut_core.data.arrays import as_pixels
from shortcut_core.data.cache import cache_folder
from shortcut_core.data.corruptions.constants import constants_for
from shortcut_core.data.corruptions.functions import CORRUPTIONS, SEVERITIES, corrupt
from shortcut_core.data.dataset import Dataset, Split, encode
from shortcut_core.data.images.reading import fit, to_pillow
from shortcut_core.data.listing import Entry, Listing, read_listing
from shortcut_core.data.paths.walking import files_below, find_folder, subfolders
from shortcut_core.data.splits.carving import sample, sample_positions

OFFICIAL_NAMES = {
    "cifar10": "CIFAR-10-C",
    "cifar100": "CIFAR-100-C",
    "tiny_imagenet": "Tiny-ImageNet-C",
    "mnist": "mnist_c",
}
_GENERATOR_VERSION = 1

Loader = Callable[[str, int], tuple[Rows, np.ndarray]]


@dataclass(frozen=True)
class Benchmark:
    """Corrupted copies of a split, which are loaded one set at a time."""

    source: str  # A sentence for the report.
    key: str  # Changes when the images do.
    severities: Mapping[str, Sequence[int]]  # By corruption.
    clean: Split  # The images whose error is subtracted in relative corruption error.
    load: Loader  # (corruption, severity) to images and labels.


def open_benchmark(
    dataset: Dataset, settings: DataConfig, count: int | None, folder: str
) -> Benchmark:
    """Opens the official sets if `folder` or --data_dir has them, and otherwise generates sets.

    Each set has `count` images, or all of them if `count` is 0.
    """
    split = dataset.splits[settings.evaluate_on]
    name = OFFICIAL_NAMES.get(dataset.name.removeprefix("tfds:"))
    root = Path(folder or settings.data_dir).expanduser()
    found = None
    if name and (folder or settings.data_dir) and root.is_dir():
        found = find_folder(
            root.resolve(), lambda f: _key(f.name) == _key(name) and _is_innermost(f)
        )
    if folder and found is None:
        wanted = f"no folder named {name}" if name else f"no official set for {dataset.name}"
        raise UserError(
            f"--corruption_dir={folder} has {wanted}. Leave it out to generate the sets."
        )
    if found is None or settings.evaluate_on != "test":  # Official sets are made of test images.
        return _generated(sample(split, count, "corruptions"), settings)
    severities, read = _official(found, dataset, settings, count)
    if not severities:
        raise UserError(
            f"{found} holds no corruption sets. See docs/reference/corruptions.md for its layout."
        )

    def load(corruption: str, severity: int) -> tuple[Rows, np.ndarray]:
        return _sampled(*read(corruption, severity), count, dataset.image_shape)

    source = f"Read from the official {name}: {len(severities)} corruptions."
    if dataset.name == "tiny_imagenet":
        source += " Its images are not those of the clean test split."
    stamp = [(path, Path(path).stat().st_size) for path in files_below(found)[:1000]]
    clean = sample(split, count, "corruptions")
    return Benchmark(
        source, files.digest(stamp, count, clean.fingerprint()), severities, clean, load
    )


def _key(name: str) -> str:
    return name.lower().replace("_", "-")


def _is_innermost(folder: Path) -> bool:
    return all(_key(child.name) != _key(folder.name) for child in subfolders(folder))


def _sampled(
    images: Rows, labels: np.ndarray, count: int | None, shape: tuple[int, ...]
) -> tuple[Rows, np.ndarray]:
    positions = sample_positions(labels, count, "corruptions")

    def read(asked: np.ndarray) -> np.ndarray:
        pixels = as_pixels(images[positions[asked]])
        return (
            pixels
            if pixels.shape[1:] == shape
            else np.stack([fit(to_pillow(p), shape) for p in pixels])
        )

    return ComputedRows((len(positions), *shape), read), labels[positions]


def _arrays(images: Path, labels: Path) -> tuple[DiskRows, np.ndarray]:
    try:
        pair = DiskRows(images), DiskRows(labels)[:].reshape(-1).astype(np.int32)
    except (EOFError, FileNotFoundError, ValueError) as error:
        raise UserError(
            f"{images} or its labels cannot be read ({error}). Download again."
        ) from None
    if pair[0].shape[0] != len(pair[1]):
        raise UserError(f"{images} and {labels} differ in length. Download them again.")
    return pair


def _official(
    folder: Path, dataset: Dataset, settings: DataConfig, count: int | None
) -> tuple[dict[str, Sequence[int]], Loader]:
    def cifar(name: str, severity: int) -> tuple[Rows, np.ndarray]:
        images, labels = _arrays(folder / f"{name}.npy", folder / "labels.npy")
        size = len(labels) // len(SEVERITIES)
        start = (severity - 1) * size
        rows = ComputedRows((size, *images.shape[1:]), lambda asked: images[start + asked])
        return rows, labels[start : start + size]

    def mnist(name: str, severity: int) -> tuple[Rows, np.ndarray]:
        return _arrays(folder / name / "test_images.npy", folder / name / "test_labels.npy")

    def tiny_imagenet(name: str, severity: int) -> tuple[Rows, np.ndarray]:
        classes = [
            f for f in subfolders(folder / name / str(severity)) if f.name in dataset.classes
        ]
        entries = [Entry(path, f.name) for f in classes for path in files_below(f)]
        chosen = sample_positions(
            encode((e.label for e in entries), dataset.classes), count, "files"
        )
        found = read_listing(
            name, Listing([entries[i] for i in chosen]), settings, shape=dataset.image_shape
        )
        split = found.splits["train"]
        return split.images, encode(found.classes, dataset.classes)[split.labels]

    severities: dict[str, Sequence[int]]
    read: Loader
    if dataset.name == "tiny_imagenet":
        return {name: SEVERITIES for name in CORRUPTIONS if (folder / name).is_dir()}, tiny_imagenet
    if dataset.name == "mnist":
        names = [f.name for f in subfolders(folder) if f.name != "identity"]
        severities, read = dict.fromkeys(names, (1,)), mnist
    else:
        names = [name for name in CORRUPTIONS if (folder / f"{name}.npy").is_file()]
        severities, read = dict.fromkeys(names, SEVERITIES), cifar
    for name in names:  # Finds a damaged file now, before any training.
        read(name, 1)
    return severities, read


def _generated(clean: Split, settings: DataConfig) -> Benchmark:
    key = files.digest(_GENERATOR_VERSION, clean.fingerprint(), settings.split_seed)
    folder = cache_folder(settings) / "corruptions" / key
    shape = clean.images.shape[1:]

    def load(name: str, severity: int) -> tuple[Rows, np.ndarray]:
        path = folder / f"{name}-{severity}.npy"
        if not files.is_intact(path):
            if path.exists() and files.checksum_path(path).exists():
                say(f"The cache's file {path} is damaged. Making it again.")
            rng = generator(settings.split_seed, name, severity)
            parts = slices(len(clean), max(1, 2**19 // (shape[0] * shape[1])))
            with files.atomic_write(path) as scratch:
                write_rows(scratch, (corrupt(clean.images[p], name, severity, rng) for p in parts))
                files.seal(path, scratch)
        return DiskRows(path), clean.labels

    source = (
        f"Generated from {len(clean):,} {settings.evaluate_on} images with the constants of "
        f"{constants_for(shape)[0]}. They differ from the official sets in three ways: the random "
        "draws are different, frost is a fractal and not a photograph, and they are stored "
        "without JPEG loss."
    )
    return Benchmark(source, key, dict.fromkeys(CORRUPTIONS, SEVERITIES), clean, load)
