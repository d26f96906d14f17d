"""Words a finding about the data. Each figure is of the very thing that its clause names."""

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
_WORTH_A_CLAUSE = 0.05  # How much all the measures must add to the one that is named.


def is_close(contrast: Contrast) -> bool:
    """Whether a cue that was not found still shows above chance."""
    return contrast.interval[0] > 0 and contrast.difference >= SMALLEST_STRENGTH


def _rates(flags: np.ndarray, own: np.ndarray) -> str:
    counts = Contrast.of(flags, own)
    return f"{percent(counts.rate)} of them, against {percent(counts.other_rate)} of the others"


def noun_of(cue: Cue, phrase: str | None) -> str:
    """What a sentence calls the cue, or one of its phrases."""
    return f"being shown {shown(phrase)}" if phrase else cue.noun


def count_to_collect(images: int, share: float) -> int:
    """Enough images without a cue for them to be _COLLECTED_SHARE of a class, as a round number.

    The class has so many `images`, of which `share` have the cue.
    """
    missing = images * (_COLLECTED_SHARE - (1 - share)) / (1 - _COLLECTED_SHARE)
    return max(_FEWEST_COLLECTED, int(float(f"{round(missing, -1):.2g}")))


def what_to_collect(reading: Reading, name: str, images: int, share: float) -> str | None:
    """A sentence on what a class lacks, if the reading is of a phrase."""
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
    trait, together = rule.plainest, f"{cue.noun} alone picks out {_rates(rule.flags, own)}"
    if trait is None and len(reading.measures) > 1:
        return f"Images of {name!r} differ from the others in several small ways: {together}"
    if trait is None:
        return f"Images of {name!r} {reading.measures[0].high}: {together}"
    measure = reading.measures[trait.column]
    phrase = measure.high if trait.is_high else measure.low
    sentence = f"Images of {name!r} {phrase}: that picks out {_rates(trait.flags, own)}"
    gain = Contrast.of(rule.flags, own).difference - Contrast.of(trait.flags, own).difference
    if gain >= _WORTH_A_CLAUSE:
        sentence += f"; by all its measures together, {together}"
    return sentence


def data_sentence(
    cue: Cue, reading: Reading, rules: Sequence[Rule], status: Status, evidence: Evidence
) -> str:
    """What was found of the first rule's class, or how near that came."""
    rule, classes, noun = rules[0], evidence.classes, noun_of(cue, reading.phrase)
    if status != "found" and not reading.is_asked:
        noun = cue.noun
    name, own = classes[rule.label], evidence.split.labels == rule.label
    if status == "found":
        sentence = _found(cue, reading, rule, name, own)
        if others := [repr(classes[other.label]) for other in rules[1:]]:
            sentence += f". {noun[0].upper()}{noun[1:]} also tells {listed(others)}"
        return sentence + "."
    highest = as_strength(rule.contrast.interval[1])
    if status == "not_checked":
        return (
            f"There are too few independent images to say whether {noun} tells the class: "
            f"for {name!r} its strength could be as high as {highest:.2f}."
        )
    if is_close(rule.contrast):
        return (
            f"For images of {name!r}, {noun_of(cue, reading.phrase)} picks out "
            f"{_rates(rule.flags, own)}, which is too little, or too near to chance, to count."
        )
    return (
        f"No class was told by {noun}. For {name!r}, the nearest, its strength is at most "
        f"{highest:.2f}."
    )
