"""A patient, a camera or the like in two of the user's splits. It is reported as `attribute`."""

from shortcut_core.leaks.leak import AllImages, Leak, Spill
from shortcut_core.report.finding import Finding, as_strength

NAME = "attribute"


def find(images: AllImages) -> list[Spill]:
    """A finding for each column that straddles the splits."""
    spills = []
    for straddle in images.dataset.straddling:
        share = as_strength(straddle.images / len(images.split))
        finding = Finding(
            NAME, "data", "found", straddle.sentence, share, (share, share), leak=True
        )
        spills.append(Spill(finding))
    return spills


LEAK = Leak(
    name=NAME,
    summary="A patient or another subject in two splits",
    clause="the splits are not independent",
    advice="Split the data again, keeping each value on one side. Without your split column, "
    "that is done for you.",
    find=find,
)
