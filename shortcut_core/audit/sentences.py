"""Writes the sentences of findings about the data."""

from collections.abc import Sequence

import numpy as np

from shortcut_core.audit.rules import Rule
from shortcut_core.audit.statistics import Contrast
from shortcut_core.config.thresholds import SMALLEST_STRENGTH
from shortcut_core.cues.cue import Cue, Evidence, Reading
from shortcut_core.report.finding import Status, as_strength
from shortcut_core.report.wording import listed, percent, shown

_COLLECTED_SHARE = 0.2
_FEWEST_COLLECTED = 20
_WORTH_MENTIONING = 0.05  # The strength that all measures must add to the best one.


def is_close(contrast: Contrast) -> bool:
    """Whether a cue that was not found is nevertheless above chance."""
    return contrast.interval[0] > 0 and contrast.difference >= SMALLEST_STRENGTH


def _rates(flags: np.ndarray, own: np.ndarray) -> str:
    counts = Contrast.of(flags, own)
    return f"{percent(counts.rate)} of them, and {percent(counts.other_rate)} of the other images"


def _capitalized(text: str) -> str:
    return text[0].upper() + text[1:]


def noun_of(cue: Cue, phrase: str | None) -> str:
    """What a sentence calls the cue, or one of its phrases."""
    return f"being shown {shown(phrase)}" if phrase else cue.noun


def count_to_collect(images: int, share: float) -> int:
    """How many images without a cue to add, rounded, so that they are _COLLECTED_SHARE of a class.

    The class now has `images` images, of which `share` have the cue.
    """
    missing = images * (_COLLECTED_SHARE - (1 - share)) / (1 - _COLLECTED_SHARE)
    return max(_FEWEST_COLLECTED, int(float(f"{round(missing, -1):.2g}")))


def what_to_collect(reading: Reading, name: str, images: int, share: float) -> str | None:
    """A sentence on which images to collect, if the reading is of a phrase."""
    if reading.phrase is None:
        return None
    count = count_to_collect(images, share)
    words = shown(reading.phrase)
    instead = f" ({shown(reading.instead)}, for instance)" if reading.instead else ""
    others = f"about {count:,} images of the other classes shown {words}"
    if 1 - share >= _COLLECTED_SHARE:
        return f"Collect {others}."
    own = f"about {count:,} images of {name!r} that are not shown {words}{instead}"
    return f"Collect {own}, and {others}."


def _found(cue: Cue, reading: Reading, rule: Rule, name: str, own: np.ndarray) -> str:
    """Quotes the best single measure with its rates, and adds the whole rule's if better."""
    trait, rates = rule.plainest, _rates(rule.flags, own)
    if trait is None:
        what = "differ from the others in several small ways"
        if len(reading.measures) == 1:
            what = reading.measures[0].high
        return f"Images of {name!r} {what}: a classifier on {cue.noun} alone flags {rates}."
    measure = reading.measures[trait.column]
    words = measure.high if trait.is_high else measure.low
    sentence = f"Images of {name!r} {words}: this is true of {_rates(trait.flags, own)}."
    gain = Contrast.of(rule.flags, own).difference - Contrast.of(trait.flags, own).difference
    if gain >= _WORTH_MENTIONING:
        sentence += f" A classifier on all measures of {cue.noun} together flags {rates}."
    return sentence


def data_sentence(
    cue: Cue, reading: Reading, rules: Sequence[Rule], status: Status, evidence: Evidence
) -> str:
    """The finding's sentence, about the first rule's class."""
    rule, classes, noun = rules[0], evidence.classes, noun_of(cue, reading.phrase)
    if status != "found" and not reading.is_asked:
        noun = cue.noun
    name, own = classes[rule.label], evidence.split.labels == rule.label
    if status == "found":
        sentence = _found(cue, reading, rule, name, own)
        if others := [repr(classes[other.label]) for other in rules[1:]]:
            sentence += f" {_capitalized(noun)} also predicts {listed(others)}."
        return sentence
    highest = as_strength(rule.contrast.interval[1])
    if status == "not_checked":
        return (
            f"There are too few independent images to say whether {noun} predicts the class: "
            f"for {name!r} its strength could be as high as {highest:.2f}."
        )
    if is_close(rule.contrast):
        return (
            f"Images of {name!r} differ slightly in {noun_of(cue, reading.phrase)}: a classifier "
            f"flags {_rates(rule.flags, own)}. That is too weak, or too close to chance, to count."
        )
    return (
        f"{_capitalized(noun)} does not predict any class. It comes closest for {name!r}, with a "
        f"strength of at most {highest:.2f}."
    )
