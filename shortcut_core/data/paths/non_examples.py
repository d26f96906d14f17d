"""Recognises folders in a dataset that hold no examples: masks, copies and run folders."""

from pathlib import Path

from shortcut_core.data.paths.split_names import parse_split, words
from shortcut_core.data.paths.walking import image_folders, subfolders
from shortcut_core.data.spelling import NO_LABEL, means_no_label

MASK_WORDS = {
    *("mask", "masks", "segmentation", "segmentations", "trimaps", "annotation", "annotations"),
    *("labels", "groundtruth", "gt"),
}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages"}
_WITH_LABEL_WORDS = {"label", "withlabel", "haslabel"}


def aside_folders(folder: Path) -> dict[Path, str]:
    """Returns the subfolders that are neither a class nor a split, each with the reason."""
    children = image_folders(folder)
    names = {child.name for child in children}
    # Without a folder of images beside it, `mask` is a class, as `no_mask` is.
    has_images = any(_is_named(name, _IMAGE_WORDS) for name in names)
    # Beside `with_label`, `no_label` is a class too, such as bottles with no label.
    shows_labels = any(_is_named(name, _WITH_LABEL_WORDS) for name in names)
    found = {}
    for child in children:
        inner = subfolders(child)
        inner_names = {path.name for path in inner}
        if is_run(child) or (inner and all(map(is_run, inner))):
            found[child] = "the output of a run"
        elif means_no_label(child.name) and not shows_labels:
            found[child] = NO_LABEL
        elif has_images and _is_named(child.name, MASK_WORDS):
            found[child] = "masks or annotations"
        elif len(inner) > 1 and inner_names <= names - {child.name} and not parse_split(child.name):
            found[child] = "it repeats the folders beside it"
    return found


def example_folders(folder: Path) -> list[Path]:
    """Returns the subfolders that hold images, except those that `aside_folders` returns."""
    aside = aside_folders(folder)
    return [child for child in image_folders(folder) if child not in aside]


def _is_named(name: str, vocabulary: set[str]) -> bool:
    return "".join(words(name)) in vocabulary


def is_run(folder: Path) -> bool:
    """Whether a folder is the output of one of our commands."""
    made = (folder / name for name in ("stages", "results.json"))
    return (folder / "config.json").is_file() and any(path.exists() for path in made)
