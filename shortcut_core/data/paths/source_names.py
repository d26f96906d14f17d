"""Recognises names that say where images come from, and not what they show."""

import re

from shortcut_core.data.paths.split_names import words

_CONTAINERS = {"image", "images", "imgs", "part", "batch", "masks", "data", "input"}
# Images of one subject are alike, so they must stay in one split.
_SUBJECTS = ("patient", "subject", "person", "participant", "lesion", "study", "case", "video")
_PLACES = ("site", "hospital", "clinic", "center", "centre", "scanner", "camera", "session")
_NUMBERED = re.compile(rf"({'|'.join(_SUBJECTS + _PLACES)})([\W_]*\d.*|[\W_]+[a-z]|[a-h])")
_MAY_BE_CLASSES = ("subject", "person", "participant", "camera")
_COLUMN_ENDS = ("", "id", "_id", "_number", "_no", "_name")


def is_container(name: str) -> bool:
    """Whether a folder's name, such as images_part_1, only says that it holds images."""
    return not _CONTAINERS.isdisjoint(words(name))


def is_source(name: str) -> bool:
    """Returns whether a folder is named after a place or a subject, like site_a or patient12."""
    return _NUMBERED.fullmatch(name.casefold()) is not None


def source_kind(name: str) -> str | None:
    """Returns `site` for site_a. Returns None for other names, and if people may be the classes."""
    match = _NUMBERED.fullmatch(name.casefold())
    return match[1] if match and match[1] not in _MAY_BE_CLASSES else None


def is_subject_column(key: str) -> bool:
    """Whether a column is named like patient_id."""
    return any(key == word + end for word in _SUBJECTS for end in _COLUMN_ENDS)


def is_source_column(key: str) -> bool:
    """Whether a column is named like patient_id or hospital. `lesion` alone may hold classes."""
    is_place = any(key == word + end for word in _PLACES for end in _COLUMN_ENDS)
    return (is_place or is_subject_column(key)) and key not in (*_MAY_BE_CLASSES, "lesion")
