"""Suspects: possible shortcuts, each of which assigns a condition to every image.

A suspect may come from a cue's measures, from clusters in the features or from a column. All three
have one interface, so later steps do not depend on the source.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.sampling import deal_folds
from shortcut_core.audit.sentences import noun_of
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import Rows, in_parts, side_by_side, subset, subsets
from shortcut_core.conditions.clusters import Kinds, find_kinds, kinds_from_classes
from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.conditions.evidence import ImageEvidence, image_evidence
from shortcut_core.config.thresholds import WEAKEST_UNNAMED
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.pixels import intensity, measure_each, thumbnail
from shortcut_core.data.splits.carving import sample_positions
from shortcut_core.methods.estimator.case import reducer_of
from shortcut_core.report.wording import ORDINALS, listed

CLUSTER = "cluster"
FITTED_IMAGES = 4000
"""The size of the sample to which conditions are fitted, and on which they are tested."""
_CLIP = 3.0  # Standard deviations. A measure beyond this is an outlier.


def plain_features(images: Rows) -> np.ndarray:
    """Standardised grey thumbnails, which serve as features when there is no encoder."""

    def shapes(image: np.ndarray) -> list[float]:
        levels = intensity(thumbnail(image)).ravel()
        return ((levels - levels.mean()) / (levels.std() + 1e-3)).tolist()

    return measure_each(images, shapes)


@dataclass(frozen=True, eq=False)
class Pool:
    """The labelled images that `fix` may look at.

    Attributes:
      split: The training and validation images, followed by the user's examples.
      classes: The class names.
      is_learned: A mask of the images that repairs learn from: all but the validation images.
      is_example: A mask of the images that the user gave as examples.
      encode: Computes images' features, with an encoder that was not trained on these labels.
        None if there is no encoder.
      seed: For samples and folds.
      marks: For each cue that the user marked, 1 where an image has it, 0 where it lacks it, and
        -1 where the user did not say.
    """

    split: Split
    classes: tuple[str, ...]
    is_learned: np.ndarray
    is_example: np.ndarray
    encode: Callable[[Rows], np.ndarray] | None
    seed: int = 0
    marks: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def fitted_rows(self) -> np.ndarray:
        """The positions of the images that conditions are fitted to: a sample and all examples."""
        some = sample_positions(self.split.labels, FITTED_IMAGES, self.seed)
        return np.union1d(some, np.flatnonzero(self.is_example))

    def _raw_features(self, images: Rows) -> np.ndarray:
        return self.encode(images) if self.encode else plain_features(images)

    @cached_property
    def _scaling(self) -> Callable[[np.ndarray], np.ndarray]:
        raw = self._raw_features(subset(self.split.images, self.fitted_rows))
        return reducer_of(raw, [], self.seed).logits

    def features(self, images: Rows) -> np.ndarray:
        """The images' standardised features, [N, D]."""
        return self._scaling(self._raw_features(images)).astype(np.float32)

    def conditions(self, scores: np.ndarray) -> Conditions:
        """The conditions of the pool's images, from their scores [N, conditions]."""
        return Conditions.from_scores(scores, self.split.labels, len(self.classes))


class Suspect(ABC):
    """Something that is correlated with the class, and so may be a shortcut.

    Attributes:
      name: What --remove or --groups calls it.
      noun: What a sentence calls it, such as "the color".
      detections: The audit's findings that it is based on.
    """

    def __init__(
        self, pool: Pool, name: str, noun: str, detections: Sequence[Detection] = ()
    ) -> None:
        self.pool, self.name, self.noun, self.detections = pool, name, noun, detections

    @property
    @abstractmethod
    def conditions(self) -> Conditions:
        """The conditions of the pool's images. No image's own label decides its condition."""

    @property
    def validation(self) -> Conditions:
        """The conditions of the validation images."""
        return self.conditions.take(~self.pool.is_learned)

    @property
    def identity(self) -> list[str]:
        """A JSON value that changes when the pool's images or their conditions do."""
        codes = hashlib.sha256(self.conditions.codes.tobytes()).hexdigest()
        return [self.name, self.pool.split.fingerprint(), codes]

    @abstractmethod
    def scores(self, split: Split) -> np.ndarray | None:
        """The conditions' scores for other images, or None if they cannot be inferred."""

    @abstractmethod
    def describe(self, code: int) -> str:
        """Completes "These images ..." for one condition, as in "are of the first kind"."""

    @property
    def flag_value(self) -> str:
        """The value of --remove or --allow that names just this suspect."""
        phrases = [one.reading.phrase for one in self.detections]
        return phrases[0] if len(phrases) == 1 and phrases[0] else self.name

    @cached_property
    def image_evidence(self) -> ImageEvidence | None:
        """The tests of its conflicting images. None if it has none, or is too weak to test."""
        pool, conditions = self.pool, self.conditions
        if conditions.strength < WEAKEST_UNNAMED or not conditions.is_conflicting.any():
            return None
        rows = conditions.sample(FITTED_IMAGES, generator("evidence", pool.seed))
        split = pool.split.take(rows)
        return image_evidence(pool.features(split.images), conditions.take(rows), split.sources)

    @property
    def misleads_linear_head(self) -> bool:
        """Whether its conflicting images are convincing, and mislead a head on the features."""
        return self.image_evidence is not None and self.image_evidence.is_confirmed

    @cached_property
    def is_shown_by_images(self) -> bool:
        """Whether real images show it to be a shortcut, and not the class.

        Kinds are inferred from the features, so they must also mislead a head on those. Any other
        cue may be a whole network's shortcut, and yet hardly show in the features.
        """
        if self.name == CLUSTER:
            return self.misleads_linear_head
        return self.image_evidence is not None and self.image_evidence.is_convincing

    def sorts_like(self, other: "Suspect") -> bool:
        """Whether at least half of this suspect's conflicting images conflict with `other` too."""
        own = self.conditions.is_conflicting
        return bool(2 * np.sum(own & other.conditions.is_conflicting) >= own.sum())


