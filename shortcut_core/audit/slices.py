"""How a model does on held-out images, and the sets of similar images on which it fails most.

`audit --model` and `evaluate` both score a model with `examine`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from shortcut_core.audit.data import with_names
from shortcut_core.audit.reliance import probabilities
from shortcut_core.audit.sampling import sample_by_class
from shortcut_core.audit.statistics import Contrast, wilson
from shortcut_core.config.thresholds import FALSE_ALARM_RATE, HAS_PHRASE
from shortcut_core.cues.cue import Features
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images.pixels import measure_each, resized
from shortcut_core.data.splits.subjects import is_private_column
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.evaluation.accuracy import score
from shortcut_core.evaluation.groups import has_few_values
from shortcut_core.models.predictor import Predictor
from shortcut_core.report.wording import percent, shown

NO_UNSEEN_IMAGES = (
    "Accuracy on unseen images was not checked: the data has no validation or test split of its "
    "own, and the model may have been trained on all of it."
)
_SLICE_IMAGES = 20  # On average.
_MOST_SLICES = 10  # Of one class.
_SMALLEST_SLICE = 5
_MOST_CLUSTERED = 4000  # Images of one class. Clustering takes memory in the square of this.
_REPORTED = 4
_SHOWN = 8
_NAMING_MARGIN = 0.35  # How much commoner a phrase must be in a cluster, to describe it.


@dataclass(frozen=True)
class Slice:
    """Held-out images of one class that look alike, or share a phrase or a value of a column."""

    label: str
    attribute: str | None  # Such as "site=north".
    phrase: str | None  # A phrase that describes all or most of the images.
    images: int
    errors: int
    interval: tuple[float, float]  # Of the error rate.
    stands_out: bool  # Whether it fails more than its class's other images, beyond chance.
    sentence: str
    shown: np.ndarray  # Positions in HeldOut.split, mistakes first.


@dataclass(frozen=True)
class HeldOut:
    """A model's answers on labelled images that it was not trained on."""

    name: str
    split: Split
    probabilities: np.ndarray
    recalls: dict[str, float]
    slices: tuple[Slice, ...]

    @property
    def balanced_accuracy(self) -> float:
        """The mean of the classes' recalls."""
        return float(np.mean(list(self.recalls.values())))

    @property
    def sentence(self) -> str:
        """The accuracy, for a reader."""
        worst = min(self.recalls, key=self.recalls.__getitem__)
        return (
            f"On {len(self.split):,} images of the {self.name} split, the model's accuracy is "
            f"{percent(self.balanced_accuracy)} as a mean over the classes, and "
            f"{percent(self.recalls[worst])} for {worst!r}, the lowest."
        )

    def record(self) -> dict[str, Any]:
        """What results.json holds."""
        assert self.split.names is not None
        slices = [
            {
                "class": found.label,
                "attribute": found.attribute,
                "phrase": found.phrase,
                "images": found.images,
                "errors": found.errors,
                "interval": found.interval,
                "stands_out": found.stands_out,
                "examples": self.split.names[found.shown].tolist(),
                "sentence": found.sentence,
            }
            for found in self.slices
        ]
        return {
            "status": "checked",
            "sentence": self.sentence,
            "split": self.name,
            "images": len(self.split),
            "balanced_accuracy": self.balanced_accuracy,
            "recall": self.recalls,
            "slices": slices,
        }


@dataclass(frozen=True)
class _Subset:
    members: np.ndarray
    attribute: str | None = None
    phrase: str | None = None


