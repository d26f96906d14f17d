"""Reads each image's subject, such as a patient or a camera, from a column or a DICOM header."""

import re
from collections.abc import Mapping

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Split, Straddle
from shortcut_core.data.images.decoding import patient_numbers
from shortcut_core.data.spelling import column_key, plain_form

_SUBJECTS = "patient|subject|person|participant|lesion|study|case|video|clip"
_SUBJECT_COLUMN = re.compile(rf"({_SUBJECTS})_?(id|uid|number|num|no|nr|code|name)?")
_PRIVATE = r"patient|birth|accession|^(mrn|dob|(first_?|last_?|full_?|sur)?name)$"
_NO_VALUE = ("", "-", "?", "nan", "na", "n/a", "none", "null", "unknown", "anonymous")
_NOT_DICOM = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".heic", ".avif")
DICOM_COLUMN = "patient"
_PLACEHOLDER_SUBJECTS = 5  # An image that this many subjects share is a blank or a placeholder.


def is_private_column(name: str) -> bool:
    """Returns whether a column may identify a person. An audit never quotes such values."""
    key = column_key(name)
    return bool(_SUBJECT_COLUMN.fullmatch(key) or re.search(_PRIVATE, key))


def named_columns(splits: Mapping[str, Split], split_by: str | None) -> dict[str, np.ndarray]:
    """Returns the column of --split_by, or else every column with a name like `patient_id`.

    Each column has one value for each image, in the order of the splits, and "" for no value.
    """
    if split_by:
        name = _attribute_named(split_by, splits["train"])
        return {name: column_values(splits, name)}
    names = [name for name in _attributes(splits) if _SUBJECT_COLUMN.fullmatch(column_key(name))]
    columns = {name: column_values(splits, name) for name in names}
    columns.setdefault(DICOM_COLUMN, dicom_patients(splits))
    return _finest_first(columns)


def other_columns(splits: Mapping[str, Split]) -> dict[str, np.ndarray]:
    """Returns the columns whose names do not suggest subjects, in the form of `named_columns`."""
    names = [n for n in _attributes(splits) if not _SUBJECT_COLUMN.fullmatch(column_key(n))]
    return _finest_first({name: column_values(splits, name) for name in names})


def _attributes(splits: Mapping[str, Split]) -> list[str]:
    return list(dict.fromkeys(name for split in splits.values() for name in split.attributes))


def _finest_first(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Sorts the columns by their number of values, most first, and drops constant columns."""
    counts = {name: value_count(values) for name, values in columns.items()}
    order = sorted(columns, key=lambda name: -counts[name])
    return {name: columns[name] for name in order if counts[name] > 1}


def same_subject(values: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Returns pairs [M, 2] that link each subject's images. Placeholder images are not linked."""
    known = np.flatnonzero(values != "")
    subject = np.unique(values, return_inverse=True)[1]
    held = np.unique(np.column_stack([copies[known], subject[known]]), axis=0)[:, 0]
    known = known[np.bincount(held, minlength=len(copies))[copies[known]] < _PLACEHOLDER_SUBJECTS]
    _, first, inverse = np.unique(subject[known], return_index=True, return_inverse=True)
    return np.column_stack([known, known[first[inverse]]])


def value_count(values: np.ndarray) -> int:
    """Returns the number of distinct values, not counting empty ones."""
    return len(np.unique(values[values != ""]))


def straddle(column: str, values: np.ndarray, origins: np.ndarray) -> Straddle | None:
    """Counts the column's values that occur in more than one split. Returns None if none do."""
    in_splits = [np.unique(values[origins == origin]) for origin in np.unique(origins)]
    distinct, counts = np.unique(np.concatenate(in_splits), return_counts=True)
    shared = distinct[(counts > 1) & (distinct != "")]
    return (
        Straddle(column, len(shared), int(np.isin(values, shared).sum())) if len(shared) else None
    )


def _attribute_named(name: str, train: Split) -> str:
    attributes = list(train.attributes)
    if found := [key for key in attributes if column_key(key) == column_key(name)]:
        return found[0]
    cure = f"Choose from {', '.join(attributes)}." if attributes else "Give a manifest that has it."
    raise UserError(f"--split_by={name} is not a column of the data. {cure}")


def column_values(splits: Mapping[str, Split], attribute: str) -> np.ndarray:
    """Returns a column's values in all the splits as lower-case text, with "" for no value."""
    parts = [s.attributes.get(attribute, np.full(len(s), "")).astype(str) for s in splits.values()]
    distinct, positions = np.unique(np.concatenate(parts), return_inverse=True)
    spelled = (plain_form(value).strip().casefold() for value in distinct)
    return np.array(["" if value in _NO_VALUE else value for value in spelled])[positions]


def dicom_patients(splits: Mapping[str, Split]) -> np.ndarray:
    """Returns a number for each image's patient, as text, or "" for a file that is not DICOM."""
    paths = [
        path for s in splits.values() for path in ([""] * len(s) if s.names is None else s.names)
    ]
    unknown = [path for path in paths if path and not path.lower().endswith(_NOT_DICOM)]
    numbers = dict(zip(unknown, patient_numbers(unknown), strict=True)) if unknown else {}
    return np.array([numbers.get(path, "") for path in paths])
