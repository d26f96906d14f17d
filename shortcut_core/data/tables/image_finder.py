"""Finds the image that a table's cell refers to by a path, a URL, a file name or an id."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePath
from urllib.parse import unquote

from shortcut_core.base.errors import UserError
from shortcut_core.data.paths.masks import flat_masks
from shortcut_core.data.paths.non_examples import MASK_WORDS
from shortcut_core.data.paths.split_names import split_in_path, words
from shortcut_core.data.paths.walking import files_below, may_be_image

IMAGE_NAME = re.compile(
    r".+?\.(?:jpe?g|png|tiff?|bmp|webp|heic|dcm|gif|avif|p[pg]m)", re.IGNORECASE
)
_SAMPLE = 200
_ABSOLUTE_PATH_OR_URL = re.compile(r"[/\\]|[A-Za-z][\w+.-]*:[/\\]")  # An absolute path or a URL.
_LOCAL_FILES = "/data/local-files/?d="
_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?((?:[0-9a-f]{8}-)?([^/]+))$")

_Image = tuple[str, list[str]]  # A file's path, and its folders below the base.


def spread(cells: Sequence[str]) -> list[str]:
    """Returns an evenly spaced sample of a column's non-empty cells."""
    filled = [cell for cell in cells if cell]
    return filled[:: max(1, len(filled) // _SAMPLE)]


class ImageFinder:
    """Looks for images in and below the folder `base`."""

    def __init__(self, base: Path) -> None:
        self.base = base

    def as_written(self, cell: str) -> str:
        """Returns the cell as a path, with its accents in the Unicode form that the disk uses."""
        spellings = [cell, unicodedata.normalize("NFC", cell), unicodedata.normalize("NFD", cell)]
        paths = [os.path.normpath(os.path.join(self.base, s.replace("\\", "/"))) for s in spellings]
        return next(filter(os.path.isfile, paths), paths[0])

    def holds_paths(self, cells: Sequence[str]) -> bool:
        """Returns whether most cells are valid paths exactly as written.

        If so, a missing file is reported as missing, and is never replaced by a file of the same
        name in another folder.
        """
        sample = spread(cells)
        return 2 * sum(os.path.isfile(self.as_written(cell)) for cell in sample) > len(sample)

    def names_images(self, cells: Sequence[str]) -> bool:
        """Returns whether most cells refer to images."""
        sample = spread(cells)
        return 2 * sum(bool(self.matches(cell)) for cell in sample) > len(sample)

    def matches(self, cell: str) -> list[str]:
        """Returns the file at this path, or else all whose paths end in it, ignoring suffixes."""
        if os.path.isfile(path := self.as_written(cell)):
            return [path]
        if found := self._ending_in(cell):
            return found
        address = unquote(cell.partition(_LOCAL_FILES)[2] or cell.partition("?")[0])
        if upload := _UPLOAD.search(address):
            # Label Studio drops an upload's folders, and puts a hash before its name.
            return self._ending_in(upload[1]) or self._uploaded_as(upload[2])
        if not _ABSOLUTE_PATH_OR_URL.match(cell):
            return []
        beside = self.as_written(re.split(r"[/\\]", address)[-1])
        return self._ending_in(address) or ([beside] if os.path.isfile(beside) else [])

    def _uploaded_as(self, name: str) -> list[str]:
        return self._ending_in(name) or self._by_upload_name.get(_upload_name(name), [])

    def _ending_in(self, cell: str) -> list[str]:
        wanted = _parts(cell)
        if not wanted:
            return []
        *folders, name = wanted
        namesakes = self._by_name.get(name) or self._by_name.get(_loose(name), {})
        if len(folders) < 2:
            candidates = sorted(image for group in namesakes.values() for image in group)
        else:  # Thousands of folders may each have a view1.jpg, so look up the folders too.
            ends = (tuple(folders[-2:]), tuple(folders[-1:]))
            candidates = sorted(image for end in ends for image in namesakes.get(end, []))
        found = [path for path, own in candidates if _ends_with(own, folders)]
        # A path from another computer may have extra folders at its start.
        return found or [path for path, own in candidates if own and _ends_with(folders, own)]

    def find(self, cell: str, split: str | None) -> str:
        """Returns a cell's image. If there is none, returns a path that does not exist."""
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

    def find_all(self, cells: Sequence[str], split: str | None) -> list[str]:
        """Returns the image for each cell of a column."""
        if self.holds_paths(cells):
            return [self.as_written(cell) for cell in cells]
        return [self.find(cell, split) for cell in cells]

    def split_of(self, path: str) -> str | None:
        """Returns the split that is named by a file's folders under `base`, if any."""
        return split_in_path(self._folders(path)[:2])

    def _folders(self, path: str) -> tuple[str, ...]:
        absolute, base = PurePath(os.path.abspath(path)), os.path.abspath(self.base)
        return absolute.relative_to(base).parts[:-1] if absolute.is_relative_to(base) else ()

    def _is_mask(self, path: str) -> bool:
        in_masks = not MASK_WORDS.isdisjoint(words(" ".join(self._folders(path))))
        return in_masks or path in self._masks_beside_images

    @cached_property
    def _masks_beside_images(self) -> set[str]:
        return flat_masks(list(self._images))

    @cached_property
    def _images(self) -> dict[str, list[str]]:
        """Each image's folders and name, by its path."""
        paths = filter(may_be_image, files_below(self.base))
        images = {path: _parts(os.path.relpath(path, self.base)) for path in paths}
        # A mask must not replace its missing image. A folder named `mask` may be a class.
        aside = MASK_WORDS - {"mask"}
        unmasked = {path: parts for path, parts in images.items() if aside.isdisjoint(parts)}
        return {os.path.normpath(path): parts for path, parts in (unmasked or images).items()}

    @cached_property
    def _by_upload_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path, parts in self._images.items():
            index[_upload_name(parts[-1])].append(path)
        return dict(index)

    @cached_property
    def _by_name(self) -> dict[str, dict[tuple[str, ...], list[_Image]]]:
        """Indexes the images by name, stem and loose name, and then by their last two folders."""
        index: dict[str, dict[tuple[str, ...], list[_Image]]] = defaultdict(dict)
        for path, (*folders, name) in self._images.items():
            for key in {name, os.path.splitext(name)[0], _loose(name)}:
                index[key].setdefault(tuple(folders[-2:]), []).append((path, folders))
        return dict(index)


def _parts(path: str) -> list[str]:
    text = unicodedata.normalize("NFC", path).casefold()
    return [part for part in re.split(r"[/\\]", text) if part not in ("", ".", "..")]


def _upload_name(name: str) -> str:
    """Changes a name as Label Studio's upload does: cat (1).jpg becomes cat_1.jpg."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFC", name).casefold().replace(" ", "_"))


def _loose(name: str) -> str:
    """Normalises a name so that 007.jpg, 7.png and a spreadsheet's 7.0 all match."""
    stem = re.sub(r"\.(jpe?g|png|tiff?|bmp|webp|heic|dcm)$", "", name)
    number = re.fullmatch(r"0*([0-9]+)(\.0)?", stem)
    return f"/{number[1] if number else stem}"  # No file's own name has a slash.


def _ends_with(parts: Sequence[str], end: Sequence[str]) -> bool:
    return not end or parts[-len(end) :] == end
