"""Finds the image that a table's cell stands for: a path, a bare file name or an id."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePath

from shortcut_core.base.errors import UserError
from shortcut_core.data.paths.non_examples import MASK_WORDS
from shortcut_core.data.paths.split_names import split_in_path, words
from shortcut_core.data.paths.walking import files_below, may_be_image

_SAMPLE = 200


def spread(cells: Sequence[str]) -> list[str]:
    """A sample of the filled cells from all over a column."""
    filled = [cell for cell in cells if cell]
    return filled[:: max(1, len(filled) // _SAMPLE)]


class ImageFinder:
    """Looks for images in and below the folder `base`."""

    def __init__(self, base: Path) -> None:
        self.base = base

    def as_written(self, cell: str) -> str:
        """The cell taken as a path, with its accents encoded as the disk has them."""
        spellings = [cell, unicodedata.normalize("NFC", cell), unicodedata.normalize("NFD", cell)]
        paths = [os.path.normpath(os.path.join(self.base, s.replace("\\", "/"))) for s in spellings]
        return next(filter(os.path.isfile, paths), paths[0])

    def holds_paths(self, cells: Sequence[str]) -> bool:
        """Whether most cells are paths as they stand.

        A missing file is then missing: another of its name elsewhere must not stand in for it.
        """
        sample = spread(cells)
        return 2 * sum(os.path.isfile(self.as_written(cell)) for cell in sample) > len(sample)

    def matches(self, cell: str) -> list[str]:
        """The file at this path, or else all files whose paths end so, with or without a suffix."""
        if os.path.isfile(path := self.as_written(cell)):
            return [path]
        wanted = _parts(cell)
        if not wanted:
            return []
        candidates = self._by_name.get(wanted[-1]) or self._by_name.get(_loose(wanted[-1]), [])
        folders = wanted[:-1]
        found = [path for path, own in candidates if _ends_with(own, folders)]
        # A path from another computer ends in the folders that are here.
        return found or [path for path, own in candidates if own and _ends_with(folders, own)]

    def find(self, cell: str, split: str | None) -> str:
        """The one image for a cell. Where there is none, a path that does not exist."""
        found = self.matches(cell)
        if len(found) > 1:
            found = [path for path in found if self.split_of(path) == (split or "train")] or found
            found = [path for path in found if not self._is_mask(path)] or found
        if others := [path for path in found[1:] if not filecmp.cmp(found[0], path, shallow=False)]:
            raise UserError(
                f"{cell!r} could be {found[0]} or {others[0]}. "
                "Give --data_dir the folder that holds the right images."
            )
        return found[0] if found else self.as_written(cell)

    def split_of(self, path: str) -> str | None:
        """The split that a file's folders below `base` name."""
        return split_in_path(self._folders(path)[:2])

    def _folders(self, path: str) -> tuple[str, ...]:
        absolute, base = PurePath(os.path.abspath(path)), os.path.abspath(self.base)
        return absolute.relative_to(base).parts[:-1] if absolute.is_relative_to(base) else ()

    def _is_mask(self, path: str) -> bool:
        return not MASK_WORDS.isdisjoint(words(" ".join(self._folders(path))))

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, list[str]]]]:
        """Each image's path and folders, under its name, its stem and its loose name."""
        index = defaultdict(list)
        paths = filter(may_be_image, files_below(self.base))
        images = {path: _parts(os.path.relpath(path, self.base)) for path in paths}
        # A mask must not stand in for its missing image. `mask` alone may be a class.
        aside = MASK_WORDS - {"mask"}
        unmasked = {path: parts for path, parts in images.items() if aside.isdisjoint(parts)}
        for path, (*folders, name) in (unmasked or images).items():
            for key in {name, os.path.splitext(name)[0], _loose(name)}:
                index[key].append((os.path.normpath(path), folders))
        return dict(index)


def _parts(path: str) -> list[str]:
    text = unicodedata.normalize("NFC", path).casefold()
    return [part for part in re.split(r"[/\\]", text) if part not in ("", ".", "..")]


def _loose(name: str) -> str:
    """What outlasts a spreadsheet, or a conversion of the images: 007.jpg, 7.png and 7.0 match."""
    stem = re.sub(r"\.(jpe?g|png|tiff?|bmp|webp|heic|dcm)$", "", name)
    number = re.fullmatch(r"0*([0-9]+)(\.0)?", stem)
    return f"/{number[1] if number else stem}"  # No file's own name has a slash.


def _ends_with(parts: Sequence[str], end: Sequence[str]) -> bool:
    return not end or parts[-len(end) :] == end
