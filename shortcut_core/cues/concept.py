"""`concept`: any other recurring patch that goes with a class, found in a backbone's features."""

from shortcut_core.cues.cue import Cue, Evidence, Precedence, Reading
from shortcut_core.cues.prototypes import patch_readings


def measure(evidence: Evidence) -> list[Reading]:
    """For each class, the patch that tells it best."""
    assert evidence.features is not None
    return patch_readings(
        evidence,
        evidence.features,
        marks=False,
        phrase="share a recurring patch, which may be the subject itself",
        precedence=Precedence.CONCEPT,
    )


CUE = Cue(
    name="concept",
    summary="Any other recurring patch that goes with a class",
    noun="a recurring patch",
    advice="Look at the crops. If they show the subject, all is well. If they show something that "
    "only comes with it, collect images of the class without that, and of the others with it.",
    measure=measure,
    needs="a backbone",
    needs_encoder=True,
    may_be_subject=True,
)
