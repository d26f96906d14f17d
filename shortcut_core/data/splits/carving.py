"""Makes the splits that the data lacks, removes leaks from its own splits, and takes samples."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy.sparse import coo_array

from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.config.data import DataConfig
from shortcut_core.data.balancing import turns
from shortcut_core.data.dataset import SPLITS, Dataset, Split
from shortcut_core.data.splits import sources
from shortcut_core.data.splits.sources import Traced

_CLASSES_NAMED = 10


def held_out(
    strata: np.ndarray, digests: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Returns a mask of `fraction` of each stratum. Identical images are held out together."""
    _, first, original = np.unique(digests, return_index=True, return_inverse=True)
    chosen = np.zeros(len(first), bool)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata[first] == stratum)
        count = min(max(1, round(fraction * len(members))), len(members) - 1)
        chosen[rng.permutation(members)[:count]] = True
    return chosen[original]


def held_out_sources(
    split: Split, fraction: float, rng: np.random.Generator, *, every_class: bool = True
) -> np.ndarray:
    """Returns a mask of about `fraction` of each class, holding out whole sources only.

    A source is a set of copies or a subject's images, and may span classes. Sources are tried in
    random order, and one is held out if that brings the classes closer to `fraction`. Every class
    keeps a training image. A class that is still missing from the held-out images then gives up its
    best source, if it can spare one. Without `every_class`, that last step is taken only once, and
    only if nothing was held out.

    scikit-learn's StratifiedGroupKFold guarantees none of this, and can only hold out 1 / k.
    """
    _, source_of = np.unique(split.sources, return_inverse=True)
    _, labels = np.unique(split.labels, return_inverse=True)
    counts = coo_array((np.ones(len(split)), (source_of, labels))).tocsr()
    totals = np.bincount(labels)
    held = np.zeros(len(totals))
    chosen = np.zeros(counts.shape[0], bool)

    def contents(source: int) -> tuple[np.ndarray, np.ndarray]:
        row = slice(counts.indptr[source], counts.indptr[source + 1])
        return counts.indices[row], counts.data[row]

    def gain(source: int) -> float:
        classes, sizes = contents(source)
        before, after = held[classes] / totals[classes], (held[classes] + sizes) / totals[classes]
        nearer = float(np.sum((before - fraction) ** 2 - (after - fraction) ** 2))
        return nearer if after.max() < 1 else -np.inf

    def choose(source: int) -> None:
        classes, sizes = contents(source)
        chosen[source] = True
        held[classes] += sizes

    order = rng.permutation(len(chosen))
    for source in order:
        if gain(source) > 0:
            choose(source)
    for classes in np.arange(len(totals)).reshape((-1, 1) if every_class else (1, -1)):
        if not held[classes].any():  # Each of their sources is far larger than `fraction`.
            best = max(order[np.isin(order, source_of[np.isin(labels, classes)])], key=gain)
            if np.isfinite(gain(best)):
                choose(best)
    return chosen[source_of]


def sample(split: Split, count: int | None, *key: int | str) -> Split:
    """Returns a seeded sample, stratified by class. A `count` of None takes all the images."""
    return split.take(sample_positions(split.labels, count, *key)) if count else split


def sample_positions(labels: np.ndarray, count: int | None, *key: int | str) -> np.ndarray:
    """Returns the sorted positions of the images that `sample` takes."""
    turn = turns(labels, generator("sample", *key)) / np.bincount(labels)[labels]
    return np.sort(np.argsort(turn, kind="stable")[: count or None])


def complete(dataset: Dataset, settings: DataConfig) -> Dataset:
    """Returns the dataset with three splits, and no held-out image from a training source.

    If the user's own held-out splits have such images, they move to `Dataset.leaked`. A split that
    this leaves empty is made from the training images, like one that was not given.
    """
    given = {name: split for name, split in dataset.splits.items() if len(split)}
    if "train" not in given:
        raise UserError(f"{dataset.name} has no training images. Mark some as split 'train'.")
    as_published = dataset.published and not settings.split_by
    traced = Traced(given) if as_published else sources.trace(given, settings)
    splits, leaked = dict(traced.splits), dict(dataset.leaked)
    if not as_published and not sources.is_split_by(sources.NONE, settings, given["train"]):
        splits, found = _without_leaks(splits)
        leaked |= found
    carved = [name for name in ("test", "validation") if name not in splits]
    for name in carved:
        splits["train"], splits[name] = _carve(dataset, splits["train"], name, traced, settings)
    duplicates = _shared_pictures(traced.splits)
    completed = dataclasses.replace(
        dataset,
        splits={name: splits[name] for name in SPLITS},
        leaked=leaked,
        duplicates=duplicates,
        carved=tuple(name for name in SPLITS if name in (*carved, *dataset.carved)),
        straddling=traced.straddling,
        subjects=traced.subjects,
    )
    notes = [*dataset.notes, *(straddle.sentence for straddle in traced.straddling)]
    if duplicates:
        notes.append(
            f"{len(duplicates):,} pictures occur in two of the data's own splits. For example: "
            f"{' = '.join(duplicates[0][:3])}."
        )
    pool = np.concatenate([split.sources for split in splits.values()])
    if carved and traced.tied_by and (count := len(np.unique(pool))) < len(pool):
        notes.append(
            f"Images that share {' or '.join(traced.tied_by)} stay in one split: the "
            f"{len(pool):,} images come from {count:,} independent sources. Give --split_by=none "
            "to split them image by image."
        )
    notes += [*leak_sentences(completed, "validation"), *leak_sentences(completed, "test")]
    notes += unscored_sentences(completed, "test")
    if untrained := _absent_classes(completed, "train"):
        notes.append(f"{len(untrained)} classes have no training image: {_class_list(untrained)}.")
    return dataclasses.replace(completed, notes=tuple(dict.fromkeys(notes)))


