"""Bins each attribute into the L balanced classes that WCST-ML needs (section S1.2)."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.named.sprites import CUES as SPRITE_CUES
from shortcut_core.evaluation.groups import attribute_named

UNUSED = -1
"""The class of a value whose images are left out. Classes from L upward are off-diagonal only."""


def _class_by_value(*kept: object) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: np.select([values == value for value in kept], range(len(kept)), UNUSED)


PAPER_CUES: Mapping[str, tuple[int, Mapping[str, Callable[[np.ndarray], np.ndarray]]]] = {
    "color_dsprites": (3, dict.fromkeys(SPRITE_CUES, np.asarray)),
    "utkface": (
        2,
        {
            "age": lambda years: (years < 30).astype(int),
            "ethnicity": _class_by_value("White", "Black"),
            "gender": _class_by_value("male", "female"),
        },
    ),
    "celeba": (2, {"oval_face": _class_by_value(0, 1), "pale_skin": _class_by_value(0, 1)}),
}


def cut(values: np.ndarray, classes: int) -> np.ndarray:
    """Each value's class. Numbers are cut into contiguous bins of nearly equal count.

    For text, the most frequent values become the classes, and the other values are UNUSED.
    """
    known = values.astype(str) != ""
    try:
        given = values[known].astype(float)
    except ValueError:
        given = values[known]
    distinct, which, counts = np.unique(given, return_inverse=True, return_counts=True)
    if given.dtype.kind == "f":
        totals, ends = np.cumsum(counts), [-1]
        for edge in range(1, classes):
            nearest = np.abs(totals - totals[-1] * edge / classes).argmin()
            ends.append(int(np.clip(nearest, ends[-1] + 1, len(distinct) - 1 - classes + edge)))
        bins = np.searchsorted(ends[1:], np.arange(len(distinct)))
    else:
        bins = np.full(len(distinct), UNUSED)
        bins[np.sort(np.argsort(-counts, kind="stable")[:classes])] = range(classes)
    result = np.full(len(values), UNUSED)
    result[known] = bins[which]
    return result


def cue_names(dataset: Dataset, chosen: Sequence[str]) -> list[str]:
    """The cues that --cues names, or by default the paper's cues for this dataset, if any."""
    if not chosen:
        return list(PAPER_CUES.get(dataset.name, (0, {}))[1])
    split = dataset.splits["train"]
    names = [
        n.lower() if n.lower() == "label" else attribute_named(n, split, "cues") for n in chosen
    ]
    if len(set(names)) != len(names) or len(names) < 2:
        raise UserError("--cues needs two or more different attributes. `label` may be one.")
    return names


def cue_classes(
    dataset: Dataset, pool: Split, names: Sequence[str], classes: int | None
) -> tuple[np.ndarray, int]:
    """Each image's class under each of the K cues, [N, K], and the number of classes, L."""
    attributes = {"label": np.array(dataset.classes)[pool.labels], **pool.attributes}
    if missing := [name for name in names if name not in attributes]:
        raise UserError(
            f"Only some splits of {dataset.name} have the attribute {missing[0]!r}. "
            "Add it to every split."
        )
    paper_classes, paper_rules = PAPER_CUES.get(dataset.name, (0, {}))
    if set(names) <= set(paper_rules) and classes in (None, paper_classes):
        return np.stack([paper_rules[name](attributes[name]) for name in names], 1), paper_classes
    value_counts = {name: len(set(attributes[name].astype(str)) - {""}) for name in names}
    fewest = min(value_counts, key=lambda name: value_counts[name])
    classes = classes or value_counts[fewest]
    if not 2 <= classes <= value_counts[fewest]:
        raise UserError(
            f"The cue {fewest!r} has {value_counts[fewest]} values and cannot make "
            f"{max(2, classes)} classes. Change --cues or --cue_classes."
        )
    return np.stack([cut(attributes[name], classes) for name in names], 1), classes
