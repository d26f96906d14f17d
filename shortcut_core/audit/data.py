"""The data audit: does any cue alone tell the class?"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.causes import causes_first
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.sampling import deal_folds, independent_units, sample_by_class
from shortcut_core.audit.statistics import as_strength, wilson
from shortcut_core.audit.thresholds import SAMPLED_IMAGES
from shortcut_core.audit.verdicts import FEWEST_IMAGES, UNDECIDED_ABOVE, checked_labels, judge
from shortcut_core.cues.cue import Cue, Evidence, Features, NotMeasurable
from shortcut_core.cues.finding import Finding
from shortcut_core.cues.overlay import STUDIED_IMAGES
from shortcut_core.cues.registry import CUES, cues_named
from shortcut_core.cues.templates import FEWEST_MEMBERS
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.copies import find_copies
from shortcut_core.report.wording import listed

MOST_FINDINGS = 6  # Of one cue.
_ALL_COMPARED = 10_000  # The search for near copies grows with the square of the images.
STATUS_ORDER = ("found", "clear", "not_checked")
_NO_OWN_SPLITS = "The data has no validation or test split of its own to compare with for copies."


@dataclass(frozen=True)
class DataAudit:
    """What the data audit found.

    Attributes:
      findings: At least one for every cue that was asked for. Those found come first, causes
        before their effects.
      detections: The findings that rest on a measure, in the same order.
      classes: The names of the labels.
      pool: The training images: "train", and then the splits that were carved from it.
      everything: The pool and then the user's other splits, each image with a name to show.
      splits: The split of each of those.
      copies: A number for each of those, which it shares with its copies.
      sampled: The positions in the pool of the images whose pixels were checked.
      measured: Every judged reading, of which `detections` are the ones worth reporting.
    """

    findings: tuple[Finding, ...]
    detections: tuple[Detection, ...]
    classes: tuple[str, ...]
    pool: Split
    everything: Split
    splits: np.ndarray
    copies: np.ndarray
    sampled: np.ndarray
    measured: tuple[Detection, ...]

    def for_pool(self, detection: Detection, values: np.ndarray) -> np.ndarray:
        """Spreads one row for each of a detection's images over the pool, as floats.

        An image takes the row of its measured copy, and NaN if it has none.
        """
        row_of_copy = np.full(self.copies.max() + 1, -1)
        row_of_copy[self.copies[detection.positions]] = np.arange(len(detection.positions))
        rows = row_of_copy[self.copies[: len(self.pool)]]
        spread = values[rows].astype(np.float32)
        spread[rows < 0] = np.nan
        return spread


def with_names(split: Split, name: str) -> Split:
    """The split, with names such as "train[12]" if its images have no files."""
    if split.names is not None:
        return split
    names = np.array([f"{name}[{index}]" for index in range(len(split))], object)
    return dataclasses.replace(split, names=names)


def _too_few(cue: Cue) -> Finding:
    sentence = (
        f"There are too few images to check {cue.noun}: it takes two classes with "
        f"{FEWEST_IMAGES} distinct training images each."
    )
    return Finding(cue.name, "data", "not_checked", sentence)


def _check(
    cue: Cue, evidence: Evidence, named: Split, positions: np.ndarray
) -> list[Detection] | Finding:
    """The cue's judged readings, or the finding that says why there are none."""
    try:
        readings = cue.measure(evidence)
    except NotMeasurable as reason:
        return Finding(cue.name, "data", "not_checked", str(reason))
    # A cue that searches class by class has tried every class, whatever it came back with.
    by_class = any(reading.about is not None for reading in readings)
    tests = len(CUES) * (len(evidence.classes) if by_class else len(readings))
    judged = [judge(cue, reading, evidence, named, positions, tests) for reading in readings]
    return [detection for detection in judged if detection] or _nothing_seen(cue, evidence)


