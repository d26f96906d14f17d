"""The model audit: does changing only a cue change the model's answer?"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.data import STATUS_ORDER, DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.pairs import Pairs, as_large, change, choose_pairs
from shortcut_core.audit.statistics import Contrast, as_strength
from shortcut_core.audit.thresholds import SWAPS
from shortcut_core.audit.verdicts import EXAMPLES, FALSE_ALARM_RATE
from shortcut_core.base.progress import bar
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import ComputedRows, Rows, slices
from shortcut_core.cues.cue import Cue, Precedence, Swap
from shortcut_core.cues.finding import Finding, Status
from shortcut_core.cues.registry import CUES, cues_named
from shortcut_core.data.images.reading import fit, to_pillow
from shortcut_core.models.predictor import Predictor

FEWEST_PAIRS = 20
SMALLEST_STRENGTH = 0.05  # The whole interval must lie above this.
UNDECIDED_ABOVE = 0.3
_BLOCK = 50
_PLAINLY_CLEAR = 0.08  # A test stops once its whole interval lies below this.
_SHOWN = 4


@dataclass(frozen=True)
class Flip:
    """One image whose answer followed the cue. Answers are a class and its probability."""

    name: str
    before: np.ndarray
    after: np.ndarray
    donor: np.ndarray
    donor_class: str
    answer_before: tuple[str, float]
    answer_after: tuple[str, float]


@dataclass(frozen=True)
class SwapTest:
    """How a model answered as one cue was swapped.

    Attributes:
      finding: The verdict.
      pairs: How many images were changed.
      followed: How many answers moved with the cue.
      opposed: How many moved against it.
      control: How many moved at all under the control.
      flips: A few of those that followed.
    """

    finding: Finding
    pairs: int
    followed: int
    opposed: int
    control: int
    flips: tuple[Flip, ...]


@dataclass(frozen=True)
class ModelAudit:
    """At least one finding for every cue that was asked for, and the tests behind them."""

    findings: tuple[Finding, ...]
    tests: tuple[SwapTest, ...]


def probabilities(predictor: Predictor, images: Rows, classes: Sequence[str]) -> np.ndarray:
    """The model's probabilities in the order of `classes`, for images of any one size."""
    shape, given = predictor.image_shape, images
    if tuple(images.shape[1:]) != shape:

        def fitted(asked: np.ndarray) -> np.ndarray:
            resized = [fit(to_pillow(image), shape) for image in given[asked]]
            return np.array(resized, np.uint8).reshape(len(asked), *shape)

        images = ComputedRows((images.shape[0], *shape), fitted)
    return predictor.probabilities(images)[:, [predictor.classes.index(name) for name in classes]]


