"""The `fix` verb: the baseline and its repair in the one loop, with the proof beside each."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.base.errors import UserError
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.splits.carving import limited
from shortcut_core.methods.method import Fitted, Method
from shortcut_core.methods.registry import BASELINE
from shortcut_core.methods.trial import Trial
from shortcut_core.report.page import Report
from shortcut_core.runs.experiment import Experiment, run_experiment
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import Inputs, load_inputs
from shortcut_core.runs.results import Result
from shortcut_core.training.budget import Workload, classifier_workload
from shortcut_tools.repair.examples import read_examples
from shortcut_tools.repair.own_model import ORIGINAL, OwnModelInputs, load_own_model
from shortcut_tools.repair.proof import Proof
from shortcut_tools.repair.repairing import VERSION, Guidance, Repair, audit_training, repair
from shortcut_tools.repair.report import Shown, fix_report
from shortcut_tools.repair.settings import FixSettings

_MOST_VALUES = 100


class FixExperiment(Experiment):
    """Two models for each seed: `baseline`, and `fixed`."""

    verb = "fix"
    settings: FixSettings

    def __init__(self, inputs: Inputs, examples: Any) -> None:
        """`examples` is data in any form, or None."""
        self._own = inputs if isinstance(inputs, OwnModelInputs) else None
        self._baseline = ORIGINAL if self._own else BASELINE
        baseline = dataclasses.replace(self._baseline, fit=self._audit_then_baseline)
        fixed = Method("fixed", "The repair.", self._fit_fixed, workloads=self._fixed_workloads)
        dataset = inputs.dataset if self._own else limited(inputs.dataset, inputs.settings)
        super().__init__(inputs, [baseline, fixed], dataset)
        read = None if examples is None else read_examples(examples, dataset, self.settings)
        self._guidance = Guidance(self.groups if self.settings.groups else (), read)
        self._whole_network = self.network.extractor is None
        self._features = self.network.extractor
        if self._own:
            self._whole_network = self._own.is_small or self.settings.finetune
            self._features = self._own.features
        self._shown: Shown | None = None

    def check(self) -> None:
        super().check()
        train = self.dataset.splits["train"]
        for name in self._guidance.groups:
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
        if "concept" in self.settings.remove and self._features is None:
            raise UserError("--remove=concept needs a frozen --backbone, such as resnet18.")

    def fingerprints(self) -> dict[str, Any]:
        examples = self._guidance.examples
        return super().fingerprints() | {"examples": examples and examples.fingerprint()}

    def _fixed_workloads(self, *_: object) -> list[Workload]:
        if not self._whole_network:
            return []
        return classifier_workload(
            "fixed", TrainConfig.of(self.settings), self.dataset, self.network
        )

    def _fit_baseline(self, trial: Trial) -> Fitted:
        return trial.fit(self._baseline)

    def _audit_then_baseline(self, trial: Trial) -> Fitted:
        """The audit's pass through a backbone also gives the features that the baseline needs."""
        trial.shared(self._audit)
        return trial.shared(self._fit_baseline)

    def _audit(self, trial: Trial) -> DataAudit:
        return audit_training(
            trial, self._features, [*self.settings.remove, *self._guidance.marked]
        )

    def _repair(self, trial: Trial) -> Repair:
        baseline, audit = trial.shared(self._fit_baseline), trial.shared(self._audit)
        return repair(trial, baseline, audit, self._guidance, self._whole_network)

    def _fit_fixed(self, trial: Trial) -> Fitted:
        return trial.shared(self._repair).fitted

    def _proof(self, trial: Trial) -> Proof:
        audit, plan = trial.shared(self._audit), trial.shared(self._repair).plan
        return Proof(trial, audit, plan, self.scored, self.settings.proof_images)

    def measure(
        self, trial: Trial, name: str, fitted: Fitted, common: Mapping[str, Any]
    ) -> dict[str, Any]:
        proof = trial.shared(self._proof)
        stage = trial.stage("reliance", fitted.key, proof.identity, version=VERSION)
        return {"reliance": stage.json("reliance.json", lambda: proof.measure(fitted.predictor))}

    def describe_seed(self, trial: Trial, seed: Mapping[str, Any]) -> dict[str, Any]:
        audit, done = trial.shared(self._audit), trial.shared(self._repair)
        if trial.seed == self.settings.seed:
            models = {"baseline": trial.shared(self._fit_baseline), "fixed": done.fitted}
            self._shown = Shown(audit, done, trial.shared(self._proof).sheets(models))
        findings = [finding.record() for finding in audit.findings]
        return {"findings": findings, "repair": dataclasses.asdict(done.decision)}

    def describe_run(self) -> dict[str, Any]:
        assert self._shown is not None
        findings = [finding.record() for finding in self._shown.audit.findings]
        return {"findings": findings, "repair": dataclasses.asdict(self._shown.repair.decision)}

    def report(self, results: Mapping[str, Any]) -> Report:
        assert self._shown is not None
        return fix_report(results, self._shown, self.dataset, self.settings)


def run_fix(call: Call[FixSettings], model: Any, examples: Any) -> Result:
    """Repairs `model`, or if that is None, a baseline that it trains."""
    inputs = load_inputs(call) if model is None else load_own_model(call, model)
    return run_experiment(FixExperiment(inputs, examples))
