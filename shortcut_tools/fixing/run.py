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
from shortcut_core.methods.fix.asking import next_round
from shortcut_core.methods.fix.choice import Choice, choose
from shortcut_core.methods.fix.diagnosis import Diagnosis, audit_training, diagnose
from shortcut_core.methods.fix.status import is_undecided
from shortcut_core.methods.method import NEEDS
from shortcut_core.methods.registry import BASELINE, FIX
from shortcut_core.methods.trial import Trial
from shortcut_core.models.loaders.loading import OpenedModel
from shortcut_core.models.predictor import Predictor
from shortcut_core.report.page import Report, Section
from shortcut_core.runs import model_card
from shortcut_core.runs.answers import Answers
from shortcut_core.runs.experiment import Experiment, run_experiment
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import Inputs, load_inputs
from shortcut_core.runs.results import Result
from shortcut_core.runs.users_model import UsersModel
from shortcut_core.training.budget import Workload, classifier_workload
from shortcut_tools.fixing import advice
from shortcut_tools.fixing.examples import read_examples
from shortcut_tools.fixing.outcome import Outcome
from shortcut_tools.fixing.own_model import ORIGINAL, OwnModelInputs, load_own_model
from shortcut_tools.fixing.proof import Proof
from shortcut_tools.fixing.report import Shown, fix_report
from shortcut_tools.fixing.settings import FixSettings
from shortcut_tools.fixing.unlabeled import ask_for_labels, read_unlabeled
from shortcut_tools.fixing.verdict import verdict

_MOST_VALUES = 100
_SECONDS_AFTER_AUDIT = 90  # For heads, edits and exports, on a core of 2021.
_MAY_HAVE_SEEN = (
    "The data has no split that your model is known not to have seen, so its figures may be those "
    "of its own training images: give a test folder."
)
_CANNOT_BE_TRAINED = (
    "Your model cannot be trained in its format, so the baseline and the fixed model are new. "
    "The report's tables call yours 'original'."
)


