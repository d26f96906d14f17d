"""The `fix` verb: trains the baseline, its repair and any small model, and tests each of them."""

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
from shortcut_core.methods.distillation import student
from shortcut_core.methods.fitted import Fitted, HeldOut
from shortcut_core.methods.fix.asking import next_round
from shortcut_core.methods.fix.choice import Choice, choose
from shortcut_core.methods.fix.comparison import Comparison
from shortcut_core.methods.fix.diagnosis import Diagnosis, audit_training, diagnose
from shortcut_core.methods.fix.status import is_undecided
from shortcut_core.methods.method import NEEDS, Method
from shortcut_core.methods.registry import BASELINE, FIX
from shortcut_core.methods.trial import Trial
from shortcut_core.models.loaders.loading import OpenedModel
from shortcut_core.models.predictor import Predictor
from shortcut_core.monitoring.recording import KnownConditions
from shortcut_core.report.page import Report, Section
from shortcut_core.runs.answers import Answers
from shortcut_core.runs.experiment import Experiment, run_experiment
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import Inputs, load_inputs
from shortcut_core.runs.results import Result
from shortcut_core.runs.users_model import UsersModel
from shortcut_core.training.budget import Workload, classifier_workload
from shortcut_tools.fixing import advice, recall
from shortcut_tools.fixing.cards import write_cards
from shortcut_tools.fixing.examples import read_examples
from shortcut_tools.fixing.held_out import cross_validated, with_validation
from shortcut_tools.fixing.outcome import Outcome
from shortcut_tools.fixing.own_model import ORIGINAL, OwnModelInputs, load_own_model
from shortcut_tools.fixing.proof import Proof
from shortcut_tools.fixing.report import Shown, fix_report
from shortcut_tools.fixing.settings import FixSettings
from shortcut_tools.fixing.small import SmallOutcome
from shortcut_tools.fixing.unlabeled import ask_for_labels, read_unlabeled
from shortcut_tools.fixing.verdict import verdict

_MOST_VALUES = 100
_SECONDS_AFTER_AUDIT = 90  # A rough time for the heads, the edited images and the exports.
_MAY_HAVE_SEEN = (
    "The data has no split that your model is known not to have seen, so its figures may be those "
    "of its own training images: give a test folder."
)
_CANNOT_BE_TRAINED = (
    "Your model cannot be trained in its format, so the baseline and the fixed model are new. "
    "The report's tables call yours 'original'."
)


