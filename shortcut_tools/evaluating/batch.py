"""Reads the images that are to be evaluated, with their labels if they have any."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shortcut_core.base.errors import UserError, first_line
from shortcut_core.base.rows import slices
from shortcut_core.config.data import DataConfig
from shortcut_core.data.arrays import as_pixels
from shortcut_core.data.cache import hold
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images.decoding import common_size
from shortcut_core.data.images.deep_grey import GreyRanges
from shortcut_core.data.images.reading import fit, to_pillow
from shortcut_core.data.in_memory import with_named_classes
from shortcut_core.data.layouts.detection import list_folder
from shortcut_core.data.listing import Entry, Listing, read_listing
from shortcut_core.data.loading import NAMED, read_dataset
from shortcut_core.data.paths.archives import archive_stem, unpack_archive
from shortcut_core.data.paths.walking import TABLE_SUFFIXES, files_below, may_be_image
from shortcut_core.data.spelling import loose_form
from shortcut_core.data.tables import parquet
from shortcut_core.data.tables.columns import (
    image_columns,
    is_usual_label_column,
)
from shortcut_core.data.tables.formats import read_image_table
from shortcut_core.data.tables.image_finder import ImageFinder
from shortcut_core.data.tables.manifest import list_manifest
from shortcut_core.report.wording import listed
from shortcut_core.runs.given_images import GivenImage, named_images

SPLIT = "train"  # The one split of a batch, as readers name the images of data without splits.
_NO_LABEL = "unlabelled"


@dataclass(frozen=True)
class Batch:
    """New images, of which none is set aside. Each model reads them at its own shape.

    Attributes:
      name: What the report calls them.
      content: Their files, or a dataset that is already read, or arrays of any sizes.
      is_labelled: Whether their labels are the models' classes. If not, all have one dummy label.
    """

    name: str
    content: Listing | Dataset | Sequence[np.ndarray]
    is_labelled: bool

    def read(
        self, settings: DataConfig, shape: tuple[int, ...] | None, ranges: GreyRanges
    ) -> Dataset:
        """A dataset with the one split SPLIT. Data that was already read keeps its own shape."""
        content = self.content
        if isinstance(content, Listing):
            content = read_listing(self.name, content, settings, shape, ranges)
        elif not isinstance(content, Dataset):
            content = Dataset(self.name, (_NO_LABEL,), {SPLIT: _stacked(content, settings, shape)})
        parts = {name: split for name, split in content.splits.items() if len(split)}
        if not parts:
            raise UserError(f"{self.name} holds no images.")
        notes = content.notes
        if len(parts) > 1:
            notes += (
                f"The data's splits ({listed(list(parts))}) are evaluated together. Images that a "
                "model was trained on flatter it, so give only new ones.",
            )
        whole = Split.joined(list(parts.values()))
        return dataclasses.replace(content, splits={SPLIT: whole}, notes=notes)


def _stacked(
    images: Sequence[np.ndarray], settings: DataConfig, shape: tuple[int, ...] | None
) -> Split:
    """Without a `shape`, arrays of one shape keep it."""
    shapes = {image.shape for image in images}
    if shape is None:
        size = common_size({own[:2] for own in shapes}, settings.image_size, settings.photo_size)
        shape = (*size, max(own[2] for own in shapes))
    parts = (
        np.stack([fit(to_pillow(image), shape) for image in images[part]])
        for part in slices(len(images), 256)
    )
    return Split.of(hold(parts, settings), np.zeros(len(images)))


def unlabelled_batch(given: Sequence[GivenImage], name: str) -> Batch:
    """The batch of some paths, or of some arrays."""
    images = [image for _, image in named_images(given)]
    paths = [image for image in images if isinstance(image, str)]
    if not images:
        raise UserError(f"{name} holds no images.")
    if not paths:
        return Batch(name, [np.asarray(image) for image in images], False)
    if len(paths) < len(images):
        raise UserError("The images are a mix of paths and arrays. Give one or the other.")
    return Batch(name, Listing([Entry(path, _NO_LABEL) for path in dict.fromkeys(paths)]), False)


def open_batch(settings: DataConfig, given: Dataset | None, classes: Sequence[str]) -> Batch:
    """The batch of --dataset, or of the labelled data that was `given` in memory.

    `classes` are the models' own, as far as those are known. They show whether a folder's
    subfolders are labels, or something else such as days.
    """
    name, path = settings.dataset, Path(settings.dataset).expanduser()
    if given is None and name not in NAMED and not name.startswith("tfds:"):
        if not path.exists():
            raise UserError(f"{name} does not exist. Give a folder of images, or a table of them.")
        suffix = path.suffix.lower()
        if path.is_dir():
            return _folder(path.resolve().name, path, settings, classes)
        if (stem := archive_stem(path)) is not None:
            return _folder(stem, unpack_archive(path, settings), settings, classes)
        if suffix in TABLE_SUFFIXES and not (suffix == ".parquet" and parquet.holds_images(path)):
            return _table(path, settings, classes)
        if suffix == ".npz" and (images := _lone_array(path)) is not None:
            return unlabelled_batch(list(as_pixels(images)), path.stem)
    dataset = given or read_dataset(settings)
    return Batch(dataset.name, with_named_classes(dataset, classes), True)


def _lone_array(path: Path) -> np.ndarray | None:
    """The images of an .npz file that holds nothing else."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            return archive[archive.files[0]] if len(archive.files) == 1 else None
    except Exception:  # Reading it as a dataset will say what is wrong with it.
        return None


