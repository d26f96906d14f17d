"""The data audit: does any cue alone predict the label?"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.checks import checks_named
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.kind_causes import one_cause_first
from shortcut_core.audit.kinds import verdict_on_kinds
from shortcut_core.audit.sampling import deal_folds, sample_by_class
from shortcut_core.audit.statistics import wilson
from shortcut_core.audit.stored import stored_array, stored_readings
from shortcut_core.audit.verdicts import checked_labels, verdict_on
from shortcut_core.base.rows import Rows, chunks, subset
from shortcut_core.config.thresholds import (
    FEWEST_IMAGES,
    PHRASES_A_CLASS,
    SAMPLED_IMAGES,
    UNDECIDED_STRENGTH,
)
from shortcut_core.cues.cue import Cue, Evidence, Features, NotMeasurable, Precedence
from shortcut_core.cues.overlay import STUDIED_IMAGES
from shortcut_core.cues.registry import CUES
from shortcut_core.cues.templates import FEWEST_MEMBERS
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.copies import find_copies
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.leaks.leak import AllImages, Overlap
from shortcut_core.leaks.registry import LEAKS
from shortcut_core.report.finding import Finding, as_strength
from shortcut_core.report.wording import listed
from shortcut_core.runtime.stages import Stage, stage_name

MOST_FINDINGS = 6  # For one cue.
STATUS_ORDER = ("found", "clear", "not_checked")


@dataclass(frozen=True)
class DataAudit:
    """What the data audit found.

    Attributes:
      findings: At least one for every cue that was checked. Those that were found come first, with
        causes before their side effects.
      detections: The findings about cues that could be measured, in the same order.
      overlaps: The findings about leaks.
      classes: The class names.
      pool: The training images: "train", and then the splits that were carved from it.
      everything: The pool and then all other images, each with a name for the report.
      splits: The split of each image in `everything`.
      given_splits: The split in which the user gave each. Carved splits count as "train".
      sampled: The positions in the pool of the images whose pixels were checked.
      measured: Every reading that was tested. `detections` are those worth reporting.
      words: The phrases that were tried on the images, if any.
      stage: Where costly results that depend on this audit's sample are stored, if anywhere.
    """

    findings: tuple[Finding, ...]
    detections: tuple[Detection, ...]
    overlaps: tuple[Overlap, ...]
    classes: tuple[str, ...]
    pool: Split
    everything: Split
    splits: np.ndarray
    given_splits: np.ndarray
    sampled: np.ndarray
    measured: tuple[Detection, ...]
    words: Phrasebook | None = None
    stage: Stage | None = None

    @property
    def cluster(self) -> Detection | None:
        """The detection of `cluster`, whatever its status, if the clusters follow the classes."""
        return next((d for d in self.detections if d.reading.kinds), None)

    def stored(self, title: str, inputs: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """The array that `compute` returns, kept in the stage under `title` and JSON `inputs`."""
        return stored_array(self.stage, title, inputs, compute)

    def remeasured(self, detection: Detection, split: Split) -> Rows:
        """A detection's measures of any images, [N, k]. Its reading must have `remeasure`.

        They are read from the stage's disk, since an embedding of every image may fill the memory.
        """
        measure = detection.reading.remeasure
        assert measure is not None
        parts = (measure(part) for part in chunks(split.images))
        if self.stage is None:
            return np.vstack(list(parts))
        name = stage_name("measures", detection.identity, split.fingerprint())
        return self.stage.rows(f"{name}.npy", lambda: parts)

    def for_pool(self, detection: Detection, values: np.ndarray, count: int) -> Rows:
        """Expands `values`, with a row for each of a detection's images, to `count` rows.

        Those are the pool's images, and then any others. An image outside the sample takes the row
        of a copy in the sample, or else NaN.
        """
        copies = np.unique(self.pool.copies, return_inverse=True)[1]
        row_of_copy = np.full(copies.max() + 1, -1)
        row_of_copy[copies[detection.positions]] = np.arange(len(detection.positions))
        rows = np.pad(row_of_copy[copies], (0, count - len(copies)), constant_values=-1)
        then_nan = np.pad(values.astype(np.float32), [(0, 1), (0, 0)], constant_values=np.nan)
        return subset(then_nan, rows)


def with_names(split: Split, name: str) -> Split:
    """The split, with names such as "train[12]" if its images have no files."""
    if split.names is not None:
        return split
    names = np.array([f"{name}[{index}]" for index in range(len(split))], object)
    return dataclasses.replace(split, names=names)


def _too_few_images(cue: Cue) -> Finding:
    sentence = (
        f"There are too few images to check {cue.noun}. The check needs two classes with "
        f"{FEWEST_IMAGES} distinct training images each."
    )
    return Finding(cue.name, "data", "not_checked", sentence)


def _check(
    cue: Cue,
    evidence: Evidence,
    named: Split,
    positions: np.ndarray,
    cue_count: int,
    stage: Stage | None,
) -> list[Detection] | Finding:
    """Measures and tests one cue. If it has no readings, returns a finding that says why.

    The significance level is divided among `cue_count` cues.
    """
    if cue.needs_encoder and evidence.features is None:
        sentence = f"The check for {cue.noun} needs a pretrained --backbone."
        return Finding(cue.name, "data", "not_checked", sentence)
    try:
        readings = stored_readings(stage, cue, evidence)
    except NotMeasurable as reason:
        return Finding(cue.name, "data", "not_checked", str(reason))
    if readings and readings[0].precedence == Precedence.KIND:
        return [verdict_on_kinds(cue, readings[0], evidence, named, positions)]
    # A cue that searches class by class has made one test a class, however few readings it gives.
    by_class = any(reading.about is not None for reading in readings)
    tests = cue_count * (len(evidence.classes) if by_class else len(readings))
    judged = [verdict_on(cue, reading, evidence, named, positions, tests) for reading in readings]
    return [detection for detection in judged if detection] or _nothing_seen(cue, evidence)


def _nothing_seen(cue: Cue, evidence: Evidence) -> Finding:
    """The finding of a search with no result. Its interval allows for a mark in few images."""
    counts = np.bincount(evidence.split.labels)
    studied = min(STUDIED_IMAGES, int(counts[counts >= FEWEST_IMAGES].min()) // 2)
    highest = as_strength(wilson(FEWEST_MEMBERS - 1, studied)[1])
    if highest >= UNDECIDED_STRENGTH:
        sentence = (
            f"The search did not find {cue.noun}, but a class has too few images to rule it out."
        )
        return Finding(cue.name, "data", "not_checked", sentence)
    sentence = f"The search did not find {cue.noun} in any class."
    return Finding(cue.name, "data", "clear", sentence, 0.0, (0.0, highest))


def _strongest_per_class(found: Sequence[Detection], most: int) -> list[Detection]:
    """Keeps a finding while one of its classes has fewer than `most` stronger ones."""
    kept, counts = [], Counter[str]()
    for detection in found:
        if any(counts[name] < most for name in detection.finding.classes):
            kept.append(detection)
        counts.update(detection.finding.classes)
    return kept


def _worth_reporting(cue: Cue, detections: Sequence[Detection], classes: int) -> list[Detection]:
    """The strongest detections that were found, or else the one with the highest upper bound.

    Those of the user's own phrases are always kept.
    """
    found = sorted(
        (d for d in detections if d.is_found), key=lambda d: (-d.finding.strength, d.precedence)
    )
    if not found:
        kept = [max(detections, key=lambda d: d.finding.interval[1])]
    elif cue.is_one_thing:  # With two classes, a finding about one is also about the other.
        kept = found[:1] if classes == 2 else _strongest_per_class(found, 1)
    elif found[0].reading.phrase:
        kept = _strongest_per_class(found, PHRASES_A_CLASS)
    else:
        kept = found[:MOST_FINDINGS]
    return kept + [d for d in detections if d.reading.is_asked and all(d is not k for k in kept)]


def _small_classes(dataset: Dataset, labels: np.ndarray, cues: Sequence[Cue]) -> list[Finding]:
    """A `not_checked` finding for each cue, naming the classes that are too small to test."""
    checked = checked_labels(labels)
    names = [repr(dataset.classes[c]) for c in np.unique(labels) if c not in checked]
    if not names or len(checked) < 2:
        return []
    classes = tuple(dataset.classes[c] for c in np.unique(labels) if c not in checked)
    sentence = (
        f"Classes with under {FEWEST_IMAGES} distinct images were not checked: {listed(names)}."
    )
    return [Finding(cue.name, "data", "not_checked", sentence, classes=classes) for cue in cues]


def trained_splits(dataset: Dataset) -> list[str]:
    """The names of the training split, and of those that were carved from it."""
    return ["train", *(name for name in dataset.splits if name in dataset.carved)]


def all_splits(
    dataset: Dataset, trained: Sequence[str] | None = None
) -> list[tuple[str, str, Split]]:
    """The `trained` splits, then the others, then the images that were left out as leaks.

    Each comes with its name, and with the name of the split in which the user gave its images.
    """
    trained = trained or trained_splits(dataset)
    parts = [
        (name, "train" if name in trained else name, with_names(dataset.splits[name], name))
        for name in dict.fromkeys([*trained, *dataset.splits])
    ]
    return parts + [
        (name, name, with_names(split, f"{name}, left out"))
        for name, split in dataset.leaked.items()
    ]


def _all_images(
    dataset: Dataset, trained: Sequence[str]
) -> tuple[AllImages, np.ndarray, np.ndarray]:
    """The images of `all_splits` in one split, and each image's split and given split."""
    names, given_names, parts = zip(*all_splits(dataset, trained), strict=True)
    splits, given_splits = (
        np.repeat(np.array(one, object), list(map(len, parts))) for one in (names, given_names)
    )
    origins = np.where(np.isin(splits, trained), "train", splits)
    return AllImages(dataset, Split.joined(parts), origins), splits, given_splits


