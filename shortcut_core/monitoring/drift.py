"""Says whether a batch of new images has moved from a model's training images, and how."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from shortcut_core.conditions.conditions import one_hot
from shortcut_core.evaluation.intervals import effective_count
from shortcut_core.monitoring.measures import MEASURES
from shortcut_core.monitoring.probes import Probed
from shortcut_core.monitoring.record import (
    Sample,
    TrainingRecord,
    count_groups,
    feature_statistics,
    group_statistics,
)
from shortcut_core.monitoring.reference import FEWEST_REFERENCE_IMAGES, Shifts
from shortcut_core.report.finding import Status, as_strength
from shortcut_core.report.wording import listed, percent

FEWEST_IMAGES = 30  # Independent ones, in a batch.
# Each cue's chance of a false alarm, which is divided among the cue's tests. The sum is 3%.
FALSE_ALARM_RATES = {
    "exposure": 0.003,
    "quality": 0.002,
    "color": 0.003,
    "conditions": 0.016,
    "features": 0.006,
}
# Images that are taken together share a day, a lot or a lamp, so unchanged batches differ by more
# than sampling explains. These allowances are in standard deviations of a single image. They also
# keep a very large batch from raising an alarm at a trivial change. They were set on solar cells
# from modules that were not trained on, whose features differ more than their pixel measures do.
_BETWEEN_BATCHES = {"pixels": 0.2, "conditions": 0.1, "features": 0.33}
_UNCHANGED = {
    "exposure": "No change was found in brightness or contrast.",
    "quality": "No change was found in sharpness.",
    "color": "No change was found in color.",
    "conditions": "No change was found in the mix of conditions.",
    "features": "No change was found in the model's features.",
}


@dataclass(frozen=True)
class Change:
    """The result of comparing one cue in a batch with the training images.

    Attributes:
      cue: exposure, quality, color, conditions or features.
      status: "found", "clear", or "not_checked" with the reason in `sentence`.
      sentence: The result, for a reader.
      strength: From 0 to 1, and 0 unless found. As in the audit it is Youden's J: how well the cue
        would tell an image of the batch from a training image.
      headline: If found, the result in a clause.
    """

    cue: str
    status: Status
    sentence: str
    strength: float = 0.0
    headline: str | None = None


def not_checked(reason: str) -> tuple[Change, ...]:
    """The result for every cue, where no comparison can be made."""
    return tuple(Change(cue, "not_checked", reason) for cue in FALSE_ALARM_RATES)


def status_of(changes: Sequence[Change]) -> Status:
    """The whole batch is clear if no cue changed, and at least one could be checked."""
    statuses = {change.status for change in changes}
    return "found" if "found" in statuses else "clear" if "clear" in statuses else "not_checked"


def check_batch(
    record: TrainingRecord, batch: Sample, classes: Sequence[str], has_color: bool = True
) -> tuple[Change, ...]:
    """One result for each cue. A change in the classes' shares alone is no change.

    Labels, if the batch has them, make the check of the conditions more sensitive.
    """
    count = effective_count(batch.sources)
    if count < FEWEST_IMAGES:
        size = f"only {len(batch.sources):,} images"
        if count < len(batch.sources):
            size = f"copies or related images, which count as only {count:,} independent ones"
        return not_checked(f"The batch has {size}, and the check needs {FEWEST_IMAGES}.")
    if not record.pixels.is_large_enough:
        return not_checked("The model had too few independent training images to compare with.")
    probed = record.probe(batch.features)
    pixels = record.pixels.compare(
        batch.measures, probed.predicted, count, _BETWEEN_BATCHES["pixels"]
    )
    changes = [_pixel_change(cue, pixels) for cue in ("exposure", "quality")]
    grey = Change("color", "not_checked", "The model takes grey images.")
    changes.append(_pixel_change("color", pixels) if has_color else grey)
    if not record.features.is_large_enough:
        reason = (
            f"The model had fewer than {FEWEST_REFERENCE_IMAGES} independent validation images "
            "to show what its features are like on new images."
        )
        return (*changes, *not_checked(reason)[len(changes) :])
    changes.append(_condition_change(record, probed, batch.labels, classes, count))
    return (*changes, _feature_change(record, batch.features, probed, count))


def _youden(deviations: float) -> float:
    """Youden's J between two normal distributions whose means are so many deviations apart."""
    return as_strength(2 * stats.norm.cdf(abs(deviations) / 2) - 1)


