"""Finds each image's source: the copies, video frames or images of one subject that it is among."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.cache import cache_folder
from shortcut_core.data.dataset import Split, Straddle
from shortcut_core.data.spelling import column_key
from shortcut_core.data.splits import copies as copy_search
from shortcut_core.data.splits import evidence, subjects
from shortcut_core.data.splits.links import linked
from shortcut_core.data.splits.stems import Stems

NONE, COPIES = "none", "copies"
"""The values of --split_by that name no column."""

_STEM_COLUMN = "file name stem"
_MIN_IMAGES_TO_CACHE = 100  # A search of fewer images takes a second or two.
_FEWEST_SUBJECTS = 4  # A column with fewer values could just as well be a category.
_LARGEST_SHARE = 0.5  # A merge is rejected if it would put more than this share in one source.


@dataclass(frozen=True)
class Traced:
    """Splits whose `copies` and `sources` have been found.

    Attributes:
      splits: The splits that were given.
      tied_by: What the images of a source share, besides identical pixels. Each is a phrase for
        messages, such as "a value of patient_id".
      straddling: The columns that have a value in two of the splits.
      subjects: The columns that identify subjects, for `Dataset.subjects`.
    """

    splits: dict[str, Split]
    tied_by: tuple[str, ...] = ()
    straddling: tuple[Straddle, ...] = ()
    subjects: tuple[str, ...] = ()


def is_split_by(word: str, settings: DataConfig, train: Split) -> bool:
    """Returns whether --split_by is `word`, NONE or COPIES, and no column has that name."""
    return column_key(settings.split_by or "") == word and word not in train.attributes


def trace(splits: Mapping[str, Split], settings: DataConfig) -> Traced:
    """Finds the copies and the sources in all of the splits together."""
    pool = Split.joined(list(splits.values()))
    origins = np.repeat(np.arange(len(splits)), [len(split) for split in splits.values()])
    copies, stems = _cached_copies(pool, settings), Stems(pool, origins)
    copies = linked(copies, stems.exported())
    if is_split_by(NONE, settings, splits["train"]):
        return Traced(_with_ties(splits, copies, pool.digests))
    tied_by = ["a picture"] if _count(copies) < _count(pool.digests) else []
    if is_split_by(COPIES, settings, splits["train"]):
        return Traced(_with_ties(splits, copies, copies), tuple(tied_by))

    sources, straddling = copies, []
    columns = subjects.named_columns(splits, settings.split_by)
    names = [] if settings.split_by else [n for n in columns if _never_repeats(columns[n])]
    columns = {name: values for name, values in columns.items() if name not in names}
    for rank, (name, values) in enumerate(columns.items()):
        wider = linked(sources, subjects.same_subject(values, copies))
        # For example, if study numbers restart for each patient.
        if rank and _merges_too_much(wider, sources):
            continue
        straddle = subjects.straddle(name, values, origins)
        if not settings.split_by and (straddle or "test" not in splits):
            _check_enough_subjects(name, values)
        sources = wider
        names.append(name)
        tied_by.append(f"a value of {name}")
        straddling.append(straddle)

    for name, values in ({} if settings.split_by else subjects.other_columns(splits)).items():
        if not evidence.names_subjects(values, pool, origins, sources):
            continue
        wider = linked(sources, subjects.same_subject(values, copies))
        if not _merges_too_much(wider, sources):
            sources = wider
            names.append(name)
            tied_by.append(f"a value of {name}")
            straddling.append(subjects.straddle(name, values, origins))

    before, sources = sources, _with_stems(sources, stems)
    if _count(sources) < _count(before):
        names.append(_STEM_COLUMN)
        tied_by.append(f"a {_STEM_COLUMN}")
        gained = np.isin(sources, sources[_sizes(sources) > _sizes(before)])
        values = np.where(gained, sources.astype(str), "")
        straddling.append(subjects.straddle(_STEM_COLUMN, values, origins))
    found = tuple(filter(None, straddling))
    return Traced(_with_ties(splits, copies, sources), tuple(tied_by), found, tuple(names))


def shares_a_source(new: Split, held_out: Split, columns: Sequence[str]) -> np.ndarray:
    """Returns a mask of the new images that are copies of held-out ones or share their subjects.

    `columns` is `Dataset.subjects`. The new images' columns may be spelled in another case.
    """
    own = {column_key(name): values for name, values in new.attributes.items()}
    matched = {name: own[column_key(name)] for name in columns if column_key(name) in own}
    splits = {"new": dataclasses.replace(new, attributes=matched), "held out": held_out}
    pool = Split.joined(list(splits.values()))
    stems = Stems(pool, np.repeat([0, 1], [len(new), len(held_out)]))
    sources = copies = linked(copy_search.find_copies(pool.images, pool.digests), stems.exported())
    for name in columns:
        if name == _STEM_COLUMN:
            sources = _with_stems(sources, stems)
        elif name in held_out.attributes or name != subjects.DICOM_COLUMN:
            values = subjects.column_values(splits, name)
            sources = linked(sources, subjects.same_subject(values, copies))
        else:
            sources = linked(
                sources, subjects.same_subject(subjects.dicom_patients(splits), copies)
            )
    return np.isin(sources[: len(new)], sources[len(new) :])


def _with_stems(sources: np.ndarray, stems: Stems) -> np.ndarray:
    for pairs in stems.shared():
        if not _merges_too_much(wider := linked(sources, pairs), sources):
            sources = wider
    return sources


def _never_repeats(values: np.ndarray) -> bool:
    """Returns whether all values are distinct. New images may still repeat one of them."""
    return bool(subjects.value_count(values) == np.sum(values != ""))


def _cached_copies(pool: Split, settings: DataConfig) -> np.ndarray:
    if len(pool) < _MIN_IMAGES_TO_CACHE:
        return copy_search.find_copies(pool.images, pool.digests)
    content = hashlib.sha256(pool.digests.tobytes()).hexdigest()
    key = files.digest(copy_search.VERSION, pool.images.shape, content)
    path = cache_folder(settings) / "copies" / f"{key}.npy"
    if files.is_intact(path):
        return np.load(path, allow_pickle=False)
    copies = copy_search.find_copies(pool.images, pool.digests)
    with files.atomic_write(path) as scratch:
        np.save(scratch, copies)
        files.seal(path, scratch)
    return copies


def _check_enough_subjects(name: str, values: np.ndarray) -> None:
    if (count := subjects.value_count(values)) < _FEWEST_SUBJECTS:
        raise UserError(
            f"{name} has only {count} values, so it is unclear whether they are subjects or "
            f"categories. Give --split_by={name} to keep each value in one split. To let the "
            f"values mix across splits, name another column, or give --split_by={COPIES}."
        )


def _count(sets: np.ndarray) -> int:
    return len(np.unique(sets))


def _sizes(sets: np.ndarray) -> np.ndarray:
    """Returns the size of the set that each image is in."""
    return np.bincount(sets)[sets]


def _merges_too_much(wider: np.ndarray, sets: np.ndarray) -> bool:
    return bool(_sizes(wider).max() > max(_LARGEST_SHARE * len(sets), _sizes(sets).max()))


def _with_ties(
    splits: Mapping[str, Split], copies: np.ndarray, sources: np.ndarray
) -> dict[str, Split]:
    digests = np.concatenate([split.digests for split in splits.values()])
    ties = np.column_stack([_least_digest(sets, digests) for sets in (copies, sources)])
    parts = np.split(ties, np.cumsum([len(split) for split in splits.values()])[:-1])
    return {
        name: dataclasses.replace(split, ties=part)
        for (name, split), part in zip(splits.items(), parts, strict=True)
    }


def _least_digest(sets: np.ndarray, digests: np.ndarray) -> np.ndarray:
    order = np.argsort(digests)
    distinct, first = np.unique(sets[order], return_index=True)
    return digests[order[first]][np.searchsorted(distinct, sets)]