def _nothing_seen(cue: Cue, evidence: Evidence) -> Finding:
    """A search with no candidate. It misses what only a few of the images it studied share."""
    counts = np.bincount(evidence.split.labels[evidence.origins == "train"])
    studied = min(STUDIED_IMAGES, int(counts[counts >= FEWEST_IMAGES].min()) // 2)
    highest = as_strength(wilson(FEWEST_MEMBERS - 1, studied)[1])
    if highest >= UNDECIDED_ABOVE:
        sentence = (
            f"There are too few images of a class to rule out {cue.noun}, though none showed."
        )
        return Finding(cue.name, "data", "not_checked", sentence)
    sentence = f"Nothing like {cue.noun} goes with any class."
    return Finding(cue.name, "data", "clear", sentence, 0.0, (0.0, highest))


def _worth_reporting(detections: Sequence[Detection]) -> list[Detection]:
    """Those found, or else the one that leaves most doubt. Both kinds of copies are kept."""
    found = [d for d in detections if d.finding.status == "found"]
    if detections[0].reading.twins is not None:
        return list(detections)
    if found:
        return sorted(found, key=lambda d: -d.finding.strength)[:MOST_FINDINGS]
    return [max(detections, key=lambda d: d.finding.interval[1])]


def _small_classes(dataset: Dataset, labels: np.ndarray, cues: Sequence[Cue]) -> list[Finding]:
    """Says, for each cue, which classes its verdict does not cover."""
    checked = checked_labels(labels)
    names = [repr(dataset.classes[c]) for c in np.unique(labels) if c not in checked]
    if not names or len(checked) < 2:
        return []
    classes = tuple(dataset.classes[c] for c in np.unique(labels) if c not in checked)
    sentence = f"With under {FEWEST_IMAGES} distinct images, {listed(names)} could not be checked."
    return [
        Finding(cue.name, "data", "not_checked", sentence, classes=classes)
        for cue in cues
        if cue.name != "duplicates"
    ]


def _straddling(dataset: Dataset, cues: Sequence[Cue], images: int) -> list[Finding]:
    """A patient or a camera in two of the user's splits leaks as a copy does."""
    if all(cue.name != "attribute" for cue in cues):
        return []
    findings = []
    for straddle in dataset.straddling:
        share = round(min(1.0, straddle.images / images), 3)
        findings.append(
            Finding("attribute", "data", "found", straddle.sentence, share, (share, share))
        )
    return findings


def _sample_with_copies(
    everything: Split, pooled: int, images: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Numbers for equal images, and a sample of the first `pooled` that holds no near copies."""
    copies = np.unique(everything.digests, return_inverse=True)[1]
    sampled = sample_by_class(everything.labels[:pooled], copies[:pooled], images, seed)
    some = everything.take(sampled)
    firsts = np.unique(find_copies(some.images, some.digests), return_index=True)[1]
    return copies, sampled[np.sort(firsts)]


def audit_data(
    dataset: Dataset,
    features: Features | None,
    *,
    only: Sequence[str] | None = None,
    cues: Sequence[str] | None = None,
    images: int = SAMPLED_IMAGES,
    seed: int = 0,
) -> DataAudit:
    """Checks whether any cue alone tells the class of the training images.

    Args:
      dataset: The data. Only `duplicates` judges the user's own validation and test splits.
      features: A pretrained backbone's features. Without them `concept` is not checked, and
        `background` goes by colors and roughness.
      only: The splits to take as the training images, in this order. No other is then read.
      cues: The names of the cues to check. None checks all.
      images: How many images to sample for the cues that look at pixels. 0 takes all.
      seed: For the sample and the folds.
    """
    chosen = cues_named(cues)
    trained = ["train", *(name for name in dataset.splits if name in dataset.carved)]
    order = [*trained, *(name for name in dataset.splits if name not in trained)]
    if only is not None:
        trained = order = list(only)
    parts = [dataset.splits[name] for name in order]
    joined = Split.joined(parts)
    named = Split.joined([with_names(dataset.splits[name], name) for name in order])
    splits = np.repeat(np.array(order, object), [len(part) for part in parts])
    origins = np.where(np.isin(splits, trained), "train", splits)
    pool = Split.joined(parts[: len(trained)])
    if CUES["duplicates"] in chosen or len(joined) <= _ALL_COMPARED:
        copies = find_copies(joined.images, joined.digests)
        sampled = sample_by_class(pool.labels, copies[: len(pool)], images, seed)
    else:
        copies, sampled = _sample_with_copies(joined, len(pool), images, seed)
    units = independent_units(joined, copies)

    def evidence_of(positions: np.ndarray) -> Evidence:
        split = joined.take(positions)
        folds = deal_folds(split.labels, units[positions], seed)
        return Evidence(
            split=split,
            classes=dataset.classes,
            folds=folds,
            origins=origins[positions],
            copies=copies[positions],
            units=units[positions],
            features=features,
            seed=seed,
            grey_ranges=dataset.grey_ranges,
        )

    pixels, headers = evidence_of(sampled), evidence_of(np.arange(len(joined)))
    has_enough = len(checked_labels(pool.labels[sampled])) >= 2
    measured: list[Detection] = []
    reported: list[Detection] = []
    others = _straddling(dataset, chosen, len(joined)) if only is None else []
    for cue in chosen:
        positions = sampled if cue.in_pixels else np.arange(len(joined))
        if not has_enough and cue.name != "duplicates":
            others.append(_too_few(cue))
            continue
        outcome = _check(
            cue, pixels if cue.in_pixels else headers, named.take(positions), positions
        )
        if isinstance(outcome, Finding):
            others.append(outcome)
        else:
            measured += outcome
            reported += _worth_reporting(outcome)
    if only is None and order == trained and CUES["duplicates"] in chosen:
        others.append(Finding("duplicates", "data", "not_checked", _NO_OWN_SPLITS))
    others += _small_classes(dataset, pool.labels[sampled], chosen)
    rest = [d for d in reported if d.finding.status != "found"]
    detections = [
        *causes_first([d for d in reported if d.finding.status == "found"]),
        *sorted(rest, key=lambda d: (STATUS_ORDER.index(d.finding.status), -d.finding.strength)),
    ]
    findings = [*(detection.finding for detection in detections), *others]
    findings.sort(key=lambda finding: STATUS_ORDER.index(finding.status))
    return DataAudit(
        findings=tuple(findings),
        detections=tuple(detections),
        classes=dataset.classes,
        pool=pool,
        everything=named,
        splits=splits,
        copies=copies,
        sampled=sampled,
        measured=tuple(measured),
    )
