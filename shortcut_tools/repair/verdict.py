"""The report's opening. It claims only what was measured, and begins with the worst news."""

from collections.abc import Mapping, Sequence
from typing import Any

from shortcut_core.cues.registry import CUES
from shortcut_core.report.wording import listed
from shortcut_core.runs.sections import FALL

Metrics = Mapping[str, Any]
_NOTABLE_COST = 0.03


def _nouns(cues: Sequence[str]) -> str:
    return listed([CUES[cue].noun for cue in cues])


def _collect(cues: Sequence[str]) -> str:
    return (
        f"collect images of each class with {_nouns(cues[:1])} as the other classes have it, and "
        "give them as --examples"
    )


def _followed(model: Metrics, cues: Sequence[str]) -> list[str]:
    """Those of the cues that the model follows, the strongest first."""
    found = [cue for cue in cues if model["reliance"].get(cue, {}).get("status") == "found"]
    return sorted(found, key=lambda cue: -model["reliance"][cue]["strength"])


def _harm(before: Metrics, after: Metrics, split: str) -> str | None:
    """A fall past the fixed model's interval, in the worst group or with no groups overall."""
    if after.get("worst_group_interval"):
        what, old, new = (
            "worst group",
            before["worst_group_accuracy"],
            after["worst_group_accuracy"],
        )
        is_worse = after["worst_group_interval"][1] < old
    else:
        what, old, new = "accuracy", before["accuracy"], after["accuracy"]
        is_worse = after["accuracy_interval"][1] < old and old - new >= _NOTABLE_COST
    if not is_worse:
        return None
    return f"The repair lowered the {what} on the {split} images from {old:.1%} to {new:.1%}."


def _unrepaired(after: Metrics, decision: Metrics, named: Sequence[str]) -> str | None:
    if remaining := _followed(after, decision["removed"]):
        points = 100 * after["reliance"][remaining[0]]["strength"]
        how = "Not repaired" if decision["approach"] == "none" else "Not fully repaired"
        return (
            f"{how}: the model still follows {_nouns(remaining)} (swapping "
            f"{_nouns(remaining[:1])} costs it {points:.0f} points), so {_collect(remaining)}."
        )
    unseen = [cue for cue in decision["removed"] if cue not in after["reliance"]]
    if unseen and not decision["exceptions"] and not decision["groups"]:
        return (
            f"Not repaired: {_nouns(unseen)} cannot be swapped, and no image goes against it, so "
            f"{_collect(unseen)}."
        )
    if missed := [cue for cue in named if cue in decision["left"]]:
        return f"Not repaired: the audit could not find {_nouns(missed)}, so {_collect(missed)}."
    return None


def _shortfall(after: Metrics, split: str) -> str | None:
    if after["validation_accuracy"] - after["accuracy_interval"][1] >= FALL:
        return (
            f"The fixed model falls from {after['validation_accuracy']:.1%} on validation images "
            f"to {after['accuracy']:.1%} on {split} images, so a shortcut or another difference "
            "remains: collect training images like those."
        )
    worst = after.get("worst_group_interval")
    if worst and after["accuracy"] - worst[1] >= FALL:
        return (
            f"The fixed model scores only {after['worst_group_accuracy']:.1%} in its worst group, "
            f"{after['worst_group']}: collect more images of that group."
        )
    return None


def _achieved(before: Metrics, after: Metrics, decision: Metrics) -> str:
    if decision["approach"] == "none":
        return f"No repair was made, as {decision['reason']}: the fixed model is the baseline."
    followed = _followed(before, decision["removed"])
    if not followed:
        guided = decision["groups"] or decision["examples"]
        means = "with the groups or examples given" if guided else "against the cues found"
        return f"The model was refitted {means}, but no swap showed a shortcut in the baseline."
    cue = followed[0]
    old, new = before["reliance"][cue], after["reliance"][cue]
    figures = (
        f"on {old['images']} held-out images edited to have another class's, accuracy went from "
        f"{old['with_other_cue']:.0%} to {new['with_other_cue']:.0%}"
    )
    is_gone = new["status"] == "clear" and new["interval"][1] < old["interval"][0]
    if is_gone and new["with_other_cue"] > old["with_other_cue"]:
        return f"The repair cut the model's reliance on {_nouns([cue])}: {figures}."
    return f"The baseline followed {_nouns([cue])}: {figures}."


def _figures(before: Metrics, after: Metrics, decision: Metrics, split: str) -> str:
    if decision["approach"] == "none":
        return f"It scores {after['accuracy']:.1%} on the {split} images."
    measures = {f"{split} accuracy": "accuracy"}
    if after.get("worst_group_accuracy") is not None:
        measures["the worst group"] = "worst_group_accuracy"
    if split != "validation":
        measures["ordinary validation images"] = "validation_accuracy"
    changes = [f"{name} {before[key]:.1%} to {after[key]:.1%}" for name, key in measures.items()]
    return f"On unedited images: {'; '.join(changes)}."


def _left_alone(after: Metrics, decision: Metrics) -> str | None:
    if followed := _followed(after, list(decision["left"])):
        return f"Left alone, and still followed: {_nouns(followed)}, which may be a real feature."
    if decision["approach"] == "none" and decision["left"]:
        return f"In the data, {_nouns(list(decision['left']))} can tell the class."
    return None


def verdict(
    models: Mapping[str, Metrics], decision: Metrics, named: Sequence[str], split: str
) -> str:
    """A few sentences on one seed's `baseline` and `fixed`, which were scored on `split`.

    Args:
      models: Their metrics, as in results.json.
      decision: The `repair` of results.json.
      named: The cues in --remove.
      split: "test" or "validation".
    """
    before, after = models["baseline"], models["fixed"]
    sentences = [
        _unrepaired(after, decision, named),
        _harm(before, after, split),
        _shortfall(after, split),
        _achieved(before, after, decision),
        _figures(before, after, decision, split),
        _left_alone(after, decision),
    ]
    return " ".join(filter(None, sentences))
