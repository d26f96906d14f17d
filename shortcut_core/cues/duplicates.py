"""`duplicates`: the same or nearly the same image in two splits, or in two classes."""

from collections import defaultdict

import numpy as np

from shortcut_core.cues.cue import Cue, Evidence, Measure, Precedence, Reading


def _twins(copies: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """For each image, a copy of it on another side, or -1."""
    first_on_side: dict[int, dict[object, int]] = defaultdict(dict)
    repeated = np.flatnonzero(np.bincount(copies)[copies] > 1).tolist()
    for index in repeated:
        first_on_side[copies[index]].setdefault(sides[index], index)
    twins = np.full(len(copies), -1)
    for index in repeated:
        others = [at for side, at in first_on_side[copies[index]].items() if side != sides[index]]
        if others:
            twins[index] = others[0]
    return twins


def measure(evidence: Evidence) -> list[Reading]:
    """One reading for copies across classes, and one across splits if the user made any."""
    twins = _twins(evidence.copies, evidence.split.labels)
    across = Measure("in_two_classes", "images have a copy in another class")
    values = (twins >= 0).astype(np.float32)[:, None]
    readings = [Reading((across,), values, Precedence.SOURCE, twins=twins)]
    held_out = evidence.origins != "train"
    if held_out.any():
        twins = np.where(held_out, _twins(evidence.copies, evidence.origins), -1)
        across = Measure("in_two_splits", "held-out images have a copy in another split")
        values = np.where(held_out, twins >= 0, np.nan).astype(np.float32)[:, None]
        readings.append(Reading((across,), values, Precedence.SOURCE, twins=twins))
    return readings


CUE = Cue(
    name="duplicates",
    summary="The same or nearly the same image in two splits or two classes",
    noun="copies of an image",
    advice="Copies across splits flatter every score, and copies across classes contradict each "
    "other. Keep one of each. findings.csv gives copies the same number.",
    measure=measure,
    in_pixels=False,
)
