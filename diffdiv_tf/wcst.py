"""WCST-ML splits (section 3.4; Scimeca et al., 2022).

Each cue gives every image a class. An image is "diagonal" if all its cues give the same class, and
"off-diagonal" otherwise. Models train on diagonal images and are tested on every combination.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass

import numpy as np

from diffdiv_tf.cues import UNUSED, cue_classes, cue_names
from diffdiv_tf.settings import DiffDivSettings
from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.carving import limited, sample

TRAIN_SHARE, VALIDATION_SHARE = 0.7, 0.15
HELD_OUT_IMAGES = 2500
_SMALLEST_CELL = 4


@dataclass(frozen=True)
class CueSplit:
    """Images of every combination of cues, with each image's class under each cue, [N, K]."""

    split: Split
    cue_labels: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """A weight for each image. The weights sum to 1, with equal weight on every combination."""
        _, cell, counts = np.unique(
            self.cue_labels, axis=0, return_inverse=True, return_counts=True
        )
        return 1 / (len(counts) * counts[cell.reshape(-1)])

    @property
    def off_diagonal(self) -> np.ndarray:
        """Whether each image's cues disagree."""
        return (self.cue_labels != self.cue_labels[:, :1]).any(1)


@dataclass(frozen=True)
class CueSplits:
    """The splits that include off-diagonal images."""

    names: tuple[str, ...]
    selection: CueSplit  # For choosing members and settings.
    test: CueSplit
    ood: Split  # Real off-diagonal images to disagree on, in random order.
    oracle: CueSplit  # The oracle's training images. None is in `selection` or `test`.


@dataclass(frozen=True, kw_only=True)
class CuedDataset(Dataset):
    """A dataset whose train and validation splits are diagonal."""

    cues: CueSplits


def cues_of(dataset: Dataset) -> CueSplits | None:
    """The splits that `split_by_cues` added, or None if the data has no cues."""
    return dataset.cues if isinstance(dataset, CuedDataset) else None


def _distinct(pool: Split, cue_labels: np.ndarray) -> np.ndarray:
    """One copy of each usable image, leaving out those whose copies disagree about a cue."""
    _, first, original = np.unique(pool.digests, return_index=True, return_inverse=True)
    usable = (cue_labels[first] != UNUSED).all(1)
    usable[original[(cue_labels != cue_labels[first][original]).any(1)]] = False
    return first[usable]


def _by_source(pool: Split, positions: np.ndarray) -> np.ndarray:
    """Reorders `positions` so that each source's images are adjacent, and few straddle a split."""
    _, first, source = np.unique(pool.sources[positions], return_index=True, return_inverse=True)
    return positions[np.argsort(first[source], kind="stable")]


def _apart_from(pool: Split, positions: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The positions whose images share no source with any of the `others`."""
    return positions[~np.isin(pool.sources[positions], pool.sources[others])]


def _class_names(dataset: Dataset, train: Split, labels: np.ndarray, count: int) -> tuple[str, ...]:
    """The dataset's own class names, where each diagonal class is exactly one of them."""
    own = [np.unique(train.labels[labels == label]) for label in range(count)]
    if all(len(found) == 1 for found in own) and len({found[0] for found in own}) == count:
        return tuple(dataset.classes[found[0]] for found in own)
    return tuple(map(str, range(count)))


def split_by_cues(dataset: Dataset, settings: DiffDivSettings) -> Dataset:
    """Pools the dataset's splits and makes WCST-ML splits. Data without cues keeps its splits."""
    if not (names := cue_names(dataset, settings.cues)):
        return limited(dataset, settings)
    pool = Split.joined(list(dataset.splits.values()))
    cue_labels, count = cue_classes(dataset, pool, names, settings.cue_classes)
    rng = generator(settings.split_seed, "wcst")
    shuffled = _by_source(pool, rng.permutation(_distinct(pool, cue_labels)))
    if count ** len(names) * _SMALLEST_CELL > len(shuffled):
        raise UserError(
            f"{len(shuffled):,} distinct images are too few for {count}^{len(names)} combinations "
            "of cues. Lower --cue_classes, or choose fewer --cues."
        )
    labels = cue_labels[shuffled]
    cells = {
        cell: shuffled[(labels == cell).all(1)]
        for cell in itertools.product(range(count), repeat=len(names))
    }
    for cell, members in cells.items():
        if len(members) < _SMALLEST_CELL * (3 if len(set(cell)) == 1 else 1):
            described = ", ".join(f"{n} class {c}" for n, c in zip(names, cell, strict=True))
            raise UserError(
                f"Only {len(members)} distinct images have {described}. WCST-ML needs every "
                "combination: add images, or choose other --cues."
            )

    diagonal = [(label,) * len(names) for label in range(count)]
    balanced = min(len(cells[cell]) for cell in diagonal)
    train_end = round(TRAIN_SHARE * balanced)
    validation_end = train_end + round(VALIDATION_SHARE * balanced)
    most = math.ceil((settings.max_test_images or HELD_OUT_IMAGES) / len(cells))
    most_to_train = (settings.max_train_images or 0) // count or None
    parts: dict[str, list[np.ndarray]] = {
        name: [] for name in ("validation", "selection", "test", "ood")
    }
    trained = np.concatenate([cells[cell][:train_end][:most_to_train] for cell in diagonal])
    for cell, members in cells.items():
        if cell in diagonal:
            _, validation, members = np.split(members, [train_end, validation_end])
            parts["validation"].append(_apart_from(pool, validation, trained))
        members = _apart_from(pool, members, trained)
        size = min(most, len(members) // (2 if cell in diagonal else 4))
        if not size or (cell in diagonal and not len(parts["validation"][-1])):
            raise UserError(
                "Too few subjects or pictures are left to hold out some of each combination of "
                "cues. Add images of others, or choose other --cues."
            )
        parts["selection"].append(members[:size])
        parts["test"].append(members[size : 2 * size])
        if cell not in diagonal:
            parts["ood"].append(members[2 * size :])
    parts["ood"].append(shuffled[(labels >= count).any(1)])
    chosen = {name: np.concatenate(found) for name, found in parts.items()}
    chosen["train"] = trained
    chosen["ood"] = rng.permutation(_apart_from(pool, chosen["ood"], chosen["test"]))
    chosen["oracle"] = np.concatenate([chosen["ood"], chosen["train"][:: max(1, count)]])

    def cue_split(name: str) -> CueSplit:
        found = cue_labels[chosen[name]]
        return CueSplit(
            dataclasses.replace(pool.take(chosen[name]), labels=found[:, 0].astype(np.int32)), found
        )

    classes = _class_names(
        dataset, pool.take(chosen["train"]), cue_labels[chosen["train"], 0], count
    )
    splits = {name: cue_split(name).split for name in ("train", "validation", "test")}
    splits["validation"] = sample(splits["validation"], settings.max_test_images, "validation")
    note = (
        f"The splits are WCST-ML splits on the cues {', '.join(names)}. In every training and "
        "validation image, all the cues agree."
    )
    cues = CueSplits(
        tuple(names),
        cue_split("selection"),
        cue_split("test"),
        cue_split("ood").split,
        cue_split("oracle"),
    )
    return CuedDataset(
        dataset.name,
        classes,
        splits,
        dataset.skipped,
        (note,),
        grey_ranges=dataset.grey_ranges,
        cues=cues,
    )
