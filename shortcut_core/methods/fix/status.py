"""The verdict in one word. It reports how sure the repair is, and does not affect the choice."""

from typing import Literal

from shortcut_core.config.thresholds import CLEAR_SHIFT, PARTLY_REPAIRED
from shortcut_core.methods.estimator.selection import Selection
from shortcut_core.methods.fix.comparison import Comparison
from shortcut_core.methods.fix.plan import Plan, Target

Status = Literal[
    "repaired", "likely_repaired", "partly_repaired", "undecided", "not_repaired", "no_shortcut"
]


def is_undecided(plan: Plan, selection: Selection | None) -> bool:
    """Whether the data cannot show if a cue is the class, so that the user must be asked.

    This includes a target without which no candidate could recognise the classes.
    """
    if not plan.targets:
        return bool(plan.undecided)
    return selection is not None and not selection.shows_class


def _may_be_subtype(target: Target) -> bool:
    """Whether the conflicting images, its only evidence, may be a subtype of their own class."""
    evidence = target.suspect.image_evidence if target.evidence == "images" else None
    return evidence is not None and evidence.is_confirmed and evidence.shift < CLEAR_SHIFT


def _status_of_repair(comparison: Comparison | None, is_doubtful: bool) -> Status:
    if comparison is None or not comparison.against.images:
        return "likely_repaired"
    gain, against = comparison.gain, comparison.against
    if gain.high < 0 or (
        gain.value <= 0 and against.after["accuracy"] < against.before["accuracy"]
    ):
        return "not_repaired"
    if comparison.still_follows:
        return "partly_repaired"
    has_empty_group = not comparison.groups.counts[comparison.too_small].all()
    return (
        "repaired" if gain.low > 0 and not (is_doubtful or has_empty_group) else "likely_repaired"
    )


def status_of(
    plan: Plan, selection: Selection | None, comparison: Comparison | None, is_edited: bool = False
) -> Status:
    """The verdict of one run.

    Args:
      plan: What was to be removed.
      selection: The result of model selection, if any Repair applied.
      comparison: The baseline against the fixed model, if the conditions could be inferred.
      is_edited: Whether edited images stood in for real ones that go against the shortcut.
    """
    if is_undecided(plan, selection):
        return "undecided"
    if not plan.targets:
        return "no_shortcut"
    if selection and selection.winner:
        return _status_of_repair(comparison, is_edited or _may_be_subtype(plan.targets[0]))
    if comparison and comparison.against.images and comparison.gap("before") < PARTLY_REPAIRED:
        return "no_shortcut"
    return "not_repaired"
