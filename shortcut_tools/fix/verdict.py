"""The report's opening. It claims only what was measured, and begins with the worst news."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortcut_core.audit.statistics import PairedLoss
from shortcut_core.config.thresholds import FALL_P_VALUE, NOTABLE_FALL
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


@dataclass(frozen=True)
class ClassFall:
    """A class's recall before and after a repair that lowered it."""

    name: str
    before: float
    after: float
    images: int


def class_falls(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> list[ClassFall]:
    """The classes whose recall really fell between two models' answers, the furthest first."""
    falls = []
    for label in np.unique(labels):
        old, new = before[labels == label] == label, after[labels == label] == label
        loss = PairedLoss.of(old, new)
        if loss.difference >= NOTABLE_FALL and loss.p_value <= FALL_P_VALUE:
            falls.append(ClassFall(classes[label], float(old.mean()), float(new.mean()), len(old)))
    return sorted(falls, key=lambda fall: fall.after - fall.before)


def _class_harm(falls: Sequence[ClassFall], split: str) -> str | None:
    if not falls:
        return None
    first, *others = falls
    sentence = (
        f"The repair lowered the recall of {first.name!r} from {first.before:.1%} to "
        f"{first.after:.1%}, on its {first.images:,} {split} images"
    )
    if others:
        sentence += f", and that of {listed([repr(fall.name) for fall in others])} too"
    return sentence + "."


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
            f"{how}: the model still follows {_nouns(remaining)} (another class's "
            f"costs it {points:.0f} points), so {_collect(remaining)}."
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
        statuses = {before["reliance"].get(cue, {}).get("status") for cue in decision["removed"]}
        if statuses == {"clear"}:
            return f"The model was refitted {means}, but no edit showed a shortcut in the baseline."
        return f"The model was refitted {means}. No edit could prove the repair: go by real images."
    cue = followed[0]
    old, new = before["reliance"][cue], after["reliance"][cue]
    which = "edited to have another class's" if old["edited"] else "that go against it"
    figures = (
        f"on {old['images']} held-out images {which}, accuracy went from "
        f"{old['with_other_cue']:.0%} to {new['with_other_cue']:.0%}"
    )
    is_gone = new["status"] == "clear" and new["interval"][1] < old["interval"][0]
    if is_gone and new["with_other_cue"] > old["with_other_cue"]:
        return f"The repair cut the model's reliance on {_nouns([cue])}: {figures}."
    if new["status"] == "not_checked":
        figures += "; the test cannot tell whether the fixed model still follows it"
    return f"The baseline followed {_nouns([cue])}: {figures}."


def _figures(before: Metrics, after: Metrics, decision: Metrics, split: str) -> str:
    if decision["approach"] == "none":
        recalls = {name: r for name, r in after["class_recall"].items() if r is not None}
        worst = min(recalls, key=recalls.__getitem__)
        return (
            f"It scores {after['accuracy']:.1%} on the {split} images, and {recalls[worst]:.1%} "
            f"on its worst class, {worst!r}."
        )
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
    models: Mapping[str, Metrics],
    decision: Metrics,
    named: Sequence[str],
    split: str,
    falls: Sequence[ClassFall] = (),
) -> str:
    """A few sentences on one seed's `baseline` and `fixed`, which were scored on `split`.

    Args:
      models: Their metrics, as in results.json.
      decision: The `repair` of results.json.
      named: The cues in --remove.
      split: "test" or "validation".
      falls: From `class_falls`.
    """
    before, after = models["baseline"], models["fixed"]
    sentences = [
        _class_harm(falls, split),
        _harm(before, after, split),
        _unrepaired(after, decision, named),
        _shortfall(after, split),
        _achieved(before, after, decision),
        _figures(before, after, decision, split),
        _left_alone(after, decision),
    ]
    return " ".join(filter(None, sentences))
