"""Words a finding about the data. Each figure is of the very thing that its clause names."""

from collections.abc import Sequence

import numpy as np

from shortcut_core.audit.rules import Rule
from shortcut_core.audit.statistics import Contrast
from shortcut_core.config.thresholds import SMALLEST_STRENGTH
from shortcut_core.cues.cue import Cue, Evidence, Reading
from shortcut_core.report.finding import Status, as_strength
from shortcut_core.report.wording import listed, percent

_WORTH_A_CLAUSE = 0.05  # How much all the measures must add to the one that is named.


def is_close(contrast: Contrast) -> bool:
    """Whether a cue that was not found still shows above chance."""
    return contrast.interval[0] > 0 and contrast.difference >= SMALLEST_STRENGTH


def _rates(flags: np.ndarray, own: np.ndarray) -> str:
    counts = Contrast.of(flags, own)
    return f"{percent(counts.rate)} of them, against {percent(counts.other_rate)} of the others"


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
    rule, classes = rules[0], evidence.classes
    name, own = classes[rule.label], evidence.split.labels == rule.label
    if status == "found":
        sentence = _found(cue, reading, rule, name, own)
        if others := [repr(classes[other.label]) for other in rules[1:]]:
            sentence += f". {cue.noun[0].upper()}{cue.noun[1:]} also tells {listed(others)}"
        return sentence + "."
    highest = as_strength(rule.contrast.interval[1])
    if status == "not_checked":
        return (
            f"There are too few independent images to say whether {cue.noun} tells the class: "
            f"for {name!r} its strength could be as high as {highest:.2f}."
        )
    if is_close(rule.contrast):
        return (
            f"For images of {name!r}, {cue.noun} picks out {_rates(rule.flags, own)}, which is "
            "too little, or too near to chance, to count."
        )
    return (
        f"No class was told by {cue.noun}. For {name!r}, the nearest, its strength is at most "
        f"{highest:.2f}."
    )