def _pixel_change(cue: str, shifts: Shifts) -> Change:
    own = [index for index, measure in enumerate(MEASURES) if measure.cue == cue]
    moved = [i for i in own if shifts.p_value[i] < FALSE_ALARM_RATES[cue] / (2 * len(own))]
    if not moved:
        return Change(cue, "clear", _UNCHANGED[cue])
    sizes = np.abs(shifts.excess / shifts.deviation)
    moved.sort(key=lambda index: -sizes[index])
    words = [MEASURES[i].high if shifts.excess[i] > 0 else MEASURES[i].low for i in moved]
    sentence = (
        f"The images {listed(list(dict.fromkeys(words)))} than the training images, by up to "
        f"{sizes[moved[0]]:.1f} standard deviations."
    )
    return Change(cue, "found", sentence, _youden(sizes[moved[0]]), f"they {words[0]}")


def _feature_change(
    record: TrainingRecord, features: np.ndarray, probed: Probed, count: int
) -> Change:
    values = feature_statistics(record.familiar, features, probed.distances)
    shifts = record.features.compare(values, probed.predicted, count, _BETWEEN_BATCHES["features"])
    # The distance gets half of the rate, and counts only if it rose. The components share the rest.
    rate = FALSE_ALARM_RATES["features"] / 2
    has_moved = shifts.p_value < rate / (2 * (values.shape[1] - 1))
    has_moved[0] = shifts.p_value[0] < rate and shifts.excess[0] > 0
    if not has_moved.any():
        return Change("features", "clear", _UNCHANGED["features"])
    size = float(np.abs(shifts.excess / shifts.deviation)[has_moved].max())
    sentence = (
        f"The model's features of the images have moved by {size:.1f} standard deviations from "
        "those of the training images."
    )
    headline = "the model's features of them differ"
    return Change("features", "found", sentence, _youden(size), headline)


def _condition_change(
    record: TrainingRecord,
    probed: Probed,
    labels: np.ndarray | None,
    classes: Sequence[str],
    count: int,
) -> Change:
    if not record.has_conditions:
        reason = "No conditions are known for this model. A new mix would show in the features."
        return Change("conditions", "not_checked", reason)
    if labels is None:
        reference, of_classes, predicted = record.groups, probed.balanced, probed.predicted
    else:
        reference, of_classes, predicted = (
            record.labelled_groups,
            one_hot(labels, len(classes)),
            labels,
        )
    values = group_statistics(record.group_sizes, of_classes, probed.conditions)
    shifts = reference.compare(values, predicted, count, _BETWEEN_BATCHES["conditions"])
    # The rare groups together get half of the rate. Only a rise counts, as any fall makes one.
    rates = np.full(values.shape[1], FALSE_ALARM_RATES["conditions"] / 2)
    rates[1:] /= len(rates) - 1
    if not np.any((shifts.excess > 0) & (shifts.p_value < rates)):
        return Change("conditions", "clear", _UNCHANGED["conditions"])
    counts = count_groups(of_classes.argmax(1), probed.conditions, record.group_sizes.shape)
    return _largest_rise(record, counts, classes, is_labelled=labels is not None)


def _largest_rise(
    record: TrainingRecord, counts: np.ndarray, classes: Sequence[str], is_labelled: bool
) -> Change:
    """Describes the group that has the most images beyond its share of its class in training.

    Without labels, both shares are the probes' own, so that their errors enter both alike.
    """
    sizes = record.group_sizes if is_labelled else record.probed_sizes
    before, now = (table / np.maximum(table.sum(1, keepdims=True), 1) for table in (sizes, counts))
    surplus = (now - before) * counts.sum(1, keepdims=True)
    label, code = np.unravel_index(surplus.argmax(), sizes.shape)
    name = repr(classes[label])
    images = f"the {name} images" if is_labelled else f"the images that look like {name}"
    headline = (
        f"{percent(now[label, code])} of {images} {record.descriptions[code]}, against "
        f"{percent(before[label, code])} in training"
    )
    # A difference of two shares is itself Youden's J. It is kept above 0, which means not found.
    strength = max(0.001, as_strength(now[label, code] - before[label, code]))
    sentence = f"The mix of conditions has changed: {headline}."
    return Change("conditions", "found", sentence, strength, headline)
