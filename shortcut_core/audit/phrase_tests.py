"""Tests a model on real images: on the phrases and kinds that the data audit found, and others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.observed import Pull, observed_reliance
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
    """The verdict on a phrase or a kind, with the images against it that were answered wrongly."""

    detection: Detection
    label: int
    reliance: Reliance
    mistakes: Split
    answers: np.ndarray  # The model's labels for those.


class Answered:
    """A model's answers on a sample of independent images, and their phrases and kinds."""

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
        """By the cut that the data audit chose, if it found the phrase.

        For `cluster`, it marks the images of the kind that the finding is about.
        """
        trait, reading = detection.rules[0].plainest, detection.reading
        if reading.kinds and reading.remeasure and trait:
            return reading.remeasure(self.split.images[:]).argmax(1) == trait.column
        return self._values[str(detection.reading.phrase)] >= detection.phrase_threshold

    def pull(self, detection: Detection, label: int) -> Pull:
        """Of the detection's phrase, towards one class."""
        return Pull.of(self.answers, self.split.labels, self.has(detection), label)

    def test(
        self, detection: Detection, label: int, tests: int, images: str = "held-out images"
    ) -> PhraseTest:
        """The verdict on that pull."""
        reading, labels = detection.reading, self.split.labels
        if reading.kinds:
            trait = f"of {kind_name(reading.kinds.conditions.usual[detection.rules[0].label])}"
        else:
            trait = f"shown {shown(str(reading.phrase))}"
        reliance = observed_reliance(
            self.pull(detection, label), trait, self._classes[label], tests, images
        )
        has, gives = self.has(detection), self.answers == label
        wrong = np.flatnonzero((gives == has) & (gives != (labels == label)))
        return PhraseTest(detection, label, reliance, self.split.take(wrong), self.answers[wrong])


def _searched(answered: Answered, phrases: list[Detection]) -> list[PhraseTest]:
    """Each phrase, with the class that it pulls towards most surely."""
    labels = np.unique(answered.split.labels).tolist()
    tests = len(CUES) * len(phrases) * len(labels)
    return [
        answered.test(one, max(labels, key=lambda c: answered.pull(one, c).interval[0]), tests)
        for one in phrases
    ]


def _of_found(
    found: list[Detection], answered: Answered, predictor: Predictor, audit: DataAudit, seed: int
) -> list[PhraseTest]:
    count = len(CUES) * len(found)
    tests = [answered.test(d, d.rules[0].label, count) for d in found]
    if any(test.reliance.status == "not_checked" for test in tests):
        # A model may know its training images by heart, so these can convict it but not clear it.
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
    return _of_found([cluster], answered, predictor, audit, seed)[0]


def phrase_tests(
    predictor: Predictor, audit: DataAudit, held_out: Split, seed: int
) -> list[PhraseTest]:
    """A test of each phrase that was found or asked for, and of any other that the model follows.

    A model may have learned a phrase from other data than this. If it follows none, and the data
    has none, the phrase with the most images on both sides stands for the rest.
    """
    answered = Answered(predictor, audit, held_out, seed)
    found = [d for d in audit.detections if d.reading.phrase and d.is_found]
    tests = _of_found(found, answered, predictor, audit, seed)
    named = {d.reading.phrase for d in found}
    rest = _searched(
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