class ColumnSuspect(Suspect):
    """Columns of the manifest. Each combination of their values is a condition."""

    def __init__(self, pool: Pool, columns: Sequence[str], given: Split) -> None:
        """`given` holds the pool's first images, with their columns."""
        super().__init__(pool, ",".join(columns), f"the {listed(columns)}")
        self._columns, self._given = columns, given
        self._values = np.unique(self._combined(given))

    def _combined(self, split: Split) -> np.ndarray:
        values = [split.attributes[name].astype(str).tolist() for name in self._columns]
        named = [[f"{n} {v!r}" for v in own] for n, own in zip(self._columns, values, strict=True)]
        return np.array([" and ".join(row) for row in zip(*named, strict=True)], str)

    @cached_property
    def conditions(self) -> Conditions:
        """An image that lacks the columns gets its class's commonest condition.

        An example that lacks them gets its class's rarest condition.
        """
        pool, known = self.pool, self.scores(self._given)
        assert known is not None
        shares = Conditions.from_scores(known, self._given.labels, len(pool.classes)).shares
        rest = shares[pool.split.labels[len(known) :]]
        guessed = np.where(pool.is_example[len(known) :], rest.argmin(1), rest.argmax(1))
        return pool.conditions(np.vstack([known, one_hot(guessed, len(self._values))]))

    def scores(self, split: Split) -> np.ndarray | None:
        """An image with a value that is not in the training data scores 0 for every condition."""
        if not set(self._columns) <= set(split.attributes):
            return None
        return (self._combined(split)[:, None] == self._values).astype(np.float32)

    def describe(self, code: int) -> str:
        return f"have {self._values[code]}"


class KindSuspect(Suspect):
    """The kinds of image: clusters in the encoder's features."""

    def __init__(self, pool: Pool, kinds: Kinds, examples_conflict: bool) -> None:
        super().__init__(pool, CLUSTER, "the kind of image")
        self._kinds, self._examples_conflict = kinds, examples_conflict
        self._cause: Suspect | None = None

    @classmethod
    def find(
        cls, pool: Pool, is_asked: bool, examples_conflict: bool = False
    ) -> "KindSuspect | None":
        """Looks for kinds that predict the class.

        Args:
          pool: The images.
          is_asked: Whether the user said that there is a shortcut. Each class then has a kind.
          examples_conflict: Whether the user said that every example goes against the shortcut.
        """
        split = pool.split.take(pool.fitted_rows)
        given = pool.features(split.images), split.labels, len(pool.classes), split.sources
        kinds = kinds_from_classes(*given) if is_asked else find_kinds(*given, pool.seed)
        if kinds and (is_asked or kinds.predicts_class):
            return cls(pool, kinds, examples_conflict)
        return None

    @cached_property
    def conditions(self) -> Conditions:
        pool, fitted = self.pool, self._kinds.conditions
        scores = np.empty((len(pool.split), fitted.scores.shape[1]), np.float32)
        others = np.setdiff1d(np.arange(len(scores)), pool.fitted_rows)
        scores[pool.fitted_rows], scores[others] = (
            fitted.scores,
            self.scores(pool.split.take(others)),
        )
        if self._examples_conflict:
            rows = np.flatnonzero(pool.is_example)
            scores[rows, fitted.usual[pool.split.labels[rows]]] = scores[rows].min(1) - 1e-3
        return pool.conditions(scores)

    def scores(self, split: Split) -> np.ndarray:
        parts = subsets(split.images, FITTED_IMAGES)
        scores = [self._kinds.scores(self.pool.features(images)) for images in parts]
        return np.vstack([np.empty((0, len(self._kinds.bias))), *scores])

    def describe(self, code: int) -> str:
        """Unless they have a name, the kinds are numbered in the order of their classes."""
        usual = self.conditions.usual.tolist()
        if self._cause and code in usual:
            return self._cause.describe(self._cause.conditions.usual[usual.index(code)])
        return f"are of the {ORDINALS[list(dict.fromkeys([*usual, code])).index(code)]} kind"

    def name_after(self, cause: Suspect) -> None:
        """Names and describes the kinds after the cue that the audit found to cause them."""
        self._cause, self.detections = cause, cause.detections
        self.name, self.noun = cause.name, cause.noun


