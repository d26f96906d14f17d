"""Images whose class is their folder, or the start of their name; with or without split folders."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from shortcut_core.data.listing import Entry, Listing
from shortcut_core.data.spelling import plain_form
from shortcut_core.data.split_names import parse_split
from shortcut_core.data.walking import (
    files_below,
    files_in,
    image_folders,
    may_be_image,
    subfolders,
)
from shortcut_core.errors import UserError

# cat.0, great_pyrenees_12, cloudy1, cat (3) and 3_120; or the number first, as in 12_cat.
_CLASS_IN_NAME = (
    re.compile(r"(.*?[^\d._( -])[._ -]*\(?\d+\)?"),
    re.compile(r"\d+[._ -]+([^\W\d_]\D*)"),
    re.compile(r"(\d+)[._ -]+\d+"),
    re.compile(r"([^\W\d_]+)[._ -].+"),
)
_CAMERA_PREFIX = re.compile(
    r"(img|image|dsc[fn]?|_?mg|pxl|gopr|dji|photo|pic|frame|scan|screenshot|whatsapp)(\b|_).*"
)
_MOSTLY = 0.9


def unwrapped(folder: Path) -> Path:
    """Steps through folders that only wrap another, as an unpacked archive's often do."""
    while len(children := image_folders(folder)) == 1:
        if not image_folders(children[0]) and len(_images_in(folder)) > len(files_in(children[0])):
            break
        folder = children[0]
    return folder


def split_folders(folder: Path) -> dict[Path, str]:
    """The subfolders that are splits. Empty if they are classes, such as bus, car and train."""
    children = subfolders(folder)
    names = {child: name for child in children if (name := parse_split(child.name))}
    for train, train_name in sorted(names.items(), key=lambda item: len(item[1].rest)):
        if train_name.split != "train":
            continue
        family = {
            child: name.split for child, name in names.items() if name.rest in (train_name.rest, ())
        }
        others = [child for child in image_folders(folder) if child not in family]
        held_out = any(split != "train" for split in family.values())
        has_classes = len(image_folders(unwrapped(train))) > 1
        if held_out and (has_classes or len(others) < len(family)):
            return family
        if has_classes and not train_name.rest and not _are_fellow_classes(train, others):
            return family
    if len(names) == len(children) > 1 and len({name.rest for name in names.values()}) == 1:
        return {child: name.split for child, name in names.items()}
    return {}


def class_folders(root: Path) -> list[Path]:
    """The folders that `list_folders` would take for the training images' classes."""
    root = unwrapped(root)
    parents = [unwrapped(f) for f, split in split_folders(root).items() if split == "train"]
    return [folder for parent in parents or [root] for folder in image_folders(parent)]


def list_folders(root: Path) -> Listing:
    """Lists the images below `root`. A split folder whose images have no class is left out."""
    root = unwrapped(root)
    listing = Listing([])
    splits = split_folders(root)
    if splits:
        _skip_loose_files(root, listing)
        for child in subfolders(root):
            if child not in splits:
                listing.skip(child, "a folder that is not train, validation or test")
        if "train" not in splits.values():
            raise UserError(f"{root} has no training images. Add a folder named train.")
    training = [unwrapped(f) for f, split in splits.items() if split == "train"] or [root]
    by_name = not any(map(image_folders, training))
    for folder in training:
        _add(listing, folder, "train", by_name)
    if not listing.entries:
        raise UserError(
            f"{training[0]} has no class folders with files in them, and neither the files' names "
            "nor a table gives their classes. Put each class's images in a folder of its own, or "
            "give --dataset the path of a manifest."
        )
    classes = {plain_form(entry.label).casefold() for entry in listing.entries}
    for folder, split in splits.items():
        if split != "train":
            _add_held_out(listing, folder, split, by_name, classes)
    if by_name:
        example = listing.entries[0]
        listing.notes.append(
            f"The classes come from the files' names: {Path(example.path).name} is {example.label}."
        )
    else:
        listing.notes += _inner_classes(training[0])
    return listing


def _images_in(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if may_be_image(path.name)]


def _are_fellow_classes(train: Path, others: Sequence[Path]) -> bool:
    """Whether train/steam and train/diesel stand beside bus/school and car/taxi, not splits."""
    kinds = {child.name for child in subfolders(train)}
    inner = [{child.name for child in image_folders(other)} for other in others]
    return len(others) > 1 and all(names and kinds.isdisjoint(names) for names in inner)


def _skip_loose_files(folder: Path, listing: Listing) -> None:
    for path in files_in(folder):
        listing.skip(path, "not in a class folder")


def _add(listing: Listing, folder: Path, split: str, by_name: bool) -> None:
    if by_name:
        labels = _classes_in_names(_images_in(folder))
        for path in files_in(folder):
            if path in labels:
                listing.entries.append(Entry(str(path), labels[path], split))
            else:
                listing.skip(path, "no class in its name")
    else:
        _skip_loose_files(folder, listing)
        for child in subfolders(folder):
            listing.entries += [Entry(path, child.name, split) for path in files_below(child)]


def _add_held_out(
    listing: Listing, folder: Path, split: str, by_name: bool, classes: set[str]
) -> None:
    def is_class(name: str) -> bool:
        return plain_form(name).casefold() in classes

    inner = folder
    while len(children := image_folders(inner)) == 1 and not is_class(children[0].name):
        inner = children[0]
    if image_folders(inner):
        _add(listing, inner, split, by_name=False)
        return
    images = _images_in(inner) if by_name else []
    readings = [_read_names(images, pattern) for pattern in _CLASS_IN_NAME]
    labels = max(readings, key=lambda found: sum(map(is_class, found.values())))
    if images and sum(map(is_class, labels.values())) >= _MOSTLY * len(images):
        listing.entries += [Entry(str(path), label, split) for path, label in labels.items()]
        for path in sorted(set(images) - set(labels)):
            listing.skip(path, "no class in its name")
    else:
        listing.skip(folder, "its images have no labels")


def _read_names(paths: Sequence[Path], pattern: re.Pattern[str]) -> dict[Path, str]:
    matches = {path: pattern.fullmatch(path.stem) for path in paths}
    return {path: match[1] for path, match in matches.items() if match}


def _classes_in_names(paths: Sequence[Path]) -> Mapping[Path, str]:
    """The classes under the first pattern that nearly all names follow, or nothing."""
    for pattern in _CLASS_IN_NAME:
        labels = _read_names(paths, pattern)
        counts = Counter(labels.values())
        marks_of_source = any(_CAMERA_PREFIX.fullmatch(label.casefold()) for label in counts)
        marks_of_split = all(parse_split(label) for label in counts)
        common = sum(count for count in counts.values() if count >= 3)
        if len(counts) > 1 and common >= _MOSTLY * len(paths):
            return {} if marks_of_source or marks_of_split else labels
    return {}


def _inner_classes(folder: Path) -> list[str]:
    """A warning if the class folders look like splits or sources, with the classes inside them."""
    outer = image_folders(folder)
    inner = {tuple(child.name for child in subfolders(unwrapped(f))) for f in outer}
    if len(outer) < 2 or len(inner) > 1 or len(names := inner.pop()) < 2:
        return []
    return [
        f"The classes are {', '.join(f.name for f in outer[:5])}, and each holds the same folders "
        f"({', '.join(names[:5])}). If those are the classes, give --dataset a manifest, or name "
        "the outer folders train, validation and test."
    ]
