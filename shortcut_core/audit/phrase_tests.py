"""Tests a model on real images, for the kinds and phrases that the data audit measured."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.observed import TraitEffect, observed_reliance
from shortcut_core.audit.reliance import Reliance, probabilities
from shortcut_core.audit.sampling import sample_by_class
from shortcut_core.config.thresholds import PHRASES_A_CLASS, SAMPLED_IMAGES
from shortcut_core.cues.cluster import kind_name
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Split
from shortcut_core.models.predictor import Predictor
from shortcut_core.report.wording import shown


@dataclass(frozen=True)
class PhraseTest:
    """The result for a phrase or a kind, and the images on which it misled the model."""

    detection: Detection
    label: int
    reliance: Reliance
    mistakes: Split
    answers: np.ndarray  # The model's labels for those.


class Answered:
    """A model's predictions on a sample of independent images, with their phrases and kinds."""

    def __init__(self, predictor: Predictor, audit: DataAudit, images: Split, seed: int) -> None:
        self._classes, self._words = audit.classes, audit.words
        self.split = images.take(
            sample_by_class(images.labels, images.sources, SAMPLED_IMAGES, seed)
        )
        self.answers = probabilities(predictor, self.split.images, audit.classes).argmax(1)

    @cached_property
    def _values(self) -> dict[str, np.ndarray]:
        assert self._words is not None
        texts = [phrase.text for phrase in self._words.phrases]
        return dict(zip(texts, self._words.probabilities(self.split.images).T, strict=True))

    def has(self, detection: Detection) -> np.ndarray:
        """Whether each image has the detection's phrase, at the data audit's threshold.

        For `cluster`, whether it is of the kind that the finding is about.
        """
        trait, reading = detection.rules[0].plainest, detection.reading
        if reading.kinds and reading.remeasure and trait:
            return reading.remeasure(self.split.images[:]).argmax(1) == trait.column
        return self._values[str(detection.reading.phrase)] >= detection.phrase_threshold

    def effect(self, detection: Detection, label: int) -> TraitEffect:
        """The effect of the detection's phrase or kind on predictions of one class."""
        return TraitEffect.of(self.answers, self.split.labels, self.has(detection), label)

    def test(
        self, detection: Detection, label: int, tests: int, images: str = "held-out images"
    ) -> PhraseTest:
        """Tests that effect, as one of `tests` tests. `images` is what sentences call them."""
        reading, labels = detection.reading, self.split.labels
        if reading.kinds:
            trait = f"of {kind_name(reading.kinds.conditions.usual[detection.rules[0].label])}"
        else:
            trait = f"shown {shown(str(reading.phrase))}"
        reliance = observed_reliance(
            self.effect(detection, label), trait, self._classes[label], tests, images
        )
        has, gives = self.has(detection), self.answers == label
        wrong = np.flatnonzero((gives == has) & (gives != (labels == label)))
        return PhraseTest(detection, label, reliance, self.split.take(wrong), self.answers[wrong])


def _test_others(answered: Answered, phrases: list[Detection]) -> list[PhraseTest]:
    """Tests each phrase on the class for which its effect has the highest lower bound."""
    labels = np.unique(answered.split.labels).tolist()
    tests = len(CUES) * len(phrases) * len(labels)
    return [
        answered.test(one, max(labels, key=lambda c: answered.effect(one, c).interval[0]), tests)
        for one in phrases
    ]


def _test_found(
    found: list[Detection], answered: Answered, predictor: Predictor, audit: DataAudit, seed: int
) -> list[PhraseTest]:
    count = len(CUES) * len(found)
    tests = [answered.test(d, d.rules[0].label, count) for d in found]
    if any(test.reliance.status == "not_checked" for test in tests):
        # Training images may be memorised, so they can show reliance but not rule it out.
        seen = Answered(predictor, audit, audit.everything, seed)
        for index, test in enumerate(tests):
            again = seen.test(test.detection, test.label, count, "images")
            if (test.reliance.status, again.reliance.status) == ("not_checked", "found"):
                tests[index] = again
    return tests


def kind_test(
    predictor: Predictor, audit: DataAudit, cluster: Detection, held_out: Split, seed: int
) -> PhraseTest:
    """A test of the kinds that `cluster` found."""
    answered = Answered(predictor, audit, held_out, seed)
    return _test_found([cluster], answered, predictor, audit, seed)[0]


def phrase_tests(
    predictor: Predictor, audit: DataAudit, held_out: Split, seed: int
) -> list[PhraseTest]:
    """Tests each phrase that was found or asked for, and any other that the model relies on.

    The model may have learned a phrase from other data. If neither it nor the data has any, the
    phrase that divides the images most evenly is reported as the example.
    """
    answered = Answered(predictor, audit, held_out, seed)
    found = [d for d in audit.detections if d.reading.phrase and d.is_found]
    tests = _test_found(found, answered, predictor, audit, seed)
    named = {d.reading.phrase for d in found}
    rest = _test_others(
        answered, [d for d in audit.measured if d.reading.phrase not in (None, *named)]
    )
    rest.sort(key=lambda test: -test.reliance.strength)
    followed = [t for t in rest if t.reliance.status == "found"][:PHRASES_A_CLASS]
    tests += [t for t in rest if t.detection.reading.is_asked or any(t is one for one in followed)]
    if rest and not tests:
        tests = [
            max(rest, key=lambda test: min(np.bincount(answered.has(test.detection), minlength=2)))
        ]
    return tests