def limited(dataset: Dataset, settings: DataConfig) -> Dataset:
    """Applies --max_train_images and --max_test_images."""
    limits = {"train": settings.max_train_images}
    splits = {
        name: sample(split, limits.get(name, settings.max_test_images), settings.split_seed, name)
        for name, split in dataset.splits.items()
    }
    leaked = dict(dataset.leaked)
    for name in leaked.keys() - dataset.carved:  # Leaked images are sampled at their split's rate.
        split = leaked[name]
        count = math.ceil(len(split) * len(splits[name]) / len(dataset.splits[name]))
        leaked[name] = sample(split, count, settings.split_seed, name, "left out")
    return dataclasses.replace(dataset, splits=splits, leaked=leaked)


def leak_sentences(dataset: Dataset, name: str) -> list[str]:
    """Says how many images of a held-out split leak from training, and whether they are scored."""
    kept = dataset.splits[name]
    if name not in dataset.leaked:
        counted = np.isin(kept.copies, dataset.splits["train"].copies).sum()
        sentence = (
            f"{counted:,} {name} images are copies of training images, and are counted in the "
            "scores."
        )
        return [sentence] if counted else []
    leaked = dataset.leaked[name]
    trained = [s.copies for n, s in dataset.splits.items() if n == "train" or n in dataset.carved]
    copied = np.isin(leaked.copies, np.concatenate(trained))
    shared = ["copies of them"] * bool(copied.any())
    shared += ["their subject or clip"] * (not copied.all())
    cause = f"the training images include {' or '.join(shared)}"
    if name in dataset.carved:
        return [
            f"All {len(leaked):,} of the data's own {name} images are left out, since {cause}. A "
            f"new {name} split was taken from the training images. To keep yours, give "
            "--split_by=none."
        ]
    total = len(leaked) + len(kept)
    return [f"{len(leaked):,} of {total:,} {name} images are left out, since {cause}."]


def unscored_sentences(dataset: Dataset, name: str) -> list[str]:
    """Names the classes that are trained on and have no image in a held-out split."""
    untrained = _absent_classes(dataset, "train")
    unscored = [label for label in _absent_classes(dataset, name) if label not in untrained]
    if not unscored:
        return []
    cause = f"the {name} split has no such images"
    if name in dataset.carved:
        cause = "there are too few subjects or distinct pictures to hold one out"
    return [f"There is no {name} figure for {_class_list(unscored)}: {cause}."]


def _without_leaks(splits: Mapping[str, Split]) -> tuple[dict[str, Split], dict[str, Split]]:
    """Returns the splits without the images whose source is in training, and those images."""
    kept, leaked = dict(splits), {}
    for name, split in splits.items():
        leaks = np.isin(split.sources, splits["train"].sources)
        if name != "train" and leaks.any():
            leaked[name] = split.take(np.flatnonzero(leaks))
            kept[name] = split.take(np.flatnonzero(~leaks))
    return {name: split for name, split in kept.items() if len(split)}, leaked


def _carve(
    dataset: Dataset, train: Split, name: str, traced: Traced, settings: DataConfig
) -> tuple[Split, Split]:
    """Returns the remaining training images and the new split."""
    fraction = settings.test_fraction if name == "test" else settings.validation_fraction
    rng = generator(settings.split_seed, name)
    if traced.tied_by:
        held = held_out_sources(train, fraction, rng)
    else:
        held = held_out(train.labels, train.digests, fraction, rng)
    if held.any():
        return train.take(np.flatnonzero(~held)), train.take(np.flatnonzero(held))
    if traced.tied_by:
        raise UserError(
            f"{dataset.name} has too few sources to hold out a {name} split, since images that "
            f"share {' or '.join(traced.tied_by)} count as one source. Give at least three "
            "sources of each class, or --split_by=none if the model need not work on new ones."
        )
    raise UserError(
        f"{dataset.name} has too few distinct images to hold out a {name} split. Give at least "
        "three of each class."
    )


def _absent_classes(dataset: Dataset, name: str) -> list[str]:
    """Returns the classes that have no image in the split called `name`."""
    counts = np.bincount(dataset.splits[name].labels, minlength=len(dataset.classes))
    return [dataset.classes[label] for label in np.flatnonzero(counts == 0)]


def _class_list(classes: list[str]) -> str:
    more = len(classes) - _CLASSES_NAMED
    return ", ".join(classes[:_CLASSES_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _shared_pictures(splits: Mapping[str, Split]) -> list[list[str]]:
    distinct = np.concatenate([np.unique(split.copies) for split in splits.values()])
    pictures, counts = np.unique(distinct, return_counts=True)
    places = defaultdict(list)
    for name, split in splits.items():
        for index in np.flatnonzero(np.isin(split.copies, pictures[counts > 1])):
            place = f"image {index}" if split.names is None else split.names[index]
            places[split.copies[index]].append(f"{place} ({name})")
    return list(places.values())
