"""The proof: each model's answers on real images of every group, and on edited images."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import numpy as np

from shortcut_core.audit import phrase_tests
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.reliance import RelianceTest, enough_images
from shortcut_core.base.randomness import derive_seed, generator
from shortcut_core.conditions.conditions import Conditions, TwoSides, one_hot
from shortcut_core.cues.registry import CUES
from shortcut_core.data.balancing import evenly
from shortcut_core.data.dataset import Split
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.choice import Choice
from shortcut_core.methods.fix.comparison import Answered, Comparison, accuracy_record, has_enough
from shortcut_core.methods.fix.diagnosis import Diagnosis
from shortcut_core.methods.head_search import searches_heads
from shortcut_core.methods.trial import Trial
from shortcut_core.models.predictor import Predictor
from shortcut_core.report.page import Sheet
from shortcut_core.report.plots import image_grid
from shortcut_core.runs.answers import Answers

_SHOWN = 6
_HIDDEN_IMAGES = 120


class EditedComparison(Comparison):
    """A comparison on images that were given their own class's cue, and then another class's."""


class Proof:
    """Tests models on one seed's held-out images.

    It also measures each model's reliance on every cue that was to be removed, or if there is none,
    on the undecided one. The first cue is edited in `count` images, or more if there are many
    classes, and each other cue in half as many.

    Attributes:
      identity: A JSON value that changes when the images or their conditions do.
    """

    def __init__(self, trial: Trial, diagnosis: Diagnosis, scored: Split, count: int) -> None:
        audit, plan = diagnosis.audit, diagnosis.plan
        self._trial, self._diagnosis, self._scored = trial, diagnosis, scored
        self._seed = seed = derive_seed(trial.seed, "proof")
        detections: dict[str, Detection] = {}
        for suspect in [target.suspect for target in plan.targets] or plan.undecided[:1]:
            for one in (one for one in suspect.detections if one.cue.in_pixels):
                detections.setdefault(one.cue.name, one)
        full = enough_images(count, len(audit.classes))
        self._tests = {
            cue: RelianceTest(one, audit, scored, full // 2 if place else full, seed)
            for place, (cue, one) in enumerate(detections.items())
            if not one.reading.phrase
        }
        self._phrases = {cue: one for cue, one in detections.items() if one.reading.phrase}
        self._answered = partial(phrase_tests.Answered, audit=audit, images=scored, seed=seed)
        lead = plan.lead and plan.lead.identity
        tested = [one.identity for one in detections.values()]
        self.identity = [tested, lead, count, scored.fingerprint(), len(audit.sampled)]

    @cached_property
    def _scored_conditions(self) -> tuple[np.ndarray, Conditions] | None:
        """The positions of the scored images whose conditions are known, and the conditions."""
        lead = self._diagnosis.plan.lead
        scores = lead.scores(self._scored) if lead else None
        if lead is None or scores is None:
            return None
        rows = np.flatnonzero(np.ptp(scores, axis=1) > 0)
        return rows, lead.conditions.of_others(scores[rows], self._scored.labels[rows])

    def _held_out(self) -> dict[str, tuple[Split, np.ndarray, Conditions]]:
        """The images of the proof, under the names of the fields of Answers.

        The validation images are left out for a whole network, as they took part in choosing it.
        """
        lead, validation = self._diagnosis.plan.lead, self._trial.dataset.splits["validation"]
        parts = {}
        if self._scored_conditions:
            parts["scored"] = (self._scored, *self._scored_conditions)
        if lead and not self._diagnosis.trains_whole and not (parts and self._scored is validation):
            parts["validation"] = (validation, np.arange(len(validation)), lead.validation)
        return parts

    @property
    def needs_training_images(self) -> bool:
        """Whether held-out images are too few, and cross-validation could add to them.

        That takes a logistic baseline on features that were not learned from the training labels.
        """
        case, held_out = self._diagnosis.case, [part[2] for part in self._held_out().values()]
        if not (case and searches_heads(self._trial) and case.conditions.is_conflicting.any()):
            return False
        return not (held_out and has_enough(Conditions.joined(held_out)))

    def on_real_images(self, before: Answers, after: Answers, choice: Choice) -> Comparison | None:
        """Two models on the held-out images, and the `choice`'s cross-validation if it has one."""
        parts = [
            Answered(
                conditions,
                split.sources[rows],
                np.array([getattr(one, name)[rows].argmax(1) for one in (before, after)]),
            )
            for name, (split, rows, conditions) in self._held_out().items()
        ]
        if (case := self._diagnosis.case) and len(choice.rows):
            rows, answers = np.array(choice.rows), np.array(choice.answers)
            answers = answers if choice.method else answers[[0, 0]]
            parts.append(Answered(case.conditions.take(rows), case.sources[rows], answers))
        return Comparison(Answered.joined(parts)) if sum(len(p.sources) for p in parts) else None

    def on_edited_images(self, before: Predictor, after: Predictor) -> Comparison | None:
        """Two models on images with another class's cue, if the edit leaves the class alone."""
        case = self._diagnosis.case
        tests = [self._tests.get(one.cue.name) for one in case.edited_cues] if case else []
        test = next((test for test in tests if test and test.edited), None)
        if case is None or test is None or test.edited is None:
            return None
        hosts = test.edited.hosts
        sides = TwoSides(
            one_hot(np.repeat([0, 1], len(hosts)), 2),
            np.tile(hosts.labels, 2),
            np.ones((case.classes, 2), int),
        )
        answers = np.array([np.concatenate(test.answers(model)) for model in (before, after)])
        return EditedComparison(Answered(sides, np.tile(hosts.sources, 2), answers))

    @cached_property
    def _without_subject(self) -> tuple[Split, np.ndarray] | None:
        """As many images from each class, and the same with their subjects hidden."""
        measured = self._diagnosis.audit.measured
        view = next((d.reading.view for d in measured if d.cue.hides_subject), None)
        if view is None or not len(self._scored):
            return None
        rng = generator(self._seed, "hidden")
        split = self._scored.take(evenly(self._scored.labels, _HIDDEN_IMAGES, rng))
        audit = self._diagnosis.audit
        return split, audit.stored("hidden", split.fingerprint(), lambda: view(split.images[:]))

    def edit(self) -> None:
        """Makes the edited images first, as that also caches the features that scoring needs."""
        _ = self._without_subject, [test.edited for test in self._tests.values()]

    def _with_subject_hidden(self, predictor: Predictor) -> dict[str, Any] | None:
        if self._without_subject is None:
            return None
        split, images = self._without_subject
        right = predictor.logits(images).argmax(1) == split.labels
        chance = float(np.bincount(split.labels).max() / len(split))
        return accuracy_record(right, split.sources) | {"chance": chance}

    def _real_groups(self, answers: np.ndarray) -> dict[str, Any] | None:
        lead, classes = self._diagnosis.plan.lead, self._diagnosis.audit.classes
        if lead is None or self._scored_conditions is None:
            return None
        rows, conditions = self._scored_conditions
        labels, against = conditions.labels, conditions.is_conflicting
        right, sources = answers[rows] == labels, self._scored.sources[rows]

        def sides(among: np.ndarray) -> dict[str, Any]:
            marks = {"with": among & ~against, "against": among & against}
            return {side: accuracy_record(right[own], sources[own]) for side, own in marks.items()}

        by_class = {classes[label]: sides(labels == label) for label in np.unique(labels)}
        return {"cue": lead.name, **sides(np.ones(len(labels), bool)), "by_class": by_class}

    def measure(self, predictor: Predictor, answers: Answers) -> dict[str, Any]:
        """A model's `reliance`, `real_groups` and `subject_hidden`, as results.json holds them."""
        found = {cue: test.measure(predictor) for cue, test in self._tests.items()}
        for cue, phrase in self._phrases.items():
            tested = self._answered(predictor).test(phrase, phrase.rules[0].label, len(CUES))
            found[cue] = tested.reliance
        return {
            "reliance": {cue: asdict(reliance) for cue, reliance in found.items()},
            "real_groups": self._real_groups(answers.scored.argmax(1)),
            "subject_hidden": self._with_subject_hidden(predictor),
        }

    def sheets(self, models: Mapping[str, Fitted]) -> list[Sheet]:
        """For each tested cue, edited images on which the baseline follows it, with the answers."""
        classes, sheets = self._diagnosis.audit.classes, []
        for test in self._tests.values():
            if (edited := test.edited) is None:
                continue
            followers = test.followers(models["baseline"].predictor)
            shown = followers[:: max(1, len(followers) // _SHOWN)][:_SHOWN]
            if not len(shown):
                continue
            answers = {name: test.answers(model.predictor)[1] for name, model in models.items()}
            titles = [
                f"{classes[edited.hosts.labels[row]]}: "
                + ", ".join(f"{name} says {classes[own[row]]}" for name, own in answers.items())
                for row in shown
            ]
            rows = {"as it is": edited.hosts.images[shown], "edited": edited.with_other[shown]}
            caption = (
                f"Held-out images whose baseline answer changes once {test.detection.cue.noun} is "
                "another class's. Each title gives the class, and the answers for the edited image."
            )
            sheets.append(image_grid(caption, rows, titles))
        return sheets