class FixExperiment(Experiment):
    """Two models for each seed, `baseline` and `fixed`, and perhaps an `alternative`."""

    verb = "fix"
    edited_images = 800
    settings: FixSettings

    def __init__(
        self, inputs: Inputs, examples: Any, rerun: advice.Rerun, users: UsersModel | None = None
    ) -> None:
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
            fit=lambda trial: trial.shared(self._choose).model,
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
        self._rerun = rerun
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
        return diagnose(trial, baseline, audit, self._encoder, self._trains_whole)

    def _choose(self, trial: Trial) -> Choice:
        if case := trial.shared(self._diagnose).case:
            return choose(case, prove=trial.shared(self._proof).needs_training_images)
        return Choice(trial.shared(self._start)[1])

    def _alternative(self, trial: Trial) -> Choice | None:
        """The best repair of the cue in doubt, if the user must be asked and any repair applies."""
        diagnosis, choice = trial.shared(self._diagnose), trial.shared(self._choose)
        if not (diagnosis.alternative and is_undecided(diagnosis.plan, choice.selection)):
            return None
        best = choose(diagnosis.alternative, keeps_baseline=False)
        return best if best.method else None

    def _proof(self, trial: Trial) -> Proof:
        return Proof(trial, trial.shared(self._diagnose), self.scored, self.settings.proof_images)

    def answer(self, trial: Trial, name: str, fitted: Fitted) -> Answers:
        trial.shared(self._proof).edit()
        return super().answer(trial, name, fitted)

    def measure(
        self, trial: Trial, name: str, fitted: Fitted, common: Mapping[str, Any]
    ) -> dict[str, Any]:
        return self._prove(trial, fitted.key, fitted.predictor, self.answer(trial, name, fitted))

    def _prove(
        self, trial: Trial, key: str, predictor: Predictor, answers: Answers
    ) -> dict[str, Any]:
        proof = trial.shared(self._proof)
        stage = trial.stage("proof", key, proof.identity, version=FIX.version)
        return stage.json("proof.json", lambda: proof.measure(predictor, answers))

    def _score_original(self, trial: Trial, model: OpenedModel) -> dict[str, Any]:
        splits = (self.dataset.splits["validation"], self.scored)
        answers = Answers(*(model.predictor.probabilities(split.images) for split in splits))
        proved = self._prove(trial, model.fingerprint, model.predictor, answers)
        return self.common_metrics(answers) | proved

    def _outcome(self, trial: Trial, metrics: Mapping[str, Any]) -> Outcome:
        baseline, choice = trial.shared(self._start)[1], trial.shared(self._choose)
        is_exported, proof = trial.seed == self.settings.seed, trial.shared(self._proof)
        alternative = self._alternative(trial) if is_exported else None
        before, after = (
            self.answer(trial, "", model) for model in (baseline, (alternative or choice).model)
        )
        if alternative:
            self.export(trial, "alternative", alternative.model, after)
        real = proof.on_real_images(before, after, alternative or choice)
        edited = proof.on_edited_images(baseline.predictor, choice.model.predictor)
        return Outcome(trial.shared(self._diagnose), choice, alternative, real, edited, metrics)

    def _record(self, outcome: Outcome) -> dict[str, Any]:
        return {
            "verdict": outcome.status,
            "proof": outcome.proof_record(),
            "findings": [finding.record() for finding in outcome.diagnosis.audit.findings],
            "repair": outcome.repair_record(self.guidance, self.settings.max_cost),
        }

    def describe_seed(self, trial: Trial, seed: Mapping[str, Any]) -> dict[str, Any]:
        metrics = dict(seed["models"])
        if self._untrainable:
            metrics["original"] = self._score_original(trial, self._untrainable)
        outcome = self._outcome(trial, metrics)
        if trial.seed == self.settings.seed:
            self._shown = self._show(trial, outcome)
            self._write_cards(trial, self._shown)
        return self._record(outcome) | {"models": metrics}

    def _next_steps(self, outcome: Outcome) -> list[Section]:
        lead = outcome.diagnosis.plan.lead
        if outcome.status == "undecided" and lead:
            answers = advice.answers_to_question(outcome, self._rerun, self.settings.allow)
            return [Section("One question", [advice.question_about(lead), *answers])]
        if outcome.status in ("repaired", "no_shortcut"):
            return []
        return [Section("Next step", advice.ways_to_improve(outcome, self._rerun))]

    def _show(self, trial: Trial, outcome: Outcome) -> Shown:
        settings, asked = self.settings, next_round(trial, outcome.diagnosis.audit)
        said = verdict(outcome, list(settings.remove), settings.evaluate_on, len(asked or ()))
        steps = [ask_for_labels(trial, asked, self._rerun)] if asked else self._next_steps(outcome)
        notes = [_CANNOT_BE_TRAINED] if self._untrainable else []
        if self._users and self._users.unseen != settings.evaluate_on:
            notes.append(_MAY_HAVE_SEEN)
        models = {"baseline": trial.shared(self._start)[1]}
        for name, choice in (("fixed", outcome.choice), ("alternative", outcome.alternative)):
            models |= {name: choice.model} if choice and choice.method else {}
        return Shown(outcome, said, notes, steps, trial.shared(self._proof).sheets(models))

    def _write_cards(self, trial: Trial, shown: Shown) -> None:
        outcome, said = shown.outcome, shown.verdict
        plan, metrics = outcome.diagnosis.plan, outcome.models["fixed"]
        common = {
            "status": said.status,
            "classes": list(self.dataset.classes),
            "training_images": len(self.dataset.splits["train"]),
        }
        facts = {
            "repair": outcome.choice.method,
            "aimed_at": list(dict.fromkeys(target.suspect.noun for target in plan.targets)),
            "scored_on": self.settings.evaluate_on,
            **{key: metrics[key] for key in ("accuracy", "accuracy_interval", "class_recall")},
        }
        cards = {"fixed": (said.text if said.is_warning else None, facts)}
        if outcome.alternative and plan.lead:
            warning = f"This model was trained to ignore {plan.lead.noun}, which may be the class."
            cards["alternative"] = (warning, {"repair": outcome.alternative.method})
        for name, (note, own) in cards.items():
            path = trial.workspace.folder / "models" / name / model_card.NAME
            with trial.workspace.writing(path) as scratch:
                model_card.write_card(scratch, said.text, note, common | own)

    def describe_run(self) -> dict[str, Any]:
        assert self._shown is not None
        return self._record(self._shown.outcome)

    def report(self, results: Mapping[str, Any]) -> Report:
        assert self._shown is not None
        return fix_report(results, self._shown, self.dataset, self.settings)


def _rerun(call: Call[FixSettings], model: Any) -> advice.Rerun:
    """What was given in memory is left for the user to name."""
    chosen = dict(call.chosen)
    if model is not None:
        chosen["model"] = os.fspath(model) if isinstance(model, str | os.PathLike) else "MODEL"
    return advice.Rerun(call.settings.dataset if call.given is None else "DATA", chosen)


def run_fix(call: Call[FixSettings], model: Any, examples: Any) -> Result:
    """Repairs `model`, or if that is None, a baseline that it trains."""
    rerun = _rerun(call, model)
    if model is None:
        return run_experiment(FixExperiment(load_inputs(call, verb="fix"), examples, rerun))
    inputs, users = load_own_model(call, model)
    return run_experiment(FixExperiment(inputs, examples, rerun, users))
