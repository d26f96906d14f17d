"""Lists images whose class is their folder or part of their name, with or without splits."""

import itertools
import os
from collections.abc import Mapping
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.data.layouts.class_levels import choose_class_level
from shortcut_core.data.layouts.folder_roles import (
    WRAPPERS,
    folders_with_splits,
    split_classes,
    split_folders,
    unwrapped,
)
from shortcut_core.data.layouts.name_classes import classes_in_names, known_classes_in_names
from shortcut_core.data.listing import Entry, Listing
from shortcut_core.data.paths.masks import flat_masks, named_masks
from shortcut_core.data.paths.non_examples import aside_folders, example_folders
from shortcut_core.data.paths.split_names import parse_split, without_split, words
from shortcut_core.data.paths.walking import (
    files_below,
    files_in,
    image_folders,
    images_in,
    subfolders,
)
from shortcut_core.data.spelling import NO_LABEL, loose_form, means_no_label

UNLABELLED_SPLIT = "its images have no labels"
# Other split names, such as train and valid, can also be the names of classes.
_NEVER_CLASSES = {"test", "testing", "val", "validation"}


def list_folders(root: Path, class_level: int | None = None) -> Listing:
    """Lists the images below `root`. A split folder whose images have no class is left out."""
    listing = Listing([])
    root = _enter(root, listing)
    if named := _splits_in_class_names(root):
        _skip_loose_files(root, listing)
        for folder, (label, split) in named.items():
            _add_class(listing, folder, label, split)
    elif splits := split_folders(root):
        _add_splits(listing, root, splits, class_level)
    elif _has_splits_in_classes(root):
        _add_splits_in_classes(listing, root)
    else:
        held_out = _splits_among_classes(root)
        _add_all(listing, [root], held_out, class_level)
    return _without_masks(listing)


def list_one_class(root: Path) -> Listing | None:
    """Lists a folder with a single training class, as for --examples or anomaly detection."""
    top = unwrapped(root)
    splits = split_folders(top) or {root: "train"}
    listing = Listing([])
    for folder, split in splits.items():
        inner = _enter(folder, listing)
        if split != "train" and example_folders(inner):
            _add_classes(listing, inner, split, {})
            continue
        is_wrapper = inner.name.casefold() in WRAPPERS or parse_split(inner.name)
        if inner == folder or is_wrapper or example_folders(inner):
            return None
        _add_class(listing, inner, inner.name, split)
    trained = {entry.label for entry in listing.entries if entry.split == "train"}
    return _without_masks(listing) if len(trained) == 1 else None


def add_held_out_folders(listing: Listing, root: Path) -> None:
    """Adds the splits that a listing lacks, if they are in folders named after its classes."""
    classes = set(map(loose_form, {entry.label for entry in listing.entries}))
    listed = {entry.split for entry in listing.entries}
    files = {os.path.abspath(entry.path) for entry in listing.entries}
    blank = ("",) * len(listing.attribute_names)
    for folder, split in split_folders(unwrapped(root)).items():
        if split in listed:
            continue
        found = Listing([])
        _add_held_out(found, folder, split, False, classes)
        entries = [
            entry
            for entry in _without_masks(found).entries
            if os.path.abspath(entry.path) not in files
        ]
        if any(loose_form(entry.label) in classes for entry in entries):
            listing.entries += [Entry(e.path, e.label, split, blank) for e in entries]
            listing.skipped += found.skipped
        elif files.isdisjoint(map(os.path.abspath, files_below(folder))):
            listing.skip(folder, UNLABELLED_SPLIT)


def _without_masks(listing: Listing) -> Listing:
    paths = [entry.path for entry in listing.entries]
    masks = named_masks(paths) | flat_masks(paths)
    listing.leave_out(dict.fromkeys(sorted(masks), "the mask of the image beside it"))
    return listing


def _enter(folder: Path, listing: Listing) -> Path:
    """Descends to the dataset's folder, and records the image folders passed over as skipped."""
    inner = unwrapped(folder)
    parent = folder
    for name in inner.relative_to(folder).parts:
        reasons = aside_folders(parent)
        for child in image_folders(parent):
            if child.name != name:
                _skip_folder(listing, child, reasons.get(child, f"outside the dataset in {name}"))
        parent /= name
    return inner


def _skip_folder(listing: Listing, folder: Path, reason: str) -> None:
    """Skips a folder. Unlabelled images are listed one by one, so that the user can label them."""
    for path in files_below(folder) if reason == NO_LABEL else [folder]:
        listing.skip(path, reason)


def _skip_all_but_splits(listing: Listing, folder: Path, splits: Mapping[Path, str]) -> None:
    _skip_loose_files(folder, listing)
    for child in subfolders(folder):
        if child not in splits:
            listing.skip(child, "a folder that is not train, validation or test")


def _skip_loose_files(folder: Path, listing: Listing) -> None:
    for path in files_in(folder):
        listing.skip(path, "not in a class folder")


def _add_splits(
    listing: Listing, root: Path, splits: Mapping[Path, str], class_level: int | None
) -> None:
    _skip_all_but_splits(listing, root, splits)
    training = [_enter(folder, listing) for folder, split in splits.items() if split == "train"]
    if not training:
        raise UserError(f"{root} has no training images. Add a folder named train.")
    held_out = {folder: split for folder, split in splits.items() if split != "train"}
    _add_all(listing, training, held_out, class_level)


