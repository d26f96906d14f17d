"""Sorts real held-out images into those that go with the main cue and those that go against it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.memory import NO_MEMORY, Memory
from shortcut_core.audit.sampling import sample_by_class
from shortcut_core.base.rows import chunks
from shortcut_core.config.thresholds import GOES_AGAINST, SAMPLED_IMAGES
from shortcut_core.data.dataset import Split
from shortcut_core.evaluation.intervals import clustered_interval
from shortcut_core.models.predictor import Predictor

_FITTED_IMAGES = 600


def goes_against(
    known: np.ndarray, known_labels: np.ndarray, measures: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Whether a classifier of the cue's measures alone, fitted to `known`, points elsewhere."""
    scaler = StandardScaler().fit(known)
    model = LogisticRegression(C=10 / known.shape[1], class_weight="balanced", max_iter=300)
    model.fit(scaler.transform(known), known_labels)
    probabilities = model.predict_proba(scaler.transform(measures))
    is_own = model.classes_ == labels[:, None]
    own = np.sum(probabilities * is_own, 1)
    return is_own.any(1) & (own < GOES_AGAINST * probabilities.max(1))


def accuracy_record(right: np.ndarray, sources: np.ndarray) -> dict[str, Any]:
    """The count, the accuracy and its 95% interval, as results.json holds them."""
    if not len(right):
        return {"images": 0, "accuracy": None, "interval": None}
    interval = clustered_interval(right, sources)
    return {"images": len(right), "accuracy": float(right.mean()), "interval": interval}


@dataclass(frozen=True)
class RealGroups:
    """Unedited held-out images, and whether each goes `against` the cue."""

    cue: str
    split: Split
    against: np.ndarray

    @classmethod
    def infer(
        cls, targets: Sequence[Detection], held_out: Split, seed: int, memory: Memory = NO_MEMORY
    ) -> "RealGroups | None":
        """By all the readings of the first target's cue. None if it cannot measure new images."""
        main = [target for target in targets if target.cue is targets[0].cue]
        functions = [t.reading.remeasure for t in main if t.reading.remeasure and t.is_found]
        if not functions or not len(held_out):
            return None

        def measures(split: Split) -> np.ndarray:
            parts = ([measure(part) for measure in functions] for part in chunks(split.images))
            return np.vstack(list(map(np.hstack, parts)))

        known = main[0].split.sample_by_content(_FITTED_IMAGES)
        every = np.arange(len(held_out))
        split = held_out.take(sample_by_class(held_out.labels, every, SAMPLED_IMAGES, seed))
        memory = memory.about("against", [t.identity for t in main], split.fingerprint())
        against = memory.array(
            lambda: goes_against(measures(known), known.labels, measures(split), split.labels)
        )
        return cls(main[0].cue.name, split, against)

    def answers(self, predictor: Predictor) -> np.ndarray:
        """The model's label for each image."""
        return predictor.logits(self.split.images).argmax(1)

    def measure(self, predictor: Predictor) -> dict[str, Any]:
        """The model's accuracy on both sides, over all classes and in each."""
        labels, right = self.split.labels, self.answers(predictor) == self.split.labels

        def sides(among: np.ndarray) -> dict[str, Any]:
            rows = {"with": among & ~self.against, "against": among & self.against}
            return {
                side: accuracy_record(right[own], self.split.sources[own])
                for side, own in rows.items()
            }

        by_class = {predictor.classes[c]: sides(labels == c) for c in np.unique(labels)}
        return {"cue": self.cue, **sides(np.ones(len(labels), bool)), "by_class": by_class}
