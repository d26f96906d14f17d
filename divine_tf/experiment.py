"""The `divine` experiment: the shared training loop, plus suppressed and corrupted test sets."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from divine_tf import evaluation, pictures, registry, workloads
from divine_tf.report import build_report
from divine_tf.rounds import maps_of, pixels_per_round, search_features
from divine_tf.settings import DivineSettings
from shortcut_core.data.corruptions.sets import open_benchmark
from shortcut_core.data.splits.carving import sample
from shortcut_core.evaluation.corruptions import corruption_errors, corruption_metrics
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.registry import AUGMIX, BASELINE
from shortcut_core.methods.trial import Trial
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.report.page import Block, Report
from shortcut_core.runs.experiment import Experiment
from shortcut_core.runs.lifecycle import Inputs
from shortcut_core.training.budget import Workload

_METHODS = registry.METHODS | {method.name: method for method in (BASELINE, AUGMIX)}
_SCORES_VERSION = 2


class DivineExperiment(Experiment):
    """The paper's comparison of methods.

    It always runs DIVINE's rounds, because they make the suppressed test sets for every method.
    """

    settings: DivineSettings

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs, [_METHODS[name] for name in inputs.settings.methods])
        settings, self._benchmark = self.settings, None
        if settings.corruptions:
            self._benchmark = open_benchmark(
                self.dataset, settings, settings.corruption_images, settings.corruption_dir
            )
        self._errors: dict[str, Any] = {}  # Each model's errors on corruptions, for this seed.
        self._predictors: dict[str, KerasPredictor] = {}  # The first seed's, for the report.
        self._pictures: dict[str, list[Block]] = {}

    def workloads(self) -> list[Workload]:
        return super().workloads() + workloads.search(self.settings, self.dataset, self.network)

    def measure(
        self, trial: Trial, name: str, fitted: Fitted, common: Mapping[str, Any]
    ) -> dict[str, Any]:
        search = trial.shared(search_features)
        scored_on = (self.scored.fingerprint(), search.key, self.settings.strict_images)
        stage = trial.workspace.stage("scores", fitted.key, *scored_on, version=_SCORES_VERSION)
        scores = stage.json("scores.json", partial(self._suppressed_scores, trial, fitted))
        accuracies = [common["accuracy"], *scores["suppressed_accuracy"].values()]
        scores |= {"clean_accuracy": accuracies[0], "mean_accuracy": float(np.mean(accuracies))}
        if name in ("baseline", "divine"):
            train, maps = self.dataset.splits["train"], search.maps.first(search.accepted)
            scores["dominance"] = evaluation.dominance_parts(fitted.keras_predictor, train, maps)
        if self._benchmark:
            stage = trial.workspace.stage("corruption scores", fitted.key, self._benchmark.key)
            self._errors[name] = stage.json(
                "errors.json", partial(corruption_errors, fitted.predictor, self._benchmark, name)
            )
            scores |= corruption_metrics(self._errors[name], self._errors["baseline"])
        if trial.seed == self.settings.seed:
            self._predictors[name] = fitted.keras_predictor
        return scores

    def _suppressed_scores(self, trial: Trial, fitted: Fitted) -> dict[str, Any]:
        model, split, rounds = fitted.keras_predictor, self.scored, self.settings.rounds
        maps = maps_of(trial, trial.shared(search_features), split)
        label_free = evaluation.label_free_rows(split.images, maps.pixels, trial.seed)
        some = sample(split, self.settings.strict_images, "strict")
        return {
            "suppressed_accuracy": evaluation.suppressed_accuracies(model, split, maps),
            "label_free_accuracy": model.accuracy(label_free, split.labels),
            **evaluation.own_gradient_metrics(model, some, pixels_per_round(trial), rounds),
        }

    def describe_seed(self, trial: Trial, seed: Mapping[str, Any]) -> dict[str, Any]:
        search = trial.shared(search_features)
        if trial.seed == self.settings.seed:
            self._draw(trial)
        rounds = {f"round {n + 1}": model.history for n, model in enumerate(search.models) if n}
        return {
            "search": {
                "validation_accuracies": search.validation_accuracies,
                "accepted_rounds": search.accepted,
                "reason": search.reason,
            },
            "corruption_errors": dict(self._errors),
            "history": seed["history"] | rounds,
        }

    def _draw(self, trial: Trial) -> None:
        search, classes = trial.shared(search_features), self.dataset.classes
        maps = maps_of(trial, search, self.scored)
        self._pictures["suppression"] = [
            *pictures.suppression_pictures(self.scored, classes, search, maps, self._predictors),
            *pictures.changed_predictions_picture(
                self.scored, classes, search.models[0].keras_predictor, maps
            ),
        ]
        if self._benchmark:
            corrupted = pictures.corrupted_picture(self._benchmark, self._predictors, classes)
            self._pictures["corruptions"] = [corrupted]
        self._predictors.clear()

    def describe_run(self) -> dict[str, Any]:
        return {"corruption_source": self._benchmark and self._benchmark.source}

    def report(self, results: Mapping[str, Any]) -> Report:
        return build_report(results, self.dataset, self.settings, self._pictures)