def audit_data(
    dataset: Dataset,
    features: Features | None,
    *,
    words: Phrasebook | None = None,
    only: Sequence[str] | None = None,
    cues: Sequence[str] | None = None,
    images: int = SAMPLED_IMAGES,
    seed: int = 0,
    stage: Stage | None = None,
) -> DataAudit:
    """Checks whether any cue alone predicts the training images' labels, and looks for leaks.

    Args:
      dataset: The data. The user's own validation and test splits are only searched for leaks.
      features: A pretrained backbone's features, which some cues need and others benefit from.
      words: The phrases to try. Its encoder also locates the subject, for cues that hide it.
      only: The splits to take as the training images, in this order. No other is then read, and
        no leak is looked for.
      cues: The names of the cues and leaks to check. None checks all.
      images: How many images to sample for the cues that look at pixels. 0 takes all.
      seed: For the sample and the folds.
      stage: Keeps the costly measures. Its name must depend on the sample and the encoders.
    """
    names = checks_named(cues)
    chosen = [CUES[name] for name in names if name in CUES]
    if only is not None:
        dataset = dataclasses.replace(
            dataset, splits={n: dataset.splits[n] for n in only}, leaked={}
        )
    trained = only or trained_splits(dataset)
    everything, splits, given_splits = _all_images(dataset, trained)
    pool = Split.joined([dataset.splits[name] for name in trained])
    sampled = sample_by_class(pool.labels, pool.copies, images, seed)

    def evidence_of(positions: np.ndarray) -> Evidence:
        split = pool.take(positions)
        folds = deal_folds(split.labels, split.sources, seed)
        sizes = np.bincount(pool.labels, minlength=len(dataset.classes)).tolist()
        return Evidence(
            split, dataset.classes, sizes, folds, features, seed, dataset.grey_ranges, words
        )

    pixels, headers = evidence_of(sampled), evidence_of(np.arange(len(pool)))
    has_enough = len(checked_labels(pool.labels[sampled])) >= 2
    measured: list[Detection] = []
    reported: list[Detection] = []
    others = []
    for cue in sorted(chosen, key=lambda cue: bool(cue.explains)):
        evidence, positions = (
            (pixels, sampled) if cue.in_pixels else (headers, np.arange(len(pool)))
        )
        named = everything.split.take(positions)
        # If a side effect of this cue was found, the audit already has a finding, and testing the
        # cue without a correction cannot add a false alarm.
        is_suspected = any(d.is_found and d.precedence in cue.explains for d in reported)
        cue_count = 1 if is_suspected else len(CUES)
        outcome = (
            _check(cue, evidence, named, positions, cue_count, stage)
            if has_enough
            else _too_few_images(cue)
        )
        if isinstance(outcome, Finding):
            others.append(outcome)
        else:
            measured += outcome
            reported += _worth_reporting(cue, outcome, len(dataset.classes))
    others += _small_classes(dataset, pool.labels[sampled], chosen)
    leaks = [LEAKS[name] for name in names if name in LEAKS and only is None]
    if leaks and dataset.published:  # Named benchmarks are loaded without a search for copies.
        copies = find_copies(everything.split.images, everything.split.digests)
        searched = dataclasses.replace(everything.split, ties=np.column_stack([copies, copies]))
        everything = dataclasses.replace(everything, split=searched)
    overlaps = [overlap for leak in leaks for overlap in leak.find(everything)]
    rest = [d for d in reported if not d.is_found]
    detections = [
        *one_cause_first([d for d in reported if d.is_found], seed, stage),
        *sorted(rest, key=lambda d: (STATUS_ORDER.index(d.finding.status), -d.finding.strength)),
    ]
    findings = [
        *(d.finding for d in detections),
        *(overlap.finding for overlap in overlaps),
        *others,
    ]
    findings.sort(key=lambda finding: STATUS_ORDER.index(finding.status))
    return DataAudit(
        findings=tuple(findings),
        detections=tuple(detections),
        overlaps=tuple(overlaps),
        classes=dataset.classes,
        pool=pool,
        everything=everything.split,
        splits=splits,
        given_splits=given_splits,
        sampled=sampled,
        measured=tuple(measured),
        words=words if has_enough and any(cue.needs_words for cue in chosen) else None,
        stage=stage,
    )
