"""What to collect and what to run next, when a repair is partial."""

import shlex
from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.sentences import count_to_collect, noun_of, what_to_collect
from shortcut_core.methods.fix.diagnosis import Diagnosis
from shortcut_core.report.wording import listed


@dataclass(frozen=True)
class Advice:
    """The verdict's words for each cue, and its closing sentences if the repair falls short."""

    nouns: dict[str, str]
    next_steps: str


def _collect(target: Detection, diagnosis: Diagnosis) -> str:
    rule, audit = target.rules[0], diagnosis.audit
    name, images = audit.classes[rule.label], int(np.sum(audit.pool.labels == rule.label))
    share = float(rule.described[0][target.split.labels == rule.label].mean())
    if sentence := what_to_collect(target.reading, name, images, share):
        return sentence
    return (
        f"Collect about {count_to_collect(images, share):,} images of {name!r} with "
        f"{target.cue.noun} as the other classes have it, and as many of those with it as "
        f"{name!r} has."
    )


def _command(data: str, *flags: str) -> str:
    return f"`{shlex.join(['shortcut', 'fix', data, *flags])}`"


def advise(diagnosis: Diagnosis, data: str, reads_text: bool) -> Advice:
    """`data` is the path that the user gave, or a word for it."""
    targets, case = diagnosis.plan.targets, diagnosis.case
    nouns = {}
    for cue in diagnosis.plan.cues:
        first = next(target for target in targets if target.cue.name == cue)
        nouns[cue] = noun_of(first.cue, first.finding.phrase)
    if targets:
        steps = [_collect(targets[0], diagnosis)]
    else:
        classes = listed([repr(name) for name in diagnosis.audit.classes])
        steps = [f"Collect about 20 images each of {classes}, of the kind that goes wrong."]
    steps.append(f"Then run {_command(data, '--examples=FOLDER')}.")
    if reads_text and case is not None and case.names is None:
        steps.append(
            "If everyday words describe the classes, try "
            f"{_command(data, '--class_names=CLASS=WORDS,...')} first."
        )
    elif diagnosis.names_describe and not reads_text:
        steps.append(
            f"The class names describe these images, so try {_command(data, '--backbone=siglip')} "
            "first."
        )
    return Advice(nouns, " ".join(steps))
