"""Chooses which level of nested folders holds the classes, as in leeds/cat and york/cat."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from shortcut_core.data.listing import Entry, Listing
from shortcut_core.data.paths.source_names import is_source, source_kind
from shortcut_core.data.paths.walking import may_be_image
from shortcut_core.data.spelling import NO_LABEL, loose_form, means_no_label

_NAMES_SHOWN = 3


def choose_class_level(listing: Listing, level: int | None) -> None:
    """Relabels the entries by an inner folder if that is the class, or sets `listing.doubt`."""
    training = (e for e in listing.entries if e.split == "train" and may_be_image(e.path))
    nests = {_folders(entry) for entry in training}
    if level == 1 or not nests:
        return
    if level and any(len(nest) >= level for nest in nests):
        _take_level(listing, level, "folder")
    elif kind := _kind_of_sources(nests):
        _take_level(listing, 2, kind)
    elif deeper := [n for n in range(2, max(map(len, nests)) + 1) if _repeats(nests, n)]:
        choices = (f"--class_level={n} for {_shown(_names(nests, n))}" for n in (1, *deeper))
        listing.doubt = (
            "The classes could be the outer folders, or the folders that repeat inside them. "
            f"Give {', or '.join(choices)}."
        )


def _folders(entry: Entry) -> tuple[str, ...]:
    """Returns an entry's folders, from the one that it is labelled by downwards."""
    folders = Path(entry.path).parts[:-1]
    return folders[len(folders) - 1 - folders[::-1].index(entry.label) :]


def _names(nests: Iterable[tuple[str, ...]], level: int) -> set[str]:
    return {nest[level - 1] for nest in nests if len(nest) >= level}


def _shown(names: set[str]) -> str:
    more = " and so on" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + more


def _repeats(nests: set[tuple[str, ...]], level: int) -> bool:
    """Returns whether most folders at this level have a name that also occurs in another parent."""
    inner = {(nest[0], loose_form(nest[level - 1])) for nest in nests if len(nest) >= level}
    counts = Counter(name for _, name in inner)
    return len(counts) > 1 and 2 * sum(n for n in counts.values() if n > 1) > len(inner)


def _kind_of_sources(nests: set[tuple[str, ...]]) -> str | None:
    """Returns a word such as `patient` if the folders are like patient7/benign, patient8/benign."""
    kinds = set(map(source_kind, _names(nests, 1)))
    if len(kinds) > 1 or min(map(len, nests)) < 2:
        return None
    classes = _names(nests, 2)
    are_shared = 1 < len(classes) < len({nest[:2] for nest in nests})
    return kinds.pop() if are_shared and not any(map(is_source, classes)) else None


def _take_level(listing: Listing, level: int, attribute: str) -> None:
    """Labels entries by the folders at `level`, and makes the folders above an attribute."""
    before, listing.entries = listing.entries, []
    for entry in before:
        nest = _folders(entry)
        if len(nest) < level and entry.split == "train":
            listing.skip(entry.path, "not in a class folder")
            continue
        *above, label = nest[:level]
        if means_no_label(label):
            listing.skip(entry.path, NO_LABEL)
        else:
            listing.entries.append(Entry(entry.path, label, entry.split, ("/".join(above),)))
    listing.attribute_names = [attribute]
    listing.notes.append(
        f"The classes are the inner folders, and the outer ones are the attribute {attribute}."
    )
