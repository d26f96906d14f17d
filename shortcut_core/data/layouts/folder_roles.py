"""Works out which folders only wrap a dataset, which are splits, and which are classes."""

from collections.abc import Sequence
from pathlib import Path

from shortcut_core.data.paths.non_examples import example_folders
from shortcut_core.data.paths.split_names import parse_split
from shortcut_core.data.paths.walking import files_in, first_fork, images_in, subfolders

WRAPPERS = ("data", "dataset", "images")


def unwrapped(folder: Path) -> Path:
    """Descends through folders that only wrap the dataset, as in many unpacked archives."""
    while (inner := _wrapped(folder)) is not None:
        folder = inner
    return folder


def split_folders(folder: Path) -> dict[Path, str]:
    """Returns the subfolders that are splits, or none if they are classes: bus, car and train."""
    children = subfolders(folder)
    names = {child: name for child in children if (name := parse_split(child.name))}
    for train, train_name in sorted(names.items(), key=lambda item: len(item[1].rest)):
        if train_name.split != "train":
            continue
        family = {
            child: name.split for child, name in names.items() if name.rest in (train_name.rest, ())
        }
        others = [child for child in example_folders(folder) if child not in family]
        held_out = any(split != "train" for split in family.values())
        has_classes = len(example_folders(unwrapped(train))) > 1
        if held_out and (has_classes or len(others) < len(family)):
            return family
        if has_classes and not train_name.rest and not _are_fellow_classes(train, others):
            return family
    if len(names) == len(children) > 1 and len({name.rest for name in names.values()}) == 1:
        return {child: name.split for child, name in names.items()}
    return {}


def class_folders(root: Path) -> list[Path]:
    """Returns the folders that `list_folders` would use as the training classes."""
    root = unwrapped(root)
    parents = [unwrapped(f) for f, split in split_folders(root).items() if split == "train"]
    return [folder for parent in parents or [root] for folder in example_folders(parent)]


def folders_with_splits(folder: Path) -> dict[Path, Path]:
    """Maps each subfolder that contains split folders to the direct parent of those splits."""
    forks = {child: first_fork(child) for child in example_folders(folder)}
    return {child: fork for child, fork in forks.items() if split_folders(fork)}


def split_classes(folder: Path) -> set[str]:
    """Returns the names of the classes in `folder`'s training split, if it has one."""
    training = [child for child, split in split_folders(folder).items() if split == "train"]
    return {inner.name for child in training for inner in example_folders(unwrapped(child))}


def _wrapped(folder: Path) -> Path | None:
    """Returns the only subfolder, or the only one that is a dataset among docs and the like."""
    children = example_folders(folder)
    if len(children) == 1:
        [child] = children
        is_side_folder = len(images_in(folder)) > len(files_in(child))
        return None if is_side_folder and not example_folders(child) else child
    if any(parse_split(child.name) for child in children):
        return None
    with_splits = folders_with_splits(folder)
    if len(with_splits) == 1:
        [(child, inner)] = with_splits.items()
        if len(split_classes(inner)) > 1:
            return child
    nested = [child for child in children if len(subfolders(child)) > 1]
    return nested[0] if len(nested) == 1 and nested[0].name.casefold() in WRAPPERS else None


def _are_fellow_classes(train: Path, others: Sequence[Path]) -> bool:
    """Returns whether `train` is a class, as in train/steam beside bus/school and car/taxi."""
    kinds = {child.name for child in subfolders(train)}
    inner = [{child.name for child in example_folders(other)} for other in others]
    return len(others) > 1 and all(names and kinds.isdisjoint(names) for names in inner)
