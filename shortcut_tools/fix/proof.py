"""The audit after the repair: each model on held-out images, real and with each cue edited."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.phrase_tests import Answered
from shortcut_core.audit.reliance import RelianceTest, enough_images
from shortcut_core.audit.sentences import noun_of
from shortcut_core.base.randomness import derive_seed, generator
from shortcut_core.cues.registry import CUES
from shortcut_core.data.balancing import evenly
from shortcut_core.data.dataset import Split
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.diagnosis import Diagnosis
from shortcut_core.methods.trial import Trial
from shortcut_core.models.predictor import Predictor
from shortcut_core.report.page import Sheet
from shortcut_core.report.plots import image_grid
from shortcut_tools.fix.real_groups import RealGroups, accuracy_record

_SHOWN = 6
_HIDDEN_IMAGES = 120


class Proof:
    """A RelianceTest for each cue that was removed or found. A phrase is tested on real images.

    The main one has `count` images, or more with many classes. Others that were removed have half
    as many, and the rest a third of `count`.

    Attributes:
      identity: A JSON value that changes when the edited images do.
    """

    def __init__(self, trial: Trial, diagnosis: Diagnosis, held_out: Split, count: int) -> None:
        audit, plan = diagnosis.audit, diagnosis.plan
        self._classes, self._removed = audit.classes, plan.cues
        self._diagnosis, self._held_out = diagnosis, held_out
        detections: dict[str, Detection] = {}
        for detection in (*plan.targets, *(d for d in audit.detections if d.is_found)):
            if detection.cue.in_pixels:
                detections.setdefault(detection.cue.name, detection)
        removed, full = (
            [cue for cue in plan.cues if cue in detections],
            enough_images(count, len(audit.classes)),
        )
        counts = dict.fromkeys(detections, count // 3)
        counts |= dict.fromkeys(removed, full // 2) | dict.fromkeys(removed[:1], full)
        self._seed = seed = derive_seed(trial.seed, "proof")
        self._tests = {
            cue: RelianceTest(detection, audit, held_out, counts[cue], seed)
            for cue, detection in detections.items()
            if not detection.reading.phrase
        }
        self._phrases = {cue: d for cue, d in detections.items() if d.reading.phrase}
        self._answered = partial(Answered, audit=audit, images=held_out, seed=seed)
        splits = (held_out, trial.dataset.splits["train"])
        fingerprints = [split.fingerprint() for split in splits]
        self.identity = [counts, plan.phrases, trial.seed, fingerprints, len(audit.sampled)]

    @cached_property
    def _real(self) -> RealGroups | None:
        targets, memory = self._diagnosis.plan.targets, self._diagnosis.audit.memory
        return RealGroups.infer(targets, self._held_out, self._seed, memory)

    @cached_property
    def _without_subject(self) -> tuple[Split, np.ndarray] | None:
        """As many images from each class, and the same with their subjects hidden."""
        measured = self._diagnosis.audit.measured
        view = next((d.reading.view for d in measured if d.cue.hides_subject), None)
        if view is None or not len(self._held_out):
            return None
        rng = generator(self._seed, "hidden")
        split = self._held_out.take(evenly(self._held_out.labels, _HIDDEN_IMAGES, rng))
        memory = self._diagnosis.audit.memory.about("hidden", split.fingerprint())
        return split, memory.array(lambda: view(split.images[:]))

    def edit(self) -> None:
        """Makes the edited images. Their masks' pass through an encoder serves the answers too."""
        _ = self._real, self._without_subject, [test.edited for test in self._tests.values()]

    def _with_subject_hidden(self, predictor: Predictor) -> dict[str, Any] | None:
        if self._without_subject is None:
            return None
        split, images = self._without_subject
        right = predictor.logits(images).argmax(1) == split.labels
        chance = float(np.bincount(split.labels).max() / len(split))
        return accuracy_record(right, split.sources) | {"chance": chance}

    def measure(self, predictor: Predictor) -> dict[str, Any]:
        """A model's `reliance`, `real_groups` and `subject_hidden`, as results.json holds them."""
        found = {cue: test.measure(predictor) for cue, test in self._tests.items()}
        for cue, phrase in self._phrases.items():
            found[cue] = (
                self._answered(predictor).test(phrase, phrase.rules[0].label, len(CUES)).reliance
            )
        return {
            "reliance": {cue: asdict(reliance) for cue, reliance in found.items()},
            "real_groups": self._real and self._real.measure(predictor),
            "subject_hidden": self._with_subject_hidden(predictor),
        }

    def _titles(self, labels: np.ndarray, answers: Mapping[str, np.ndarray]) -> list[str]:
        return [
            f"{self._classes[label]}: "
            + ", ".join(f"{name} says {self._classes[own[row]]}" for name, own in answers.items())
            for row, label in enumerate(labels)
        ]

    def _real_sheet(self, models: Mapping[str, Fitted]) -> list[Sheet]:
        if self._real is None:
            return []
        split, target = self._real.split, self._diagnosis.plan.targets[0]
        answers = {name: self._real.answers(model.predictor) for name, model in models.items()}
        missed = np.flatnonzero(self._real.against & (answers["baseline"] != split.labels))
        if not len(missed):
            return []
        shown = np.sort(missed[evenly(split.labels[missed], _SHOWN, generator(self._seed))])
        titles = self._titles(split.labels[shown], {n: own[shown] for n, own in answers.items()})
        caption = (
            f"Real held-out images that go against {noun_of(target.cue, target.finding.phrase)}, "
            "drawn from those that the baseline gets wrong."
        )
        return [image_grid(caption, {"": split.images[shown]}, titles)]

    def sheets(self, models: Mapping[str, Fitted]) -> list[Sheet]:
        """A few real images, and edited ones for each removed cue, with every model's answers.

        They are a spread of those in which the baseline follows the cue.
        """
        sheets = self._real_sheet(models)
        for test in (self._tests[cue] for cue in self._removed if cue in self._tests):
            if (edited := test.edited) is None:
                continue
            followers = test.followers(models["baseline"].predictor)
            shown = followers[:: max(1, len(followers) // _SHOWN)][:_SHOWN]
            if not len(shown):
                continue
            answers = {name: test.answers(m.predictor)[1][shown] for name, m in models.items()}
            titles = self._titles(edited.hosts.labels[shown], answers)
            rows = {"as it is": edited.hosts.images[shown], "edited": edited.with_other[shown]}
            caption = (
                f"Held-out images that the baseline gets wrong once {test.detection.cue.noun} is "
                "another class's."
            )
            sheets.append(image_grid(caption, rows, titles))
        return sheets
