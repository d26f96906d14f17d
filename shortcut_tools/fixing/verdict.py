"""The verdict in three sentences: what was found, which model to use, and the next step."""

from dataclasses import dataclass

import numpy as np

from shortcut_core.cues.registry import CUES
from shortcut_core.methods.fix.status import Status
from shortcut_core.methods.fix.suspects import CLUSTER, Suspect
from shortcut_core.report.wording import listed, percent
from shortcut_tools.fixing.advice import images_to_collect, question_about
from shortcut_tools.fixing.outcome import Outcome

_NUMBERS = {2: "two", 3: "three", 4: "four", 5: "five", 6: "six"}
_GOOD_ENOUGH = 0.95  # On images that go against the shortcut. More of them would add little.


@dataclass(frozen=True)
class Verdict:
    """The `status` of results.json, and the sentences that the terminal, page and card share."""

    status: Status
    text: str
    is_warning: bool  # Whether anyone who uses the fixed model should read it.


def _association(suspect: Suspect) -> str:
    conditions, classes = suspect.conditions, suspect.pool.classes
    label = int(np.argmax(np.round(conditions.shares - conditions.shares.mean(0), 6).max(1)))
    if suspect.detections:
        label = suspect.detections[0].rules[0].label
    code, others = conditions.usual[label], np.delete(conditions.sizes, label, 0).sum(0)
    elsewhere = others[code] / max(1, others.sum())
    sentence = (
        f"{percent(conditions.shares[label, code])} of the {classes[label]!r} images "
        f"{suspect.describe(code)}, against {percent(elsewhere)} of the rest."
    )
    if suspect.name != CLUSTER:
        return sentence[0].upper() + sentence[1:]
    count = conditions.sizes.shape[1]
    return f"Your images are of {_NUMBERS.get(count, count)} kinds: {sentence}"


def _found(outcome: Outcome, named: list[str]) -> str:
    plan, findings = outcome.diagnosis.plan, outcome.diagnosis.audit.findings
    if plan.lead:
        return _association(plan.lead)
    if outcome.is_unchecked:
        return "There are too few images to check any cue, so a shortcut may remain."
    if named:
        nouns = [CUES[name].noun if name in CUES else repr(name) for name in named]
        return f"The audit could not find {listed(nouns)}."
    small = dict.fromkeys(c for f in findings if f.status == "not_checked" for c in f.classes)
    if small:
        names = listed(list(map(repr, small)))
        return f"No shortcut was found, but there are too few images to check {names}."
    if plan.left:
        nouns = [CUES[name].noun for name in plan.left]
        return f"No shortcut was found, apart from what was left as it is: {listed(nouns)}."
    return "No shortcut was found by the checks that the report lists."


def _on_conflicting(outcome: Outcome) -> str | None:
    """Both models' accuracy on the images that go against the shortcut, if there are any."""
    comparison = outcome.comparison
    if comparison is None or not (count := comparison.against.images):
        return None
    before, after = (side["accuracy"] for side in vars(comparison.against).values())
    if outcome.is_edited:
        images = f"{count:,} images edited to go against this shortcut"
    else:
        images = f"{count:,} images that go" if count > 1 else "one image that goes"
        images = f"the {images} against this shortcut"
    figures = f"on {images} it is right {after:.0%} of the time"
    return (
        f"{figures}, where the baseline is right {before:.0%}" if outcome.choice.method else figures
    )


def _fall(outcome: Outcome, split: str) -> str:
    fixed = outcome.models["fixed"]
    return (
        f"it falls from {fixed['validation_accuracy']:.0%} on validation images to "
        f"{fixed['accuracy']:.0%} on {split} images"
    )


def _on_repaired_model(outcome: Outcome, split: str) -> str:
    status, figures, comparison = outcome.status, _on_conflicting(outcome), outcome.comparison
    if status == "not_repaired":
        assert comparison is not None
        fall = f"{-100 * comparison.gain.value:z.0f} points"
        return f"Use models/baseline: the repair lowered the groups' mean accuracy by {fall}."
    if outcome.falls_on_test:
        return f"Use models/fixed with care: {_fall(outcome, split)}."
    if status == "partly_repaired":
        opening = "Use models/fixed, though it still makes some use of the shortcut"
        return (
            f"{opening}: {figures}."
            if figures and not outcome.missed_classes
            else "Use models/fixed with care."
        )
    if figures is None:
        return "Use models/fixed, though no image goes against this shortcut to prove the gain."
    if status == "likely_repaired" and comparison and comparison.gain.value <= 0:
        return f"Use models/fixed, though the held-out images show no gain: {figures}."
    if status == "likely_repaired":
        return f"Use models/fixed, which is probably better: {figures}."
    return f"Use models/fixed: {figures}."


def _on_baseline(outcome: Outcome, split: str) -> str:
    status, figures = outcome.status, _on_conflicting(outcome)
    if status == "undecided" and outcome.diagnosis.plan.lead:
        return (
            "The data cannot show whether that is a shortcut or part of the class, so models/fixed "
            "is still the baseline."
        )
    if outcome.falls_on_test:
        return f"Use models/fixed, the baseline, with care: {_fall(outcome, split)}."
    if status == "not_repaired":
        opening = "No repair did better, so models/fixed is the baseline"
        return f"{opening}: {figures}." if figures else f"{opening}."
    if figures:
        return f"Use models/fixed, the baseline, which does not rely on that: {figures}."
    accuracy = outcome.models["fixed"]["accuracy"]
    return (
        f"Use models/fixed, the baseline, which is right on {accuracy:.0%} of the {split} images."
    )


def _next_step(outcome: Outcome, to_label: int) -> str | None:
    status, lead = outcome.status, outcome.diagnosis.plan.lead
    if missed := outcome.missed_classes:
        names = listed(list(map(repr, missed)))
        return f"It never gets {names} right, so collect more of those images."
    if to_label:
        return f"Next, label the {to_label} images that the report shows."
    if status == "no_shortcut":
        return None
    if status == "undecided" and lead is None:
        return "Collect at least 20 images of each class."
    if status == "undecided" and lead:
        if outcome.alternative:
            return question_about(lead)
        return f"If it is a shortcut, collect {images_to_collect(outcome)}."
    purpose = "To be sure" if status == "likely_repaired" else "To do better"
    comparison = outcome.comparison
    if status == "repaired" and comparison and comparison.against.after["accuracy"] >= _GOOD_ENOUGH:
        return None
    return f"{purpose}, collect {images_to_collect(outcome)}."


def verdict(outcome: Outcome, named: list[str], split: str, to_label: int = 0) -> Verdict:
    """Words one seed's outcome.

    Args:
      outcome: What was done and measured.
      named: The cues in --remove.
      split: The name of the scored split.
      to_label: How many images the report asks the user to label.
    """
    on_model = _on_repaired_model if outcome.choice.method else _on_baseline
    sentences = [_found(outcome, named), on_model(outcome, split), _next_step(outcome, to_label)]
    is_fine = outcome.status in ("repaired", "likely_repaired", "no_shortcut")
    is_warning = not is_fine or bool(outcome.missed_classes)
    return Verdict(outcome.status, " ".join(filter(None, sentences)), is_warning)
