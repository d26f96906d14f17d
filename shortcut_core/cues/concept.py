"""`concept`: any other recurring patch that correlates with a class, in a backbone's features."""

from shortcut_core.cues.cue import NO_SUBJECT, Cue, Evidence, NotMeasurable, Precedence, Reading
from shortcut_core.cues.prototypes import patch_readings


def measure(evidence: Evidence) -> list[Reading]:
    """Finds the patch that best predicts each class. With masks, the subject is excluded."""
    assert evidence.features is not None
    if not evidence.has_subjects:
        raise NotMeasurable(
            f"{NO_SUBJECT} So a recurring patch cannot be distinguished from the subject."
        )
    masks, phrase = evidence.masks, "share a recurring patch, which may be the subject itself"
    if masks is not None:
        phrase = "share a recurring patch beside the subject"
    return patch_readings(
        evidence,
        evidence.features,
        marks=False,
        phrase=phrase,
        subjects=None if masks is None else masks.grids(evidence.split.images),
        precedence=Precedence.CONCEPT,
    )


CUE = Cue(
    name="concept",
    summary="Any other recurring patch that correlates with a class",
    noun="a recurring patch",
    advice=(
        "Look at the crops. If they show the subject, there is no problem. If they show "
        "something that only accompanies the subject, collect images of this class without it, "
        "and images of the other classes with it."
    ),
    measure=measure,
    needs="a backbone",
    needs_encoder=True,
    uses_words=True,
    on_request=True,
    may_be_subject=True,
)