def _edited(
    detection: Detection, pairs: Pairs, part: slice, kept: Sequence[Swap], seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Some pairs' hosts and donors, the hosts with the cue swapped, and their controls."""
    assert detection.swap is not None
    rng = generator("swap", seed, detection.finding.cue, part.start)
    hosts, donors, twins = (
        detection.split.images[positions[part]]
        for positions in (pairs.hosts, pairs.donors, pairs.twins)
    )
    swapped, controls = detection.swap(hosts, donors, rng), detection.swap(hosts, twins, rng)
    for index, host in enumerate(hosts):
        size = change(host, swapped[index])
        controls[index] = as_large(host, controls[index], size, detection.reading.mask)
    for restore in kept:
        swapped, controls = restore(swapped, hosts, rng), restore(controls, hosts, rng)
    return hosts, donors, swapped, controls


def _status(contrast: Contrast) -> Status:
    low, high = contrast.interval
    if low >= SMALLEST_STRENGTH and contrast.p_value * len(CUES) < FALSE_ALARM_RATE:
        return "found"
    return "clear" if high < UNDECIDED_ABOVE else "not_checked"


def _sentence(cue: Cue, status: Status, counts: np.ndarray) -> str:
    pairs, followed, opposed, control = counts
    figures = f"{followed:,} of {pairs:,} answers followed it"
    if opposed:
        figures += f", {opposed:,} went the other way"
    figures += f", and a control changed {control:,}"
    opening = {
        "found": f"The model relies on {cue.noun}",
        "clear": f"The model was not swayed by {cue.noun}",
        "not_checked": f"There are too few images to say whether the model relies on {cue.noun}",
    }
    return f"{opening[status]}: when that was swapped between images, {figures}."


def _test(
    predictor: Predictor,
    detection: Detection,
    classes: Sequence[str],
    pairs: Pairs,
    kept: Sequence[Swap],
    seed: int,
) -> SwapTest:
    assert detection.split.names is not None
    cue, counts = CUES[detection.finding.cue], np.zeros(4, int)
    flips: list[Flip] = []
    followers: list[int] = []
    for part in bar(slices(len(pairs), _BLOCK), f"Swapping {cue.name}"):
        hosts, donors, swapped, controls = _edited(detection, pairs, part, kept, seed)
        before, after, control = (
            probabilities(predictor, images, classes) for images in (hosts, swapped, controls)
        )
        old, new = before.argmax(1), after.argmax(1)
        gained = (new == pairs.labels[part]).astype(int) - (old == pairs.labels[part])
        moved = np.where(pairs.adds[part], gained, -gained)
        counts += [len(old), np.sum(moved > 0), np.sum(moved < 0), np.sum(control.argmax(1) != old)]
        followers += (part.start + np.flatnonzero(moved > 0)).tolist()
        flips += [
            Flip(
                name=str(detection.split.names[pairs.hosts[part][index]]),
                before=hosts[index].copy(),
                after=swapped[index].copy(),
                donor=donors[index].copy(),
                donor_class=classes[detection.split.labels[pairs.donors[part][index]]],
                answer_before=(classes[old[index]], float(before[index].max())),
                answer_after=(classes[new[index]], float(after[index].max())),
            )
            for index in np.flatnonzero(moved > 0)[: _SHOWN - len(flips)]
        ]
        total, followed, opposed, changed = map(int, counts)
        contrast = Contrast(followed, total, min(total, opposed + changed), total)
        if contrast.interval[1] < _PLAINLY_CLEAR:
            break
    status = _status(contrast)
    is_found = status == "found"
    pulling = np.bincount(pairs.labels[followers], minlength=len(classes))
    finding = Finding(
        cue=cue.name,
        scope="model",
        status=status,
        sentence=_sentence(cue, status, counts),
        strength=as_strength(contrast.difference),
        interval=(as_strength(contrast.interval[0]), as_strength(contrast.interval[1])),
        classes=tuple(classes[c] for c in np.argsort(-pulling) if pulling[c] and is_found),
        examples=tuple(
            str(detection.split.names[host])
            for host in pairs.hosts[followers[:EXAMPLES]]
            if is_found
        ),
        close=status == "clear" and contrast.interval[0] > 0,
    )
    return SwapTest(finding, total, followed, opposed, changed, tuple(flips) if is_found else ())


def _why_not(cue: Cue, data: DataAudit) -> str:
    if not cue.in_pixels:
        return f"A model sees only pixels, so {cue.noun} cannot be changed by itself."
    reasons = [f for f in data.findings if f.cue == cue.name]
    if reasons and reasons[0].status == "clear":
        return f"The data showed nothing like {cue.noun}, so there was none to swap."
    if reasons and reasons[0].status == "not_checked":
        return reasons[0].sentence
    return f"The data was not checked for {cue.noun}, or has too few images to swap it between."


def _with_cause(test: SwapTest, detection: Detection, relied_on: set[str]) -> SwapTest:
    cause = detection.finding.explained_by
    if test.finding.status != "found" or cause is None or cause not in relied_on:
        return test
    sentence = f"{test.finding.sentence} The swap may have carried {CUES[cause].noun} along."
    finding = dataclasses.replace(test.finding, explained_by=cause, sentence=sentence)
    return dataclasses.replace(test, finding=finding)


def _order(finding: Finding) -> tuple[int, bool, bool, float]:
    is_effect, is_concept = finding.explained_by is not None, finding.cue == "concept"
    return STATUS_ORDER.index(finding.status), is_effect, is_concept, -finding.strength


def no_verdict(cues: Sequence[str] | None = None) -> ModelAudit:
    """An audit that checks nothing, for a model that cannot be trusted to have been read right."""
    reason = "The model may have been misread, so it was not tested."
    findings = [Finding(cue.name, "model", "not_checked", reason) for cue in cues_named(cues)]
    return ModelAudit(tuple(findings), ())


def audit_model(
    predictor: Predictor,
    data: DataAudit,
    *,
    pairs: int = SWAPS,
    cues: Sequence[str] | None = None,
    seed: int = 0,
) -> ModelAudit:
    """Swaps each cue between the audited images, and counts the answers that follow it.

    The control swaps with an image that is alike in the cue, and is then made as large a change.
    The strength is the share of answers that followed, less those that went the other way and
    those that the control changed. The images do not depend on the model, so two models that are
    audited with one seed are compared on the same ones.

    Args:
      predictor: Any model with the data's classes. Only its answers are used.
      data: From `audit_data`.
      pairs: How many images to change for each cue.
      cues: The names of the cues to check. None checks all.
      seed: For the choice of images.
    """
    chosen = cues_named(cues)
    tests: list[SwapTest] = []
    marks: list[Detection] = []  # Frames and marks that the model follows.
    for detection in data.detections:
        name, is_found = detection.finding.cue, detection.finding.status == "found"
        is_searched = detection.reading.about is not None
        if CUES[name] not in chosen or detection.swap is None or (is_searched and not is_found):
            continue
        if name == "concept" and any(test.finding.cue == name for test in tests):
            continue  # Every class has one. The strongest stands for them.
        swaps = choose_pairs(detection, pairs, generator("pairs", seed, name))
        if len(swaps) < FEWEST_PAIRS:
            continue
        # A donor's surroundings would bring its logo along, so the host's is put back.
        kept = [m.swap for m in marks if m.swap and m.precedence < detection.precedence]
        relied_on = {test.finding.cue for test in tests if test.finding.status == "found"}
        test = _test(predictor, detection, data.classes, swaps, kept, seed)
        tests.append(_with_cause(test, detection, relied_on))
        if is_found and test.finding.status == "found":
            is_mark = detection.precedence <= Precedence.VARYING_MARK
            if is_mark and detection.finding.explained_by is None:
                marks.append(detection)
    tests.sort(key=lambda test: _order(test.finding))
    tested = {test.finding.cue for test in tests}
    untested = [
        Finding(cue.name, "model", "not_checked", _why_not(cue, data))
        for cue in chosen
        if cue.name not in tested
    ]
    return ModelAudit((*(test.finding for test in tests), *untested), tuple(tests))