class CueSuspect(Suspect):
    """The findings of one cue.

    Each class that carries the cue has a condition of its own, and the other classes share one.
    A logistic regression on the cue's measures alone predicts each image's condition.
    """

    def __init__(self, pool: Pool, audit: DataAudit, detections: Sequence[Detection]) -> None:
        first = detections[0]
        noun = noun_of(first.cue, first.reading.phrase)
        super().__init__(pool, first.cue.name, noun, detections)
        self._audit = audit
        self._carriers = sorted({rule.label for one in detections for rule in one.rules})
        self._condition_of_class = np.full(len(pool.classes), len(self._carriers))
        self._condition_of_class[self._carriers] = np.arange(len(self._carriers))

    @property
    def _can_remeasure(self) -> bool:
        return all(one.reading.remeasure for one in self.detections)

    def _remeasured(self, split: Split) -> Rows:
        return side_by_side([self._audit.remeasured(one, split) for one in self.detections])

    def _fit(self, measures: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Fits the logistic regression, and returns a function from measures to scores."""
        targets, width = self._condition_of_class[labels], self._condition_of_class.max() + 1
        if len(np.unique(targets)) < 2:
            return lambda given: one_hot(np.full(len(given), targets[0]), width)
        model: Pipeline = make_pipeline(
            StandardScaler(),
            FunctionTransformer(lambda values: np.clip(values, -_CLIP, _CLIP)),
            LogisticRegression(C=1 / measures.shape[1], class_weight="balanced", max_iter=300),
        ).fit(measures, targets)

        def scores(given: np.ndarray) -> np.ndarray:
            probabilities = model.predict_proba(given) @ one_hot(model.classes_, width)
            return np.log(probabilities + 1e-12)

        return scores

    def _audited(self) -> Rows:
        """The audit's own measures of the pool, with NaN for the images that it did not measure."""
        parts = []
        for one in self.detections:
            values = one.reading.values if one.reading.embedding is None else one.reading.embedding
            parts.append(self._audit.for_pool(one, values, len(self.pool.split)))
        return side_by_side(parts)

    @cached_property
    def conditions(self) -> Conditions:
        """Cross-validated predictions, which the user's marks overrule.

        An image that cannot be measured gets its class's usual condition.
        """
        pool, labels, measures = self.pool, self.pool.split.labels, self._audited()
        if self._can_remeasure and in_parts(lambda part: np.isnan(part).any(1), measures).any():
            measures = self._remeasured(pool.split)
        is_measured = in_parts(lambda part: np.isfinite(part).all(1), measures)
        scores = one_hot(self._condition_of_class[labels], self._condition_of_class.max() + 1)
        folds = deal_folds(labels, pool.split.sources, pool.seed)
        fitted = pool.fitted_rows[is_measured[pool.fitted_rows]]
        for fold in np.unique(folds[is_measured]):
            if len(known := fitted[folds[fitted] != fold]):
                held = np.flatnonzero(is_measured & (folds == fold))
                model = self._fit(measures[known], labels[known])
                scores[held] = in_parts(model, subset(measures, held))
        if (marks := pool.marks.get(self.name)) is not None and scores.shape[1] == 2:
            carrying = self._condition_of_class[self.detections[0].rules[0].label]
            is_marked, codes = marks >= 0, np.where(marks == 1, carrying, 1 - carrying)
            scores[is_marked] = np.ptp(scores) * (one_hot(codes[is_marked], 2) - 1)
        return pool.conditions(scores)

    @cached_property
    def _score_measures(self) -> Callable[[np.ndarray], np.ndarray]:
        """The regression for new images.

        It is fitted to fresh measures, since the audit may have measured the original files.
        """
        known = self.detections[0].split
        return self._fit(self._remeasured(known)[:], known.labels)

    def scores(self, split: Split) -> np.ndarray | None:
        if not (self._can_remeasure and len(split)):
            return None
        return in_parts(self._score_measures, self._remeasured(split))

    def describe(self, code: int) -> str:
        first, classes = self.detections[0], self.pool.classes
        trait = first.rules[0].plainest
        if trait is None or self._condition_of_class.max() > 1:
            names = [
                repr(classes[label]) for label in np.flatnonzero(self._condition_of_class == code)
            ]
            return f"have {first.cue.noun} that is typical of {listed(names)}"
        measure = first.reading.measures[trait.column]
        words, opposite = (measure.high, measure.low)[:: 1 if trait.is_high else -1]
        assert words is not None
        if code == self._condition_of_class[first.rules[0].label]:
            return words
        is_state = words.startswith("are ")
        return opposite or (words.replace("are ", "are not ", 1) if is_state else f"do not {words}")