def _any_is_class(names: set[str], classes: Sequence[str]) -> bool:
    return not set(map(loose_form, names)).isdisjoint(map(loose_form, classes))


def _folder(name: str, root: Path, settings: DataConfig, classes: Sequence[str]) -> Batch:
    """It is labelled if any of its labels is a model's class, or if no class has a known name."""
    files = files_below(root)
    paths = list(filter(may_be_image, files))
    is_named = settings.label_column != DataConfig.label_column
    notes = []
    try:
        listing = list_folder(root, settings)
        labels = {entry.label for entry in listing.entries}
        if is_named or not classes or _any_is_class(labels, classes):
            return Batch(name, listing, True)
        notes.append(
            f"The images are taken as unlabelled, since {listed(sorted(map(repr, labels)))} "
            f"{'is' if len(labels) == 1 else 'are'} not among the classes "
            f"({listed(list(map(repr, classes)))})."
        )
    except UserError as problem:
        folders = {part for path in paths for part in Path(path).relative_to(root).parts[:-1]}
        if is_named or not paths or _any_is_class(folders, classes):
            raise
        if any(Path(file).suffix.lower() in TABLE_SUFFIXES for file in files):
            notes.append(f"The images are taken as unlabelled. {first_line(problem)}")
    return Batch(name, Listing([Entry(path, _NO_LABEL) for path in paths], notes=notes), False)


def _table(path: Path, settings: DataConfig, classes: Sequence[str]) -> Batch:
    """It is labelled if a column is named as labels are, or if one holds the models' classes."""
    finder = ImageFinder(Path(settings.data_dir).expanduser() if settings.data_dir else path.parent)
    table = read_image_table(path, settings, finder)
    filled = [key for key, cells in table.columns.items() if any(cells)]
    if settings.label_column != DataConfig.label_column or any(map(is_usual_label_column, filled)):
        return Batch(path.stem, list_manifest(path, settings), True)
    try:
        listing = list_manifest(path, settings)
        if not classes or _any_is_class({entry.label for entry in listing.entries}, classes):
            return Batch(path.stem, listing, True)
    except UserError:
        if any(_any_is_class(set(table.columns[key]), classes) for key in filled):
            raise
    column, split = image_columns(table, settings, finder)
    names = [key for key in filled if key not in (column, split, *table.nested)]
    cells = table.columns[column]
    as_written, entries = finder.holds_paths(cells), {}
    for row, cell in enumerate(cells):
        if cell:
            file = finder.as_written(cell) if as_written else finder.find(cell, None)
            values = tuple(table.columns[key][row] for key in names)
            entries[file] = Entry(file, _NO_LABEL, attributes=values)
    note = f"{path.name} has no column of the classes, so its images are taken as unlabelled."
    return Batch(path.stem, Listing(list(entries.values()), names, notes=[note]), False)
