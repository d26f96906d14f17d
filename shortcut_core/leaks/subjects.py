"""Finds a subject, such as a patient, in two of the user's splits. Reported as `attribute`."""

import numpy as np

from shortcut_core.leaks.copies import twins_across
from shortcut_core.leaks.leak import AllImages, Leak, Overlap
from shortcut_core.report.finding import Finding, as_strength

NAME = "attribute"
_PAIRS_SHOWN = 4


def find(images: AllImages) -> list[Overlap]:
    """Returns a finding for each column that has a value in more than one split."""
    overlaps = []
    for straddle in images.dataset.straddling:
        share = as_strength(straddle.images / len(images.split))
        finding = Finding(
            NAME, "data", "found", straddle.sentence, share, (share, share), leak=True
        )
        overlaps.append(Overlap(finding, shown=_pairs(images)))
    return overlaps


def _pairs(images: AllImages) -> np.ndarray:
    """Returns example pairs: a held-out image, then an image of its subject in another split."""
    twins = twins_across(images.split.sources, images.origins)
    tied = np.flatnonzero((twins >= 0) & (images.origins != "train"))
    tied = tied[np.unique(images.split.sources[tied], return_index=True)[1]][:_PAIRS_SHOWN]
    return np.column_stack([tied, twins[tied]]).ravel()


LEAK = Leak(
    name=NAME,
    summary="A patient or another subject in two splits",
    clause="the splits are not independent",
    advice=(
        "Split the data again, keeping all the images of each subject in one split. If you "
        "remove your split column, that is done automatically."
    ),
    find=find,
)
