"""Keeps the images of one patient, camera or the like in one split, and finds any that are not."""

import re
from collections.abc import Mapping

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Split, Straddle
from shortcut_core.data.spelling import column_key, plain_form

_OWNERS = ("patient", "subject", "person", "participant", "lesion", "study", "case", "video")
_OWNER_COLUMNS = {owner + end for owner in _OWNERS for end in ("", "id", "_id", "_number", "_no")}
_PRIVATE = r"patient|birth|accession|^(mrn|dob|(first_?|last_?|full_?|sur)?name)$"
_NO_VALUE = ("", "nan", "na", "n/a", "none", "null")


def find_attribute(name: str, splits: Mapping[str, Split]) -> str:
    """The attribute that --split_by names."""
    attributes = list(splits["train"].attributes)
    if found := [key for key in attributes if column_key(key) == column_key(name)]:
        return found[0]
    cure = f"Choose from {', '.join(attributes)}." if attributes else "Give a manifest that has it."
    raise UserError(f"--split_by={name} is not a column of the data. {cure}")


def is_private_column(name: str) -> bool:
    """Whether a column may identify a person. An audit quotes none of its values."""
    key = column_key(name)
    return key in _OWNER_COLUMNS or re.search(_PRIVATE, key) is not None


def owner_attributes(split: Split) -> list[str]:
    """Attributes named like patient_id, in which some value has several images."""
    named = [key for key in split.attributes if column_key(key) in _OWNER_COLUMNS]
    known = {key: values[values != ""] for key in named for values in [_values(split, key)]}
    return [key for key, values in known.items() if len(np.unique(values)) < len(values)]


def held_out_together(
    split: Split, attribute: str, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Marks about `fraction` of each class, and never parts a value's images, or an image's copies.

    Blocks are taken in random order while they bring the classes nearer to their shares.
    """
    block_of = blocks(split, attribute)
    _, labels = np.unique(split.labels, return_inverse=True)
    counts = coo_array((np.ones(len(split)), (block_of, labels))).tocsr()
    totals = np.bincount(labels)
    held = np.zeros(len(totals))
    chosen = np.zeros(counts.shape[0], bool)

    def gain(block: int) -> tuple[float, np.ndarray, np.ndarray]:
        row = slice(counts.indptr[block], counts.indptr[block + 1])
        classes, sizes = counts.indices[row], counts.data[row]
        before, after = held[classes] / totals[classes], (held[classes] + sizes) / totals[classes]
        nearer = float(np.sum((before - fraction) ** 2 - (after - fraction) ** 2))
        # Every class keeps a training image.
        return (nearer if after.max() < 1 else -np.inf), classes, sizes

    order = rng.permutation(len(chosen))
    for block in order:
        nearer, classes, sizes = gain(block)
        if nearer > 0:
            chosen[block] = True
            held[classes] += sizes
    if not chosen.any():  # Every block is far larger than the share, as with a few cameras.
        best = max(order, key=lambda block: gain(block)[0])
        chosen[best] = np.isfinite(gain(best)[0])
    return chosen[block_of]


def straddle(attribute: str, splits: Mapping[str, Split]) -> Straddle | None:
    """How many of an attribute's values occur in more than one of `splits`, if any do."""
    columns = [_values(s, attribute) for s in splits.values() if attribute in s.attributes]
    values, counts = np.unique(np.concatenate(list(map(np.unique, columns))), return_counts=True)
    shared = values[(counts > 1) & (values != "")]
    if not len(shared):
        return None
    return Straddle(attribute, len(shared), sum(int(np.isin(c, shared).sum()) for c in columns))


def _values(split: Split, attribute: str) -> np.ndarray:
    """The values as text, whatever their letter case. Empty where there is none."""
    distinct, positions = np.unique(split.attributes[attribute].astype(str), return_inverse=True)
    spelled = (plain_form(value).casefold() for value in distinct)
    return np.array(["" if value in _NO_VALUE else value for value in spelled])[positions]


def blocks(split: Split, attribute: str) -> np.ndarray:
    """Numbers the sets of images that equal values or equal pixels tie together."""
    values = _values(split, attribute)
    _, picture = np.unique(split.digests, return_inverse=True)
    _, owner = np.unique(values, return_inverse=True)
    known, pictures = values != "", picture.max() + 1
    size = pictures + owner.max() + 1
    ties = coo_array(
        (np.ones(known.sum()), (picture[known], pictures + owner[known])), (size, size)
    )
    _, component = connected_components(ties, directed=False)
    return np.unique(component[picture], return_inverse=True)[1]
