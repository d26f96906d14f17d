"""The sentences with which the report and the terminal's summary open."""

from collections.abc import Mapping
from typing import Any

from shortcut_core.monitoring.drift import status_of
from shortcut_core.report.wording import listed, percent
from shortcut_tools.evaluating.outcome import INFERRED, Answered, Outcome

Record = Mapping[str, Any]


def group_name(group: Record) -> str:
    """Such as "'cracked' with site=north", for an entry of `groups` in results.json."""
    if INFERRED in group["attributes"]:
        return f"{group['class']!r} images that {group['attributes'][INFERRED]}"
    values = ", ".join(f"{name}={value}" for name, value in group["attributes"].items())
    return f"{group['class']!r} images with {values}"


def share_with_interval(share: float, interval: list[float]) -> str:
    """Such as "82% (75 to 88)"."""
    return f"{percent(share)} ({100 * interval[0]:.0f} to {100 * interval[1]:.0f})"


def points(difference: Record) -> str:
    """A paired difference, such as "+12 (+4 to +20)"."""
    low, high = (100 * end for end in difference["interval"])
    return f"{100 * difference['difference']:+z.0f} ({low:+z.0f} to {high:+z.0f})"


def _accuracy_sentence(name: str, record: Record) -> str:
    sentence = f"The model {name} is right on {percent(record['accuracy'])} of the images"
    if worst := record.get("worst_group"):
        group = record["groups"][list(record["group_accuracy"]).index(worst)]
        sentence += f", and on {percent(group['accuracy'])} of its worst group, {group_name(group)}"
    return f"{sentence}."


def _recall_sentence(name: str, record: Record) -> str | None:
    """How many images of the class in --recall the model's threshold catches."""
    label = record["threshold"] and record["threshold"]["label"]
    if label not in record["class_recall_interval"]:
        return None
    recall, (low, high) = record["class_recall"][label], record["class_recall_interval"][label]
    sentence = (
        f"At its threshold, {name} catches {percent(recall)} of {label!r} (95% interval "
        f"{percent(low)} to {percent(high)})"
    )
    groups = [g for g in record.get("groups", ()) if g["class"] == label and g["counted"]]
    if len(groups) > 1:
        sentence += f", at least {percent(min(g['accuracy'] for g in groups))} in each condition"
    if (specificity := record["class_specificity"][label]) is not None:
        sentence += f", and gives that label to {percent(1 - specificity)} of the other images"
    return f"{sentence}."


def _comparison_sentence(comparison: Record) -> str:
    first, second, overall = (comparison[key] for key in ("first", "second", "accuracy"))
    difference, (low, high) = overall["difference"], overall["interval"]
    if difference < 0:
        first, second, difference, low, high = second, first, -difference, -high, -low
    interval = f"95% interval {100 * low:z.0f} to {100 * high:z.0f}"
    if low > 0:
        return f"Overall, {second} is {100 * difference:.0f} points ahead of {first} ({interval})."
    return (
        f"These images do not show whether {second} or {first} is better overall: the difference "
        f"is {100 * difference:.0f} points ({interval})."
    )


def drift_sentence(one: Answered) -> str:
    """Whether the batch has moved from a model's training images, and how."""
    status = status_of(one.changes)
    if status == "not_checked":
        return f"The images were not compared with the training images. {one.changes[0].sentence}"
    if status == "clear":
        clear = [change.cue for change in one.changes if change.status == "clear"]
        return f"No change from the training images was found in {listed(clear)}."
    found = [change for change in one.changes if change.status == "found"]
    # Nearly any change moves the features too, so they are named only if nothing else is.
    named = [change for change in found if change.cue != "features"] or found
    named.sort(key=lambda change: -change.strength)
    clauses = "; ".join(str(change.headline) for change in named)
    return f"The images have moved from the training images: {clauses}."


def _drift_sentence_of_all(outcome: Outcome) -> str:
    """That of the model with the strongest change, or else of the first that could be checked."""

    def concern(one: Answered) -> tuple[float, bool]:
        return max(c.strength for c in one.changes), status_of(one.changes) != "not_checked"

    return drift_sentence(max(outcome.models, key=concern))


def finding(outcome: Outcome) -> str:
    """The opening paragraph."""
    records, sentences = outcome.results["models"], []
    if outcome.is_labelled:
        sentences += [_accuracy_sentence(name, record) for name, record in records.items()]
        first = next(iter(records))
        compared = [one for one in outcome.results["comparisons"] if one["first"] == first]
        sentences += map(_comparison_sentence, compared)
        sentences += filter(None, (_recall_sentence(*pair) for pair in records.items()))
    return " ".join([*sentences, _drift_sentence_of_all(outcome)])