def _subsets(
    split: Split, embedding: np.ndarray, phrases: Mapping[str, np.ndarray]
) -> list[_Subset]:
    """Sets of similar images within each class, formed without the model's answers."""
    subsets = []
    for label in np.unique(split.labels):
        members = np.flatnonzero(split.labels == label)
        some = members[:: math.ceil(len(members) / _MOST_CLUSTERED)]
        count = min(_MOST_SLICES, len(some) // _SLICE_IMAGES)
        clusters = np.zeros(len(some), int)
        if count > 1:
            clusters = AgglomerativeClustering(count).fit_predict(embedding[some])
        subsets += [_Subset(some[clusters == cluster]) for cluster in np.unique(clusters)]
        subsets += [_Subset(members[has[members]], phrase=text) for text, has in phrases.items()]
        for name, column in split.attributes.items():
            if has_few_values(column) and not is_private_column(name):
                values = np.unique(column)
                subsets += [_Subset(members[column[members] == v], f"{name}={v}") for v in values]
    return [subset for subset in subsets if len(subset.members) >= _SMALLEST_SLICE]


def _naming_phrase(
    members: np.ndarray, rest: np.ndarray, phrases: Mapping[str, np.ndarray]
) -> str | None:
    """The phrase that most of a cluster has, and that sets it furthest apart from the `rest`."""
    margins = {
        text: has[members].mean() - (has[rest].mean() if len(rest) else 0)
        for text, has in phrases.items()
        if has[members].mean() > 0.5
    }
    best = max(margins, key=margins.__getitem__, default=None)
    return best if best and margins[best] >= _NAMING_MARGIN else None


def failing_slices(
    split: Split,
    answers: np.ndarray,
    embedding: np.ndarray,
    classes: tuple[str, ...],
    phrases: Mapping[str, np.ndarray],
) -> tuple[Slice, ...]:
    """The slices whose error rate is above the overall one, the most surely bad first.

    `phrases` marks the images that each phrase describes. A slice that mostly overlaps worse ones
    is left out.
    """
    wrong, subsets, found = answers != split.labels, _subsets(split, embedding, phrases), []
    for subset in subsets:
        members, phrase = subset.members, subset.phrase
        errors, label = int(wrong[members].sum()), split.labels[members[0]]
        if errors < 2 or errors / len(members) <= wrong.mean():
            continue
        own = np.flatnonzero(split.labels == label)
        contrast = Contrast.of(wrong[own], np.isin(own, members))
        mistaken = classes[np.bincount(answers[members][wrong[members]]).argmax()]
        kind = f"images of {classes[label]!r}"
        if subset.attribute:
            kind += f" with {subset.attribute}"
        elif phrase:
            kind += f" shown {shown(phrase)}"
        else:
            kind = f"similar {kind}" if len(members) < len(own) else kind
            if phrase := _naming_phrase(members, np.setdiff1d(own, members), phrases):
                kind += f", mostly shown {shown(phrase)}"
        sentence = f"The model is wrong on {errors} of {len(members)} {kind}"
        sentence += f", most often saying {mistaken!r}"
        if contrast.other_total:
            sentence += f", against {percent(contrast.other_rate)} of the rest of that class"
        failing = Slice(
            label=classes[label],
            attribute=subset.attribute,
            phrase=phrase,
            images=len(members),
            errors=errors,
            interval=wilson(errors, len(members)),
            stands_out=contrast.p_value * len(subsets) < FALSE_ALARM_RATE,
            sentence=sentence + ".",
            shown=members[np.argsort(~wrong[members], kind="stable")[:_SHOWN]],
        )
        found.append((failing, members))
    kept, is_covered = [], np.zeros(len(split), bool)
    for failing, members in sorted(found, key=lambda pair: -pair[0].interval[0]):
        if failing.attribute or is_covered[members].mean() <= 0.5:
            kept.append(failing)
            is_covered[members] = True
    return tuple(kept[:_REPORTED])


def examine(
    name: str,
    split: Split,
    classes: tuple[str, ...],
    scores: np.ndarray,
    answers: np.ndarray,
    features: np.ndarray | None,
    phrases: Mapping[str, np.ndarray] | None = None,
) -> HeldOut:
    """Scores a model's answers, and looks for slices that fail.

    Args:
      name: What reports call the images, such as "test".
      split: The images, each with a name.
      classes: The names of the labels.
      scores: The model's probabilities, [N, classes].
      answers: The classes that it gives, [N].
      features: [N, D], by which images are judged similar. Without them, thumbnails serve.
      phrases: As for `failing_slices`.
    """
    if features is None:
        embedding = measure_each(split.images, lambda image: resized(image, 6, 6).ravel().tolist())
    else:
        embedding = features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-6)
    by_class = score(scores, split.labels, classes, answers=answers).class_recall
    recalls = {label: recall for label, recall in by_class.items() if recall is not None}
    slices = failing_slices(split, answers, embedding, classes, phrases or {})
    return HeldOut(name, split, scores, recalls, slices)


def score_held_out(
    predictor: Predictor,
    dataset: Dataset,
    name: str,
    features: Features | None,
    images: int,
    seed: int,
    words: Phrasebook | None = None,
) -> HeldOut:
    """Examines a model on a sample of about `images` images of the split `name`."""
    whole = with_names(dataset.splits[name], name)
    split = whole.take(sample_by_class(whole.labels, np.arange(len(whole)), images, seed))
    scores = probabilities(predictor, split.images, dataset.classes)
    pooled = None if features is None else features.pooled(split.images)
    phrases = {}
    if words is not None:
        values = words.probabilities(split.images) * words.apply_to(split.images)
        columns = zip(words.phrases, values.T, strict=True)
        phrases = {phrase.text: column > HAS_PHRASE for phrase, column in columns}
    return examine(name, split, dataset.classes, scores, scores.argmax(1), pooled, phrases)
