"""The `fix` verb: the baseline and its repair in the one loop, with the proof beside each."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.base.errors import UserError
from shortcut_core.config.training import TrainConfig
from shortcut_core.cues.registry import CUES
from shortcut_core.data.splits.carving import limited
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.choice import Decision, choose
from shortcut_core.methods.fix.diagnosis import Diagnosis, audit_training, diagnose
from shortcut_core.methods.method import NEEDS
from shortcut_core.methods.registry import BASELINE, FIX
from shortcut_core.methods.trial import Trial
from shortcut_core.models.loaders.loading import OpenedModel
from shortcut_core.models.predictor import Predictor
from shortcut_core.report.page import Report
from shortcut_core.runs import model_card
from shortcut_core.runs.answers import Answers
from shortcut_core.runs.experiment import Experiment, run_experiment
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import Inputs, load_inputs
from shortcut_core.runs.results import Result
from shortcut_core.runs.users_model import UsersModel
from shortcut_core.training.budget import Workload, classifier_workload
from shortcut_tools.fix.advice import advise
from shortcut_tools.fix.examples import read_examples
from shortcut_tools.fix.own_model import ORIGINAL, OwnModelInputs, load_own_model
from shortcut_tools.fix.proof import Proof
from shortcut_tools.fix.report import Shown, fix_report
from shortcut_tools.fix.settings import FixSettings
from shortcut_tools.fix.unlabeled import TO_LABEL, ask_for_labels, read_unlabeled
from shortcut_tools.fix.verdict import class_falls, verdict

_MOST_VALUES = 100
_SECONDS_AFTER_AUDIT = 90  # For heads, edits and exports, on a core of 2021.
_LABELS_WANTED = f"Ten labels would put the unlabelled images to use: see {TO_LABEL}."
_MAY_HAVE_SEEN = (
    "The data has no split that your model is known not to have seen, so its figures may be those "
    "of its own training images: give a test folder."
)


def _record(diagnosis: Diagnosis, decision: Decision) -> dict[str, Any]:
    findings = [finding.record() for finding in diagnosis.audit.findings]
    return {"findings": findings, "repair": dataclasses.asdict(decision)}


class FixExperiment(Experiment):
    """Two models for each seed: `baseline`, and `fixed`."""

    verb = "fix"
    edited_images = 800
    settings: FixSettings

    def __init__(self, inputs: Inputs, examples: Any, users: UsersModel | None = None) -> None:
        """`examples` is data in any form, or None. `users` is --model."""
        own = inputs if isinstance(inputs, OwnModelInputs) else None
        self._users, self._untrainable = users, users.opened if users and not own else None
        self._baseline = ORIGINAL if own else BASELINE
        baseline = dataclasses.replace(
            self._baseline, fit=lambda trial: trial.shared(self._start)[1]
        )
        fixed = dataclasses.replace(
            FIX,
            name="fixed",
            fit=lambda trial: trial.shared(self._choose)[0],
            workloads=self._fixed_workloads,
        )
        dataset = inputs.dataset if users else limited(inputs.dataset, inputs.settings)
        super().__init__(inputs, [baseline, fixed], dataset)
        if examples is not None:
            read = read_examples(examples, dataset, self.settings)
            self.guidance = dataclasses.replace(self.guidance, examples=read)
        if self.settings.unlabeled:
            if self.network.encoder is None:
                raise UserError(f"--unlabeled needs {NEEDS['encoder']}.")
            unlabeled = read_unlabeled(self.settings.unlabeled, dataset)
            self.guidance = dataclasses.replace(self.guidance, unlabeled=unlabeled)
        self._encoder = own.features if own else self.network.encoder
        self._trains_whole = (own.is_small or self.settings.finetune) if own else not self._encoder
        self._shown: Shown | None = None

    def check(self) -> None:
        super().check()
        train = self.dataset.splits["train"]
        for name in self.guidance.groups:
            if name not in train.attributes:
                raise UserError(
                    f"--groups names {name!r}, which the training images lack. Fill it in for "
                    "them, or leave out --groups: held-out groups are scored anyway."
                )
            if (count := len(np.unique(train.attributes[name]))) > _MOST_VALUES:
                raise UserError(
                    f"--groups names {name!r}, which has {count:,} values; the limit is "
                    f"{_MOST_VALUES}. Give a column of a few kinds, such as the hospital."
                )
        for name in self.settings.remove:
            if name in CUES and CUES[name].needs_encoder and self._encoder is None:
                raise UserError(f"--remove={name} needs a frozen --backbone, such as resnet18.")

    def fingerprints(self) -> dict[str, Any]:
        examples = self.guidance.examples
        own: dict[str, Any] = {"examples": examples and examples.fingerprint()}
        if self.guidance.unlabeled:
            own["unlabeled"] = self.guidance.unlabeled.fingerprint()
        if self._untrainable:
            own["original"] = self._untrainable.fingerprint
        return super().fingerprints() | own

    def _fixed_workloads(self, *_: object) -> list[Workload]:
        if not self._trains_whole:
            return []
        return classifier_workload(
            "fixed", TrainConfig.of(self.settings), self.dataset, self.network
        )

    def _start(self, trial: Trial) -> tuple[DataAudit, Fitted]:
        if self.network.encoder:
            trial.devices.forecast.expect_step("repair and proof", _SECONDS_AFTER_AUDIT)
        return audit_training(trial, self._encoder), trial.fit(self._baseline)

    def _diagnose(self, trial: Trial) -> Diagnosis:
        audit, baseline = trial.shared(self._start)
        return diagnose(trial, baseline, audit, self._trains_whole)

    def _choose(self, trial: Trial) -> tuple[Fitted, Decision]:
        return choose(trial, trial.shared(self._start)[1], trial.shared(self._diagnose))

    def _proof(self, trial: Trial) -> Proof:
        return Proof(trial, trial.shared(self._diagnose), self.scored, self.settings.proof_images)

    def answer(self, trial: Trial, name: str, fitted: Fitted) -> Answers:
        trial.shared(self._proof).edit()
        return super().answer(trial, name, fitted)

    def measure(
        self, trial: Trial, name: str, fitted: Fitted, common: Mapping[str, Any]
    ) -> dict[str, Any]:
        return self._prove(trial, fitted.key, fitted.predictor)

    def _prove(self, trial: Trial, key: str, predictor: Predictor) -> dict[str, Any]:
        proof = trial.shared(self._proof)
        stage = trial.stage("proof", key, proof.identity, version=FIX.version)
        return stage.json("proof.json", lambda: proof.measure(predictor))

    def _score_original(self, trial: Trial, model: OpenedModel) -> dict[str, Any]:
        splits = (self.dataset.splits["validation"], self.scored)
        answers = Answers(*(model.predictor.probabilities(split.images) for split in splits))
        return self.common_metrics(answers) | self._prove(trial, model.fingerprint, model.predictor)

    def describe_seed(self, trial: Trial, seed: Mapping[str, Any]) -> dict[str, Any]:
        diagnosis, decision = trial.shared(self._diagnose), trial.shared(self._choose)[1]
        models = dict(seed["models"])
        if self._untrainable:
            models["original"] = self._score_original(trial, self._untrainable)
        if trial.seed == self.settings.seed:
            self._shown = self._show(trial, models)
            self._write_card(trial, models["fixed"], self._shown)
        return _record(diagnosis, decision) | {"models": models}

    def _show(self, trial: Trial, metrics: Mapping[str, Any]) -> Shown:
        diagnosis, (fixed, decision) = trial.shared(self._diagnose), trial.shared(self._choose)
        models = {"baseline": trial.shared(self._start)[1], "fixed": fixed}
        before, after = (self.answers[name].scored.argmax(1) for name in models)
        falls = class_falls(before, after, self.scored.labels, self.dataset.classes)
        frozen, settings = self.network.encoder, self.settings
        data = settings.dataset if os.path.exists(settings.dataset) else "DATA"
        advice = advise(diagnosis, data, bool(frozen and frozen.backbone.has_text))
        said = verdict(
            metrics,
            dataclasses.asdict(decision),
            settings.remove,
            settings.evaluate_on,
            advice,
            falls,
        )
        if self._users and self._users.unseen != settings.evaluate_on:
            said = dataclasses.replace(said, text=f"{said.text} {_MAY_HAVE_SEEN}")
        sheets = trial.shared(self._proof).sheets(models)
        asks = []
        if self.guidance.unlabeled and not self.guidance.examples:
            asks = [ask_for_labels(trial, self.guidance.unlabeled)]
            said = dataclasses.replace(said, text=f"{said.text} {_LABELS_WANTED}")
        return Shown(diagnosis, decision, sheets, falls, advice, said, asks)

    def _write_card(self, trial: Trial, metrics: Mapping[str, Any], shown: Shown) -> None:
        facts = {
            "classes": list(self.dataset.classes),
            "training_images": len(self.dataset.splits["train"]),
            "repair": shown.decision.method,
            "aimed_at": list(shown.advice.nouns.values()),
            "scored_on": self.settings.evaluate_on,
            **{key: metrics[key] for key in ("accuracy", "accuracy_interval", "class_recall")},
        }
        path = trial.workspace.folder / "models" / "fixed" / model_card.NAME
        # A model travels, so its card leaves out the next steps, which name the user's folders.
        text = shown.verdict.text.replace(f" {shown.advice.next_steps}", "")
        with trial.workspace.writing(path) as scratch:
            model_card.write_card(scratch, text, shown.verdict.warning, facts)

    def describe_run(self) -> dict[str, Any]:
        assert self._shown is not None
        return _record(self._shown.diagnosis, self._shown.decision)

    def report(self, results: Mapping[str, Any]) -> Report:
        assert self._shown is not None
        return fix_report(results, self._shown, self.dataset, self.settings)


def run_fix(call: Call[FixSettings], model: Any, examples: Any) -> Result:
    """Repairs `model`, or if that is None, a baseline that it trains."""
    if model is None:
        return run_experiment(FixExperiment(load_inputs(call, verb="fix"), examples))
    inputs, users = load_own_model(call, model)
    return run_experiment(FixExperiment(inputs, examples, users))