def _add_all(
    listing: Listing, training: list[Path], held_out: Mapping[Path, str], class_level: int | None
) -> None:
    by_name = not any(map(example_folders, training))
    for folder in training:
        if by_name:
            _add_named(listing, folder, "train", classes_in_names(images_in(folder)))
        else:
            _add_classes(listing, folder, "train", held_out)
    if not listing.entries:
        raise UserError(
            f"{training[0]} has no class folders with files in them, and neither the files' names "
            "nor a table gives their classes. Put each class's images in a folder of its own, or "
            "give --dataset the path of a manifest."
        )
    classes = set(map(loose_form, {entry.label for entry in listing.entries}))
    for folder, split in held_out.items():
        _add_held_out(listing, folder, split, by_name, classes)
    if by_name:
        example = listing.entries[0]
        listing.notes.append(
            f"The classes come from the files' names: {Path(example.path).name} is {example.label}."
        )
    else:
        choose_class_level(listing, class_level)


def _add_named(listing: Listing, folder: Path, split: str, labels: Mapping[Path, str]) -> None:
    for child, reason in aside_folders(folder).items():
        _skip_folder(listing, child, reason)
    for path in files_in(folder):
        if path in labels and not means_no_label(labels[path]):
            listing.entries.append(Entry(str(path), labels[path], split))
        else:
            listing.skip(path, "no class in its name")


def _add_classes(listing: Listing, folder: Path, split: str, but: Mapping[Path, str]) -> None:
    _skip_loose_files(folder, listing)
    aside = aside_folders(folder)
    for child in subfolders(folder):
        if child in aside:
            _skip_folder(listing, child, aside[child])
        elif child not in but:
            _add_class(listing, child, child.name, split)


def _add_class(listing: Listing, folder: Path, label: str, split: str) -> None:
    aside = {child: why for child, why in aside_folders(folder).items() if why != NO_LABEL}
    for child, reason in aside.items():
        listing.skip(child, reason)
    left_out = tuple(f"{child}{os.sep}" for child in aside)
    paths = [path for path in files_below(folder) if not path.startswith(left_out)]
    listing.entries += [Entry(path, label, split) for path in paths]


def _add_held_out(
    listing: Listing, folder: Path, split: str, by_name: bool, classes: set[str]
) -> None:
    def is_class(name: str) -> bool:
        return loose_form(name) in classes

    inner = folder
    while len(children := example_folders(inner)) == 1 and not is_class(children[0].name):
        inner = children[0]
    if example_folders(inner):
        _add_classes(listing, inner, split, {})
    elif by_name and (labels := known_classes_in_names(images_in(inner), is_class)):
        _add_named(listing, inner, split, labels)
    else:
        listing.skip(folder, UNLABELLED_SPLIT)


def _has_splits_in_classes(root: Path) -> bool:
    """Returns whether the layout is CLASS/SPLIT, and refuses several datasets side by side."""
    with_splits = folders_with_splits(root)
    classes = {child: split_classes(inner) for child, inner in with_splits.items()}
    for first, second in itertools.combinations(with_splits, 2):
        if len(classes[first] & classes[second]) > 1:
            raise UserError(
                f"{first} and {second} each hold a dataset with its own splits. "
                "Give --dataset one of them."
            )
    return len(with_splits) == len(example_folders(root)) > 1


def _add_splits_in_classes(listing: Listing, root: Path) -> None:
    _skip_loose_files(root, listing)
    for child, reason in aside_folders(root).items():
        _skip_folder(listing, child, reason)
    for child in example_folders(root):
        inner = _enter(child, listing)
        splits = split_folders(inner)
        _skip_all_but_splits(listing, inner, splits)
        for folder, split in splits.items():
            _add_class(listing, folder, child.name, split)
    listing.notes.append("The classes are the outer folders, and the splits are inside each.")


def _splits_in_class_names(root: Path) -> dict[Path, tuple[str, str]]:
    """Returns each folder's class and split, if all have names like train_cat and test_dog."""
    named = {}
    for child in example_folders(root):
        name, label = parse_split(child.name), without_split(child.name)
        if name is None or label in ("", child.name) or example_folders(child):
            return {}
        named[child] = (label, name.split)
    trained = {label for label, split in named.values() if split == "train"}
    held_out = {label for label, split in named.values() if split != "train"}
    return named if len(trained & held_out) > 1 else {}


def _splits_among_classes(root: Path) -> dict[Path, str]:
    """Finds split folders that are beside the class folders, such as test beside cat and dog."""
    children = example_folders(root)
    names = {child.name for child in children}
    found = {}
    for child in children:
        if (name := parse_split(child.name)) is None:
            continue
        others = {loose_form(other) for other in names - {child.name}}
        holds_classes = any(loose_form(inner.name) in others for inner in subfolders(child))
        is_plain = not name.rest and not _NEVER_CLASSES.isdisjoint(words(child.name))
        # If there is only one other folder, such as control, then test is a class.
        if holds_classes or (is_plain and len(others) > 1):
            found[child] = name.split
    return found
