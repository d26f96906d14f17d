"""The one loop over seeds and methods: fit, export, score and report."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.config.settings import Settings
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.carving import limited, sample
from shortcut_core.encoders.as_exported import AsExported
from shortcut_core.encoders.head_predictor import HeadPredictor
from shortcut_core.encoders.int8_predictor import write_int8_form
from shortcut_core.evaluation.groups import group_attributes
from shortcut_core.evaluation.summary import split_metrics
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.guidance import Guidance
from shortcut_core.methods.method import NEEDS, Method
from shortcut_core.methods.trial import Trial
from shortcut_core.models.loaders.model_paths import keras_file
from shortcut_core.models.predictor import Predictor
from shortcut_core.monitoring.recording import KnownConditions, record_training
from shortcut_core.report.page import Report, Section
from shortcut_core.runs import left_out
from shortcut_core.runs.answers import Answers, write_answers
from shortcut_core.runs.comparison import comparison_report
from shortcut_core.runs.export import export_classifier
from shortcut_core.runs.lifecycle import Inputs, open_workspace, publish
from shortcut_core.runs.migrations import stored_result
from shortcut_core.runs.results import Result, over_seeds
from shortcut_core.runtime.stages import Workspace
from shortcut_core.training.augmentation import require_keras_cv
from shortcut_core.training.budget import Budget, Workload, classifier_workload

_COMPARED_IMAGES = 32  # They measure how far int8 moves a model's logits.


class Experiment:
    """Methods that are compared on equal terms. A command that measures more subclasses it.

    Attributes:
      scored: The split whose figures are reported.
      groups: The attributes that define groups.
      guidance: What the user knows of the shortcut.
      answers: Each model's probabilities under the first seed, once the loop has run.
      sections: The report's sections for the methods that have pictures, under the first seed.
    """

    verb = "train"

    @property
    def records_training_images(self) -> bool:
        """Whether each export gets a `TrainingRecord`. The papers' commands skip that work."""
        return bool(getattr(self.settings, "photo_backbone", None))

    def __init__(
        self, inputs: Inputs, methods: Sequence[Method], dataset: Dataset | None = None
    ) -> None:
        """`dataset` replaces `inputs.dataset`, for a command that makes its own splits."""
        self.inputs, self.methods = inputs, methods
        self.settings: Settings = inputs.settings
        self.dataset = dataset or limited(inputs.dataset, self.settings)
        self.network = inputs.network_for(self.dataset)
        self.scored = self.dataset.splits[self.settings.evaluate_on]
        self.groups = group_attributes(
            self.dataset, self.settings.groups, self.settings.evaluate_on
        )
        self.guidance = Guidance(self.groups if self.settings.groups else ())
        self.answers: dict[str, Answers] = {}
        self.sections: list[Section] = []

    def check(self) -> None:
        """Raises UserError, before any training, if a method lacks something that it needs."""
        require_keras_cv(self.settings.augment)
        train = self.dataset.splits["train"]
        for method in self.methods:
            if "cv" in method.needs:
                require_keras_cv(["augmix"])
            if "groups" in method.needs and not set(self.groups) & set(train.attributes):
                raise UserError(f"The method {method.name} needs {NEEDS['groups']}.")
            if need := method.lacks(self.network):
                raise UserError(f"The method {method.name} needs {need}.")
            if method.check:
                method.check(self.settings, self.dataset, self.network)

    def workloads(self) -> list[Workload]:
        """One seed's training, for the estimate of time and memory."""
        found: list[Workload] = []
        config = TrainConfig.of(self.settings)
        for method in self.methods:
            if method.workloads:
                found += method.workloads(self.settings, self.dataset, self.network)
            else:
                found += classifier_workload(method.name, config, self.dataset, self.network)
        return found

    def expect_features(self) -> None:
        """Starts the estimate of the time left, if encoding images is nearly all of the work."""
        if self.network.encoder and not self.workloads():
            used = [*(self.dataset.splits[name] for name in ("train", "validation")), self.scored]
            self.network.encoder.expect(Split.joined(used).images)

    def fingerprints(self) -> dict[str, Any]:
        """Digests of the inputs. A run folder is resumed only if these and the settings match."""
        return {"data": self.dataset.fingerprint(), "network": self.network.identity}

    def answer(self, trial: Trial, name: str, fitted: Fitted) -> Answers:
        """A model's probabilities on the validation and the scored images."""
        splits = self.dataset.splits["validation"], self.scored
        return Answers(*(_probabilities(trial, fitted, split) for split in splits))

    def conditions(self, trial: Trial) -> KnownConditions | None:
        """The training images' conditions, which each export learns to recognise in its features.

        By default they are the values of the --groups columns. With None, each export looks for
        clusters in its own features.
        """
        images = Split.joined([trial.dataset.splits[name] for name in ("train", "validation")])
        return KnownConditions.from_columns(images, self.guidance.groups)

    def export(self, trial: Trial, name: str, fitted: Fitted, answers: Answers) -> None:
        """Writes models/NAME, and keeps its `answers` for predictions.csv."""
        record = None
        if self.records_training_images:  # All workers take part, though only the chief writes.
            # A backbone from a user's own file may well have been trained on these images.
            is_frozen = isinstance(fitted.predictor, HeadPredictor)
            is_pretrained = is_frozen and not keras_file(self.settings.backbone or "")
            record = record_training(
                fitted.predictor,
                trial.dataset,
                self.conditions(trial),
                features_are_fitted=not is_pretrained,
            )
        export_classifier(
            trial.workspace,
            name,
            fitted.key,
            fitted.build,
            trial.dataset,
            record,
            answers.validation,
            self.inputs.other_forms(name),
            _int8_form(fitted.predictor, trial.dataset.splits["validation"]),
            self.network.encoder,
        )
        self.answers[name] = answers

    def with_left_out(self, trial: Trial, fitted: Fitted, answers: Answers) -> dict[str, Any]:
        """The figures on the user's whole split, if many of its images were left out as leaks."""
        name, least = self.settings.evaluate_on, self.settings.min_group_size
        if (leaked := left_out.many_left_out(self.dataset, name)) is None:
            return {}
        both = answers.scored, _probabilities(trial, fitted, leaked)
        metrics = left_out.whole_split_metrics(self.dataset, name, *both, self.groups, least)
        return {left_out.KEY: metrics}

    def common_metrics(self, answers: Answers) -> dict[str, Any]:
        """The figures that every model gets."""
        classes, least = self.dataset.classes, self.settings.min_group_size
        right = answers.validation.argmax(1) == self.dataset.splits["validation"].labels
        common = split_metrics(answers.scored, self.scored, classes, self.groups, least)
        return common | {"validation_accuracy": float(right.mean())}

    def measure(
        self, trial: Trial, name: str, fitted: Fitted, common: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Any further figures that this command reports for a model, besides the `common` ones."""
        return {}

    def describe_seed(self, trial: Trial, seed: Mapping[str, Any]) -> dict[str, Any]:
        """More entries for one seed's results. `seed` already has `models` and `history`."""
        return {}

    def describe_run(self) -> dict[str, Any]:
        """More entries for results.json."""
        return {}

    def report(self, results: Mapping[str, Any]) -> Report:
        """The page for the finished results."""
        report = comparison_report(results, self.dataset, self.settings, self.scored, self.answers)
        first, *rest = report.sections
        return dataclasses.replace(report, sections=[first, *self.sections, *rest])


def _int8_form(predictor: Predictor, validation: Split) -> Callable[[Path], None] | None:
    """For a head that was fitted to int8 features, what adds that backbone to its folder."""
    if not (isinstance(predictor, HeadPredictor) and isinstance(predictor.encoder, AsExported)):
        return None
    quick, images = predictor.encoder.quick, sample(validation, _COMPARED_IMAGES, "int8").images
    # All workers compute features together, though only the chief writes.
    both = predictor.logits_of(quick.pooled(images)), predictor.logits(images)
    return lambda folder: write_int8_form(folder, quick.int8_file(), *both)


def _probabilities(trial: Trial, fitted: Fitted, split: Split) -> np.ndarray:
    stage = trial.workspace.stage("answers", fitted.key, split.fingerprint())
    return stage.rows("answers.npy", lambda: [fitted.predictor.probabilities(split.images)])[:]


def run_experiment(experiment: Experiment) -> Result:
    """Checks an experiment, runs what its folder does not yet hold, and writes its report."""
    settings, devices = experiment.settings, experiment.inputs.devices
    experiment.check()
    budget = Budget(experiment.workloads(), settings.seeds, devices)
    if settings.check_memory:
        budget.check_memory()
    with open_workspace(settings, devices, experiment.verb, experiment.fingerprints()) as workspace:
        if finished := stored_result(workspace.folder):
            return finished
        if not (workspace.folder / "results.json").exists():
            budget.say_duration()
            experiment.expect_features()
        results = run_methods(experiment, workspace)
        return publish(workspace, results, experiment.report(results), experiment.inputs.started)


def run_methods(experiment: Experiment, workspace: Workspace) -> dict[str, Any]:
    """Fits and scores each method under each seed. The first seed's models are exported."""
    settings, dataset = experiment.settings, experiment.dataset
    seeds = []
    for number in settings.all_seeds:
        trial = Trial(
            settings,
            dataset,
            experiment.network,
            workspace,
            number,
            experiment.groups,
            experiment.guidance,
        )
        seed: dict[str, Any] = {"seed": number, "models": {}, "history": {}}
        for method in experiment.methods:
            metrics, history = _run_method(experiment, trial, method)
            seed["models"][method.name], seed["history"][method.name] = metrics, history
        seeds.append(seed | experiment.describe_seed(trial, seed))
    with workspace.writing(workspace.folder / "predictions.csv") as scratch:
        write_answers(scratch, experiment.answers, dataset, experiment.scored, settings.evaluate_on)
    return over_seeds(seeds) | experiment.describe_run() | {"data": dataset.describe()}


def _run_method(
    experiment: Experiment, trial: Trial, method: Method
) -> tuple[dict[str, Any], list[dict[str, float]]]:
    """Returns figures alone, so that the model is freed: a large ensemble fills the memory."""
    fitted = trial.fit(method)
    answers = experiment.answer(trial, method.name, fitted)
    if trial.seed == experiment.settings.seed:
        experiment.export(trial, method.name, fitted, answers)
        if pictures := fitted.pictures():
            experiment.sections.append(Section(f"What {method.name} found", pictures))
    common = experiment.common_metrics(answers) | experiment.with_left_out(trial, fitted, answers)
    return common | experiment.measure(trial, method.name, fitted, common), list(fitted.history)
