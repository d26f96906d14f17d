"""The audit after the repair: both models, on held-out images with each finding's cue edited."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.phrase_tests import Answered
from shortcut_core.audit.reliance import RelianceTest, enough_images
from shortcut_core.base.randomness import derive_seed
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Split
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.diagnosis import Diagnosis
from shortcut_core.methods.trial import Trial
from shortcut_core.models.predictor import Predictor
from shortcut_core.report.page import Sheet
from shortcut_core.report.plots import image_grid

_SHOWN = 6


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
        seed = derive_seed(trial.seed, "proof")
        self._tests = {
            cue: RelianceTest(detection, audit, held_out, counts[cue], seed)
            for cue, detection in detections.items()
            if not detection.reading.phrase
        }
        self._phrases = {cue: d for cue, d in detections.items() if d.reading.phrase}
        self._answered = partial(Answered, audit=audit, images=held_out, seed=seed)
        splits = (held_out, trial.dataset.splits["train"])
        self.identity = [counts, trial.seed, [s.fingerprint() for s in splits], len(audit.sampled)]

    def measure(self, predictor: Predictor) -> dict[str, Any]:
        """A model's Reliance on each cue, as JSON holds it."""
        found = {cue: test.measure(predictor) for cue, test in self._tests.items()}
        for cue, phrase in self._phrases.items():
            found[cue] = (
                self._answered(predictor).test(phrase, phrase.rules[0].label, len(CUES)).reliance
            )
        return {cue: asdict(reliance) for cue, reliance in found.items()}

    def sheets(self, models: Mapping[str, Fitted]) -> list[Sheet]:
        """For each removed cue, a few edited images with every model's answers.

        They are a spread of those in which the baseline follows the cue.
        """
        sheets, classes = [], self._classes
        for test in (self._tests[cue] for cue in self._removed if cue in self._tests):
            if (edited := test.edited) is None:
                continue
            followers = test.followers(models["baseline"].predictor)
            shown = followers[:: max(1, len(followers) // _SHOWN)][:_SHOWN]
            if not len(shown):
                continue
            answers = {name: test.answers(model.predictor)[1] for name, model in models.items()}
            titles = [
                f"{classes[edited.hosts.labels[index]]}: "
                + ", ".join(f"{name} says {classes[own[index]]}" for name, own in answers.items())
                for index in shown
            ]
            rows = {"as it is": edited.hosts.images[shown], "edited": edited.with_other[shown]}
            caption = (
                f"Held-out images that the baseline gets wrong once {test.detection.cue.noun} is "
                "another class's."
            )
            sheets.append(image_grid(caption, rows, titles))
        return sheets
