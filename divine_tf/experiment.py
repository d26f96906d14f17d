"""A whole DIVINE run: search, train each method, score, export and report."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from divine_tf import evaluation, pictures
from divine_tf.budget import check_budget
from divine_tf.losses import require_second_derivatives
from divine_tf.methods import Trained, train_method
from divine_tf.report import build_report
from divine_tf.rounds import Search, Trial, search_features
from divine_tf.settings import DivineSettings
from shortcut_core.data.corrupted_sets import Benchmark, open_benchmark
from shortcut_core.data.splits import limited, sample
from shortcut_core.evaluation.corruptions import corruption_errors, corruption_metrics
from shortcut_core.evaluation.groups import group_attributes
from shortcut_core.models.cost import network_cost
from shortcut_core.progress import bar
from shortcut_core.report.page import Picture
from shortcut_core.runs.export import export_classifier
from shortcut_core.runs.lifecycle import Inputs, open_workspace, publish
from shortcut_core.runs.results import Result, over_seeds
from shortcut_core.training.augmentation import require_keras_cv


def run_experiment(settings: DivineSettings, inputs: Inputs) -> Result:
    dataset = limited(inputs.dataset, settings)
    network = inputs.network_for(dataset)
    groups = group_attributes(dataset, settings.groups)
    benchmark = None
    if settings.corruptions:
        benchmark = open_benchmark(
            dataset, settings, settings.corruption_images, settings.corruption_dir
        )
    require_keras_cv([*settings.augment, *({"augmix"} & set(settings.methods))])
    if network.identity != settings.network and {"divine", "jacobian"} & set(settings.methods):
        require_second_derivatives(network.build(0))

    check_budget(settings, dataset, network_cost(network.build(0)), inputs.devices)
    fingerprints = {"data": dataset.fingerprint(), "network": network.identity}
    with open_workspace(settings, inputs.devices, "train", fingerprints) as workspace:
        seeds, shown = [], {}
        for seed in settings.all_seeds:
            trial = Trial(settings, dataset, network, workspace, seed)
            search = search_features(trial)
            trained = {name: train_method(name, trial, search) for name in settings.methods}
            if seed == settings.seed:
                for name, method in trained.items():
                    export_classifier(workspace, name, method.copy, dataset.classes)
                shown = _pictures(trial, search, trained, benchmark)
            seeds.append(_seed_results(trial, search, trained, groups, benchmark))
        results = over_seeds(seeds) | {
            "data": dataset.describe(),
            "corruption_source": benchmark and benchmark.source,
        }
        return publish(
            workspace, results, build_report(results, dataset, settings, shown), inputs.started
        )


def _pictures(
    trial: Trial, search: Search, trained: dict[str, Trained], benchmark: Benchmark | None
) -> dict[str, list[Picture]]:
    models = {name: method.classifier for name, method in trained.items()}
    unified, plus = models.get("divine"), models.get("divine_plus")
    shown = {"suppression": pictures.suppression_pictures(trial, search, unified, plus)}
    if benchmark:
        shown["corruptions"] = [
            pictures.corrupted_picture(benchmark, models, trial.dataset.classes)
        ]
    return shown


def _scores(trial: Trial, search: Search, method: Trained, groups: Sequence[str]) -> dict[str, Any]:
    settings, test, maps, model = trial.settings, trial.test, search.maps["test"], method.classifier
    clean = evaluation.clean_metrics(model, test, groups, trial.dataset.classes)
    suppressed = evaluation.suppressed_accuracies(model, test, maps)
    label_free = evaluation.label_free_rows(test.images, maps.pixels, trial.seed)
    some = sample(test, settings.strict_images, "strict")
    return {
        **clean,
        "suppressed_accuracy": suppressed,
        "mean_accuracy": float(np.mean([clean["clean_accuracy"], *suppressed.values()])),
        "label_free_accuracy": model.accuracy(label_free, test.labels),
        **evaluation.own_gradient_metrics(model, some, trial.pixels_a_round, settings.rounds),
    }


def _seed_results(
    trial: Trial,
    search: Search,
    trained: dict[str, Trained],
    groups: Sequence[str],
    benchmark: Benchmark | None,
) -> dict[str, Any]:
    models, errors = {}, {}
    scored_on = (trial.test.fingerprint(), search.key, trial.settings.strict_images, groups)
    for name, method in bar(trained.items(), "scoring"):
        stage = trial.workspace.stage("scores", method.key, *scored_on, trial.dataset.classes)
        models[name] = stage.json("scores.json", partial(_scores, trial, search, method, groups))
        if benchmark:
            stage = trial.workspace.stage("corruption scores", method.key, benchmark.key)
            errors[name] = stage.json(
                "errors.json", partial(corruption_errors, method.classifier, benchmark, name)
            )
            models[name] |= corruption_metrics(errors[name], errors["baseline"])
    history = {f"round {n + 1}": model.history for n, model in enumerate(search.models) if n}
    return {
        "seed": trial.seed,
        "models": models,
        "search": {
            "validation_accuracies": search.validation_accuracies,
            "accepted_rounds": search.accepted,
            "reason": search.reason,
        },
        "corruption_errors": errors,
        "history": {name: method.classifier.history for name, method in trained.items()} | history,
    }