class FixExperiment(Experiment):
    """For each seed, `baseline` and `fixed`, with `small` and `alternative` where they apply."""

    verb = "fix"
    settings: FixSettings

    def __init__(
        self,
        inputs: Inputs,
        examples: Any,
        unlabeled: Any,
        rerun: advice.Rerun,
        users: UsersModel | None = None,
    ) -> None:
        """`examples` and `unlabeled` are images in any form, or None. `users` is --model."""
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
        small = Method(
            "small",
            "A small network that the fixed model teaches.",
            lambda trial: trial.shared(self._teach).model,
            version=student.VERSION,
            workloads=lambda *_: self._student.workloads() if self._student else [],
        )
        methods = [baseline, fixed, small] if inputs.settings.deploy else [baseline, fixed]
        super().__init__(inputs, methods, dataset)
        self._encoder = own.features if own else self.network.encoder
        self._student = None
        if self.settings.deploy:
            self._student = student.Student(self.settings, dataset, inputs.devices)
        if examples is not None:
            read = read_examples(examples, dataset, self.settings)
            self.guidance = dataclasses.replace(self.guidance, examples=read)
        if unlabeled is not None:
            if not (self._encoder or self._student):
                raise UserError(f"--unlabeled needs {NEEDS['encoder']}, or --deploy.")
            images = read_unlabeled(unlabeled, dataset)
            self.guidance = dataclasses.replace(self.guidance, unlabeled=images)
        self._trains_whole = (own.is_small or self.settings.finetune) if own else not self._encoder
        self._rerun = rerun
        self._shown: Shown | None = None
        self._first_record: dict[str, Any] = {}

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
        if self.settings.recall:
            recall.recalled_class(self.settings, self.dataset)

    def fingerprints(self) -> dict[str, Any]:
        examples = self.guidance.examples
        own: dict[str, Any] = {"examples": examples and examples.fingerprint()}
        if self.guidance.unlabeled:
            own["unlabeled"] = self.guidance.unlabeled.fingerprint()
        if self._untrainable:
            own["original"] = self._untrainable.fingerprint
        if self._student:
            own["small"] = self._student.identity
        return super().fingerprints() | own

    def conditions(self, trial: Trial) -> KnownConditions | None:
        if (lead := trial.shared(self._diagnose).plan.lead) is None:
            return None
        found = lead.conditions
        descriptions = [lead.describe(code) for code in range(found.scores.shape[1])]
        return KnownConditions(lead.pool.split, found.codes, descriptions)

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
        """The best repair of an undecided cue. None if nothing is undecided or none applies."""
        diagnosis, choice = trial.shared(self._diagnose), trial.shared(self._choose)
        if not (diagnosis.alternative and is_undecided(diagnosis.plan, choice.selection)):
            return None
        best = choose(diagnosis.alternative, keeps_baseline=False)
        return best if best.method else None

    def _teach(self, trial: Trial) -> student.Taught:
        assert self._student is not None
        choice, case = trial.shared(self._choose), trial.shared(self._diagnose).case
        return self._student.learn(trial, choice.model, case if choice.method else None)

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

    def _small_outcome(self, trial: Trial, outcome: Outcome) -> SmallOutcome:
        proof, small = trial.shared(self._proof), trial.shared(self._teach).model

        def against(other: Fitted) -> Comparison | None:
            if outcome.is_edited:
                return proof.on_edited_images(other.predictor, small.predictor)
            before, after = (self.answer(trial, "", model) for model in (other, small))
            return proof.on_real_images(before, after, Choice(small))

        baseline, teacher = trial.shared(self._start)[1], outcome.choice.model
        parameters = small.keras_predictor.model.count_params()
        network = self.settings.deploy
        return SmallOutcome(outcome, network, parameters, against(baseline), against(teacher))

    def _thresholds(self, trial: Trial, outcome: Outcome) -> dict[str, dict[str, Any]]:
        """The record of --recall for each model that the verdict may say to use."""
        if not self.settings.recall:
            return {}

        def record(model: Fitted, training: HeldOut | None) -> dict[str, Any]:
            images, scored = with_validation(trial, model, training), self.answer(trial, "", model)
            return recall.set_threshold(
                self.settings, self.dataset, images, self.conditions(trial), scored.scored
            )

        choices = {"fixed": outcome.choice}
        if outcome.did_harm:
            choices["baseline"] = Choice(trial.shared(self._start)[1])
        records = {
            name: record(choice.model, cross_validated(trial, choice, outcome.diagnosis.case))
            for name, choice in choices.items()
        }
        if self._student:
            taught = trial.shared(self._teach)
            records["small"] = record(taught.model, taught.left_out)
        return records

    def describe_seed(self, trial: Trial, seed: Mapping[str, Any]) -> dict[str, Any]:
        metrics = dict(seed["models"])
        if self._untrainable:
            metrics["original"] = self._score_original(trial, self._untrainable)
        outcome = self._outcome(trial, metrics)
        small = self._small_outcome(trial, outcome) if self._student else None
        thresholds = self._thresholds(trial, outcome)
        record = {
            "verdict": outcome.status,
            "use": "baseline" if outcome.did_harm else "small" if small else "fixed",
            "proof": outcome.proof_record(),
            "findings": [finding.record() for finding in outcome.diagnosis.audit.findings],
            "repair": outcome.repair_record(self.guidance, self.settings.max_cost),
            "small": small and small.record(),
            "recall": thresholds or None,
        }
        if trial.seed == self.settings.seed:
            self._first_record, self._shown = record, self._show(trial, outcome, small, thresholds)
            write_cards(trial, self._shown, self.settings)
        return record | {"models": metrics}

    def _next_steps(self, outcome: Outcome) -> list[Section]:
        lead = outcome.diagnosis.plan.lead
        if outcome.status == "undecided" and lead:
            answers = advice.answers_to_question(outcome, self._rerun, self.settings.allow)
            return [Section("One question", [advice.question_about(lead), *answers])]
        if outcome.status in ("repaired", "no_shortcut"):
            return []
        return [Section("Next step", advice.ways_to_improve(outcome, self._rerun))]

    def _show(
        self,
        trial: Trial,
        outcome: Outcome,
        small: SmallOutcome | None,
        thresholds: Mapping[str, Mapping[str, Any]],
    ) -> Shown:
        settings = self.settings
        asked = next_round(trial, outcome.diagnosis.audit) if self.network.encoder else None
        said = verdict(outcome, list(settings.remove), settings.evaluate_on, len(asked or ()))
        if small and not outcome.did_harm:
            said = dataclasses.replace(said, text=f"{said.text} {small.verdict_sentence()}")
        steps = [ask_for_labels(trial, asked, self._rerun)] if asked else self._next_steps(outcome)
        notes = [_CANNOT_BE_TRAINED] if self._untrainable else []
        if self._users and self._users.unseen != settings.evaluate_on:
            notes.append(_MAY_HAVE_SEEN)
        models = {"baseline": trial.shared(self._start)[1]}
        for name, choice in (("fixed", outcome.choice), ("alternative", outcome.alternative)):
            models |= {name: choice.model} if choice and choice.method else {}
        sheets = trial.shared(self._proof).sheets(models)
        return Shown(outcome, said, notes, steps, sheets, small, thresholds)

    def describe_run(self) -> dict[str, Any]:
        return self._first_record

    def report(self, results: Mapping[str, Any]) -> Report:
        assert self._shown is not None
        return fix_report(results, self._shown, self.dataset, self.settings)


def _rerun(call: Call[FixSettings], model: Any) -> advice.Rerun:
    """Data and models in memory have no path, so the commands say DATA and MODEL."""
    chosen = dict(call.chosen)
    if model is not None:
        chosen["model"] = os.fspath(model) if isinstance(model, str | os.PathLike) else "MODEL"
    return advice.Rerun(call.settings.dataset if call.given is None else "DATA", chosen)


def run_fix(call: Call[FixSettings], model: Any, examples: Any, unlabeled: Any = None) -> Result:
    """Repairs `model`, or if that is None, a baseline that it trains.

    `unlabeled` holds images in memory or their paths, in place of the folder in --unlabeled.
    """
    rerun = _rerun(call, model)
    if unlabeled is None:
        unlabeled = call.settings.unlabeled or None
    if model is None:
        inputs, users = load_inputs(call, verb="fix"), None
    else:
        inputs, users = load_own_model(call, model)
    return run_experiment(FixExperiment(inputs, examples, unlabeled, rerun, users))
