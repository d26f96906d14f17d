"""The report's opening. It claims only what was measured, and begins with the worst news."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortcut_core.audit.statistics import PairedLoss
from shortcut_core.config.thresholds import (
    FALL_P_VALUE,
    FEWEST_AGAINST,
    NOTABLE_FALL,
    PARTLY_REPAIRED,
)
from shortcut_core.cues.registry import CUES
from shortcut_core.report.wording import listed
from shortcut_core.runs.sections import FALL
from shortcut_tools.fix.advice import Advice

Metrics = Mapping[str, Any]
_NOTABLE_COST = 0.03


def _nouns(cues: Sequence[str], advice: Advice) -> str:
    return listed([advice.nouns.get(cue) or CUES[cue].noun for cue in cues])


def _real(model: Metrics) -> Metrics | None:
    """Its figures on real images, if enough of them go against the main cue."""
    groups = model.get("real_groups")
    return groups if groups and groups["against"]["images"] >= FEWEST_AGAINST else None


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


def _unrepaired(
    after: Metrics, decision: Metrics, named: Sequence[str], advice: Advice
) -> str | None:
    how = "Not repaired" if decision["approach"] == "none" else "Not fully repaired"
    if remaining := _followed(after, decision["removed"]):
        points = 100 * after["reliance"][remaining[0]]["strength"]
        return (
            f"{how}: the model still follows {_nouns(remaining, advice)}, which moves its accuracy "
            f"by {points:.0f} points."
        )
    real = _real(after)
    if real and real["with"]["images"]:
        usual, against = real["with"], real["against"]
        if usual["interval"][0] - against["interval"][1] >= PARTLY_REPAIRED:
            return (
                f"{how}: the model gets {against['accuracy']:.0%} of the real images that go "
                f"against {_nouns([real['cue']], advice)}, and {usual['accuracy']:.0%} of the rest."
            )
    if missed := [cue for cue in named if cue in decision["left"]]:
        return f"Not repaired: the audit could not find {_nouns(missed, advice)}."
    return None


def _unproved(after: Metrics, decision: Metrics, advice: Advice) -> str | None:
    """Nothing could test the model on the main cue: neither real images nor edited ones."""
    main = decision["removed"][:1]
    if not main or _real(after) or after.get("worst_group_interval"):
        return None
    if after["reliance"].get(main[0], {}).get("status", "not_checked") != "not_checked":
        return None
    how = "Not repaired" if decision["approach"] == "none" else "Not proved"
    return (
        f"{how}: too few held-out images go against {_nouns(main, advice)}, and no edit could "
        "tell whether the model still follows it."
    )


def _shortfall(after: Metrics, split: str) -> str | None:
    if after["validation_accuracy"] - after["accuracy_interval"][1] >= FALL:
        return (
            f"The fixed model falls from {after['validation_accuracy']:.1%} on validation images "
            f"to {after['accuracy']:.1%} on {split} images, so a shortcut or another difference "
            "remains."
        )
    worst = after.get("worst_group_interval")
    if worst and after["accuracy"] - worst[1] >= FALL:
        return (
            f"The fixed model scores only {after['worst_group_accuracy']:.1%} in its worst group, "
            f"{after['worst_group']}."
        )
    return None


def _on_real_images(before: Metrics, after: Metrics, advice: Advice) -> tuple[bool, str] | None:
    """Whether the gain on the images that go against the main cue is sure, and its figures."""
    old, new = _real(before), _real(after)
    if not (old and new):
        return None
    noun, old, new = _nouns([new["cue"]], advice), old["against"], new["against"]
    figures = (
        f"{new['images']:,} real held-out images that go against it, accuracy went from "
        f"{old['accuracy']:.0%} to {new['accuracy']:.0%} (95% interval {new['interval'][0]:.0%} "
        f"to {new['interval'][1]:.0%})"
    )
    if new["interval"][0] > old["interval"][1]:
        return True, f"The repair cut the model's reliance on {noun}: on {figures}."
    return False, f"The repair was aimed at {noun}: on {figures}."


def _on_edited_images(before: Metrics, after: Metrics, decision: Metrics, advice: Advice) -> str:
    followed = _followed(before, decision["removed"])
    if not followed:
        guided = decision["groups"] or decision["examples"]
        means = "with the groups or examples given" if guided else "against the cues found"
        statuses = {before["reliance"].get(cue, {}).get("status") for cue in decision["removed"]}
        if statuses == {"clear"}:
            return f"The model was refitted {means}, but no edit showed a shortcut in the baseline."
        return f"The model was refitted {means}."
    noun = _nouns(followed[:1], advice)
    old, new = before["reliance"][followed[0]], after["reliance"][followed[0]]
    which = "edited to have another class's" if old["edited"] else "that go against it"
    figures = (
        f"on {old['images']} held-out images {which}, accuracy went from "
        f"{old['with_other_cue']:.0%} to {new['with_other_cue']:.0%}"
    )
    is_gone = new["status"] == "clear" and new["interval"][1] < old["interval"][0]
    if is_gone and new["with_other_cue"] > old["with_other_cue"]:
        return f"The repair cut the model's reliance on {noun}: {figures}."
    if new["status"] == "not_checked":
        figures += "; the test cannot tell whether the fixed model still follows it"
    return f"The baseline followed {noun}: {figures}."


def _achieved(before: Metrics, after: Metrics, decision: Metrics, advice: Advice) -> str:
    """Real images come first. Edited ones speak only where those leave the matter open."""
    if decision["approach"] == "none":
        return f"No repair was made, as {decision['reason']}: the fixed model is the baseline."
    is_sure, on_real = _on_real_images(before, after, advice) or (False, "")
    if is_sure or (on_real and not _followed(before, decision["removed"])):
        return on_real
    return f"{_on_edited_images(before, after, decision, advice)} {on_real}".strip()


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


def _left_alone(after: Metrics, decision: Metrics, advice: Advice) -> str | None:
    if followed := _followed(after, list(decision["left"])):
        nouns = _nouns(followed, advice)
        return f"Left alone, and still followed: {nouns}, which may be a real feature."
    if decision["approach"] == "none" and decision["left"]:
        return f"In the data, {_nouns(list(decision['left']), advice)} can tell the class."
    return None


def _original(original: Metrics | None, split: str) -> str | None:
    if original is None:
        return None
    sentence = (
        "Your model cannot be trained in its format, so the baseline and the fixed model are new. "
        f"Yours scores {original['accuracy']:.1%} on the {split} images"
    )
    if real := _real(original):
        sentence += f", and {real['against']['accuracy']:.0%} on those that go against the cue"
    return sentence + "."


@dataclass(frozen=True)
class Verdict:
    """The whole `text`, and the `warning` with which it opens if the repair fell short."""

    text: str
    warning: str | None


def verdict(
    models: Mapping[str, Metrics],
    decision: Metrics,
    named: Sequence[str],
    split: str,
    advice: Advice,
    falls: Sequence[ClassFall] = (),
) -> Verdict:
    """A few sentences on one seed's `baseline` and `fixed`, which were scored on `split`.

    Args:
      models: Their metrics, as in results.json.
      decision: The `repair` of results.json.
      named: The cues in --remove.
      split: "test" or "validation".
      advice: From `advise`.
      falls: From `class_falls`.
    """
    before, after = models["baseline"], models["fixed"]
    harms = [_class_harm(falls, split), _harm(before, after, split)]
    gaps = [
        _unrepaired(after, decision, named, advice) or _unproved(after, decision, advice),
        _shortfall(after, split),
    ]
    sentences = [
        *harms,
        *gaps,
        _achieved(before, after, decision, advice),
        _figures(before, after, decision, split),
        _original(models.get("original"), split),
        _left_alone(after, decision, advice),
        advice.next_steps if any(gaps) else None,
    ]
    warning = " ".join(filter(None, [*harms, *gaps]))
    return Verdict(" ".join(filter(None, sentences)), warning or None)
