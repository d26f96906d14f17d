"""The `diffdiv` experiment: the shared training loop, plus cue splits, measures and pictures."""

from collections.abc import Mapping
from typing import Any

from scipy.special import softmax

from diffdiv_tf import evaluation, pictures, scoring
from diffdiv_tf.blind_spots import of_members
from diffdiv_tf.fidelity import choose_fidelity, held_out_samples, trained_sampler
from diffdiv_tf.oracle import Oracle
from diffdiv_tf.registry import CONDITIONS, SELECTED
from diffdiv_tf.report import build_report
from diffdiv_tf.settings import DiffDivSettings
from diffdiv_tf.wcst import CueSplit, CueSplits, cues_of, split_by_cues
from shortcut_core.base.errors import UserError
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.trial import Trial
from shortcut_core.report.page import Report, Sheet
from shortcut_core.runs.answers import Answers
from shortcut_core.runs.experiment import Experiment
from shortcut_core.runs.lifecycle import Inputs


class DiffDivExperiment(Experiment):
    """Trains an ensemble under each condition, then selects members from the last ensemble."""

    settings: DiffDivSettings

    def __init__(self, inputs: Inputs) -> None:
        settings = inputs.settings
        dataset = split_by_cues(inputs.dataset, settings)
        self._conditions = scoring.condition_names(settings, dataset)
        super().__init__(inputs, [*(CONDITIONS[n] for n in self._conditions), SELECTED], dataset)
        self._cues = cues_of(dataset)
        self._cue_split = scoring.scored_cue_split(dataset, settings.evaluate_on)
        self.scored, self._labelled = scoring.labelled_part(dataset, settings.evaluate_on)
        if self._cues and not settings.groups:
            self.groups = []  # Accuracy by cue is reported in place of accuracy by group.
        self._pictures: dict[str, Sheet] = {}

    def check(self) -> None:
        super().check()
        names = self._cues.names if self._cues else ()
        if self.settings.select_for and self.settings.select_for not in names:
            raise UserError(
                f"--select_for={self.settings.select_for} is not among the run's cues "
                f"({', '.join(names) or 'none'}). Name one of --cues."
            )
        if self.settings.place_members and self.inputs.devices.workers > 1:
            raise UserError(
                "--place_members works within one machine. Leave out --strategy=multi_worker."
            )

    def answer(self, trial: Trial, name: str, fitted: Fitted) -> Answers:
        outputs = scoring.outputs_of(trial, name, fitted)
        return Answers(
            softmax(outputs.validation, 2).mean(1),
            softmax(outputs.scored[self._labelled], 2).mean(1),
        )

    def measure(
        self, trial: Trial, name: str, fitted: Fitted, common: Mapping[str, Any]
    ) -> dict[str, Any]:
        return scoring.ensemble_metrics(trial, scoring.outputs_of(trial, name, fitted))

    def describe_seed(self, trial: Trial, seed: Mapping[str, Any]) -> dict[str, Any]:
        selection, first = trial.shared(scoring.select_members), trial.seed == self.settings.seed
        described: dict[str, Any] = {
            "selected": {
                "from": selection.source,
                "members": selection.members,
                "cues": selection.cues,
            },
            "history": {name: seed["history"][name] for name in self._conditions},
        }
        if self._cues and self._cue_split:
            described |= self._describe_cues(trial, seed["models"], self._cues, self._cue_split)
        if "diffusion" in self._conditions:
            described |= self._describe_fidelities(trial)
        if "blind" in self._conditions:
            described["blind_spots"] = of_members(self.settings.blind_spots, self.settings.members)
        if first:
            logits = scoring.outputs_of(trial, selection.source).scored
            self._pictures["disagreement"] = pictures.disagreement_picture(
                trial, selection.source, logits
            )
        if first and "diffusion" in self._conditions:
            sampler, chosen = trial.shared(trained_sampler), trial.shared(choose_fidelity).fidelity
            sampler.export(chosen)
            self._pictures["samples"] = pictures.samples_picture(trial, sampler, chosen)
        return described

    def _describe_cues(
        self, trial: Trial, models: Mapping[str, Any], cues: CueSplits, cue_split: CueSplit
    ) -> dict[str, Any]:
        shortcut, profiles, compared = cues.names[scoring.shortcut_of(trial)], {}, {}
        for name in self._conditions:
            accuracies = evaluation.cue_accuracies(
                scoring.outputs_of(trial, name).scored, cue_split
            )
            profiles[name] = dict(zip(cues.names, accuracies.T.tolist(), strict=True))
        for name, metrics in models.items():
            gain = evaluation.averted_cue_gain(metrics, models["baseline"], shortcut)
            compared[name] = metrics | {"averted_cue_gain": gain}
        return {
            "models": compared,
            "shortcut": shortcut,
            "clear_threshold": evaluation.clear_threshold(cue_split, len(self.dataset.classes)),
            "cue_profiles": profiles,
        }

    def _describe_fidelities(self, trial: Trial) -> dict[str, Any]:
        """Scores each fidelity on real held-out images. These scores do not affect the choice."""
        sampler, choice = trial.shared(trained_sampler), trial.shared(choose_fidelity)
        rows: dict[int, dict[str, Any]] = {f: {"fidelity": f} for f in sampler.snapshots}
        for row, trained in choice.trials:
            logits = trained.member_logits(scoring.scored_split(trial).images)
            disagreement = scoring.held_out_diversity(trial, logits)["disagreement"]
            rows[row["fidelity"]] |= row | {"disagreement": disagreement}
        described = {
            "chosen": choice.fidelity,
            "reason": choice.reason,
            "snapshots": list(rows.values()),
        }
        cues, cue_split = self._cues, self._cue_split
        if not (cues and cue_split and self.settings.oracle_steps):
            return {"fidelity": described}
        oracle = Oracle(trial, cues, self.settings.oracle_steps)
        for fidelity, row in rows.items():
            samples = held_out_samples(trial, sampler, fidelity)
            row["off_diagonal_fraction"] = oracle.off_diagonal_fraction(samples)
        accuracies = (oracle.cues(cue_split.split.images) == cue_split.cue_labels).mean(0).tolist()
        real = oracle.off_diagonal_fraction(self.dataset.splits["validation"].images)
        calibration = {
            "accuracy": dict(zip(cues.names, accuracies, strict=True)),
            "false_off_diagonal": real,
        }
        return {"fidelity": described, "oracle": calibration}

    def describe_run(self) -> dict[str, Any]:
        return {"objective": self.settings.objective, "gamma": self.settings.weight}

    def report(self, results: Mapping[str, Any]) -> Report:
        return build_report(results, self.dataset, self.settings, self._pictures)
