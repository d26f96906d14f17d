"""`duplicates`: the same picture, or the same scene, in two splits or two classes."""

from collections import defaultdict

import numpy as np

from shortcut_core.config.thresholds import SMALLEST_CONTRADICTED_SHARE, SMALLEST_LEAKED_SHARE
from shortcut_core.evaluation.intervals import wilson_interval
from shortcut_core.leaks.leak import AllImages, Leak, Overlap
from shortcut_core.report.finding import Finding, as_strength

NAME = "duplicates"
_PAIRS_SHOWN = 4
_NO_OWN_SPLITS = (
    "The data has no validation or test split of its own, so there is none to search for copies. "
    "When held-out splits are made from the data, copies are kept together."
)


def twins_across(ties: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Returns, for each image, one with the same id in `ties` but another of `sides`, or -1."""
    _, tie, counts = np.unique(ties, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(counts[tie] > 1).tolist()
    first_on_side: dict[int, dict[object, int]] = defaultdict(dict)
    for index in repeated:
        first_on_side[tie[index]].setdefault(sides[index], index)
    twins = np.full(len(ties), -1)
    for index in repeated:
        others = [at for side, at in first_on_side[tie[index]].items() if side != sides[index]]
        if others:
            twins[index] = others[0]
    return twins


def _overlap(images: AllImages, twins: np.ndarray, total: int, words: str, least: float) -> Overlap:
    """Makes the finding. It is `found` only if the copied share's interval is above `least`."""
    assert images.split.names is not None
    copied = np.flatnonzero(twins >= 0)
    low, high = wilson_interval(len(copied), total)
    is_found = len(copied) > 1 and low >= least
    pairs = dict.fromkeys(tuple(sorted((at, twins[at]))) for at in copied[: 4 * _PAIRS_SHOWN])
    shown = np.array(list(pairs)[:_PAIRS_SHOWN], int).reshape(-1)
    sentence = f"{len(copied):,} of the {total:,} {words}"
    if len(copied) and not is_found:
        sentence += ", which is too few to matter much"
    labels = np.unique(images.split.labels[copied])
    finding = Finding(
        cue=NAME,
        scope="data",
        status="found" if is_found else "clear",
        sentence=sentence + ".",
        strength=as_strength(len(copied) / total),
        interval=(as_strength(low), as_strength(high)),
        classes=tuple(images.dataset.classes[label] for label in labels if is_found),
        examples=tuple(map(str, images.split.names[shown])),
        close=bool(len(copied)) and not is_found,
        leak=True,
    )
    return Overlap(finding, twins, shown)


def find(images: AllImages) -> list[Overlap]:
    """Finds copies in different classes, and copies in different splits of the user's."""
    split, held_out = images.split, images.origins != "train"
    twins, words = twins_across(split.copies, split.labels), "images have a copy in another class"
    across_classes = _overlap(images, twins, len(split), words, SMALLEST_CONTRADICTED_SHARE)
    if not held_out.any():
        unchecked = Finding(NAME, "data", "not_checked", _NO_OWN_SPLITS, leak=True)
        return [across_classes, Overlap(unchecked)]
    twins, what = twins_across(split.copies, images.origins), "a copy"
    if not images.dataset.straddling:  # Otherwise the column has a finding of its own.
        related = twins_across(split.sources, images.origins)
        if np.any(held_out & (related >= 0) & (twins < 0)):
            twins = np.where(twins < 0, related, twins)
            what = "a copy, or another view of the same scene or subject,"
    twins, words = np.where(held_out, twins, -1), f"held-out images have {what} in another split"
    across_splits = _overlap(images, twins, int(held_out.sum()), words, SMALLEST_LEAKED_SHARE)
    return [across_splits, across_classes]


LEAK = Leak(
    name=NAME,
    summary="The same or nearly the same image in two splits or two classes",
    clause="some images have copies in another split or class",
    advice=(
        "Copies in different splits inflate the scores, and copies in different classes have "
        "contradictory labels. Keep one image of each set. In findings.csv, copies have the same "
        "number."
    ),
    find=find,
)
