"""Carves the splits that the data lacks, takes samples, and finds images that occur in two."""

import dataclasses
from collections import defaultdict

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.config.data import DataConfig
from shortcut_core.data.dataset import SPLITS, Dataset, Split
from shortcut_core.data.splits import subjects


def held_out(
    strata: np.ndarray, digests: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Marks `fraction` of each stratum. Copies of an image all fall on the same side."""
    _, first, original = np.unique(digests, return_index=True, return_inverse=True)
    chosen = np.zeros(len(first), bool)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata[first] == stratum)
        count = min(max(1, round(fraction * len(members))), len(members) - 1)
        chosen[rng.permutation(members)[:count]] = True
    return chosen[original]


def sample(split: Split, count: int | None, *key: int | str) -> Split:
    """A seeded sample that takes from the classes in proportion. A count of None takes all."""
    return split.take(sample_positions(split.labels, count, *key)) if count else split


def sample_positions(labels: np.ndarray, count: int | None, *key: int | str) -> np.ndarray:
    """The sorted positions of the images that `sample` takes."""
    rng = generator("sample", *key)
    turn = np.empty(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        turn[members] = rng.permutation(len(members)) / len(members)
    return np.sort(np.argsort(turn, kind="stable")[: count or None])


def complete(dataset: Dataset, settings: DataConfig) -> Dataset:
    """Gives a dataset all three splits, and lists the images that the given splits share."""
    splits = {name: split for name, split in dataset.splits.items() if len(split)}
    if "train" not in splits:
        raise UserError(f"{dataset.name} has no training images. Mark some as split 'train'.")
    duplicates = _shared_images(splits)
    notes = list(dataset.notes)
    together = subjects.find_attribute(settings.split_by, splits) if settings.split_by else None
    owners = [together] if together else subjects.owner_attributes(Split.joined([*splits.values()]))
    straddling = [found for key in owners if (found := subjects.straddle(key, splits))]
    notes += [found.sentence for found in straddling]
    fractions = {"test": settings.test_fraction, "validation": settings.validation_fraction}
    carved = [name for name in fractions if name not in splits]
    for name in carved:
        train, rng = splits["train"], generator(settings.split_seed, name)
        if together:
            held = subjects.held_out_together(train, together, fractions[name], rng)
        else:
            held = held_out(train.labels, train.digests, fractions[name], rng)
        if not held.any():
            what = f"values of {together}" if together else "distinct images"
            raise UserError(
                f"{dataset.name} has too few {what} to hold out a {name} split. "
                "Give at least three of a class."
            )
        splits[name] = train.take(np.flatnonzero(held))
        splits["train"] = train.take(np.flatnonzero(~held))
    if carved and owners and not together:
        notes.append(
            f"Images with the same {owners[0]} may have fallen in different splits. "
            f"--split_by={owners[0]} keeps them together."
        )
    if duplicates:
        notes.append(
            f"{len(duplicates)} images occur in two splits, which flatters the scores. "
            f"The first: {' = '.join(duplicates[0])}."
        )
    untrained = sorted(set(range(len(dataset.classes))) - set(splits["train"].labels.tolist()))
    if untrained:
        names = ", ".join(dataset.classes[label] for label in untrained[:10])
        notes.append(f"{len(untrained)} classes have no training image: {names}.")
    ordered = {name: splits[name] for name in SPLITS}
    return dataclasses.replace(
        dataset,
        splits=ordered,
        duplicates=duplicates,
        notes=tuple(dict.fromkeys(notes)),
        carved=tuple(name for name in SPLITS if name in (*carved, *dataset.carved)),
        straddling=tuple(straddling),
    )


def limited(dataset: Dataset, settings: DataConfig) -> Dataset:
    """Applies --max_train_images and --max_test_images."""
    limits = {"train": settings.max_train_images}
    splits = {
        name: sample(split, limits.get(name, settings.max_test_images), settings.split_seed, name)
        for name, split in dataset.splits.items()
    }
    return dataclasses.replace(dataset, splits=splits)


def _shared_images(splits: dict[str, Split]) -> list[list[str]]:
    distinct = np.concatenate([np.unique(split.digests) for split in splits.values()])
    digests, counts = np.unique(distinct, return_counts=True)
    places = defaultdict(list)
    for name, split in splits.items():
        for index in np.flatnonzero(np.isin(split.digests, digests[counts > 1])):
            source = f"image {index}" if split.names is None else split.names[index]
            places[split.digests[index]].append(f"{source} ({name})")
    return list(places.values())
