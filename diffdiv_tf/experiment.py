"""A whole DiffDiv run: split, train each condition, score, export and report."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from diffdiv_tf import pictures, scoring
from diffdiv_tf.blind_spots import of_members
from diffdiv_tf.budget import check_budget
from diffdiv_tf.counterfactuals import Sampler
from diffdiv_tf.diffusion import train_snapshots
from diffdiv_tf.fidelity import Choice, choose_fidelity, counterfactuals, held_out_samples
from diffdiv_tf.oracle import Oracle
from diffdiv_tf.report import build_report
from diffdiv_tf.settings import CONDITIONS, DiffDivSettings
from diffdiv_tf.training import Trained, Trial, Unlabelled, train_ensemble
from diffdiv_tf.wcst import Task, make_task
from shortcut_core.errors import UserError
from shortcut_core.evaluation.groups import group_attributes
from shortcut_core.models.cost import network_cost
from shortcut_core.progress import say
from shortcut_core.report.page import Picture
from shortcut_core.runs.export import export_classifier, stacked
from shortcut_core.runs.lifecycle import Inputs, open_workspace, publish
from shortcut_core.runs.results import Result, over_seeds
from shortcut_core.training.augmentation import require_keras_cv


def _conditions(settings: DiffDivSettings, task: Task) -> list[str]:
    if task.cues is None and "ood" in settings.conditions:
        raise UserError("The ood condition needs off-diagonal images. Name attributes with --cues.")
    wanted = settings.conditions or ("diffusion", *(["ood"] if task.cues else []))
    return [name for name in CONDITIONS if name == "baseline" or name in wanted]


def run_experiment(settings: DiffDivSettings, inputs: Inputs) -> Result:
    task = make_task(inputs.dataset, settings)
    conditions, network = _conditions(settings, task), inputs.network_for(task.dataset)
    groups = [] if task.cues else group_attributes(task.dataset, settings.groups)
    require_keras_cv(settings.augment)
    if settings.place_members and inputs.devices.workers > 1:
        raise UserError(
            "--place_members works within one machine. Leave out --strategy=multi_worker."
        )
    check_budget(settings, task.dataset, network_cost(network.build(0)), conditions, inputs.devices)
    fingerprints = {"data": task.dataset.fingerprint(), "network": network.identity}
    with open_workspace(settings, inputs.devices, "train", fingerprints) as workspace:
        seeds, shown = zip(
            *(
                _run_seed(Trial(settings, task, network, workspace, seed), conditions, groups)
                for seed in settings.all_seeds
            ),
            strict=True,
        )
        results = over_seeds(seeds) | {
            "objective": settings.objective,
            "gamma": settings.weight,
            "data": task.dataset.describe(),
        }
        return publish(
            workspace, results, build_report(results, task, settings, shown[0]), inputs.started
        )


def _run_seed(
    trial: Trial, conditions: Sequence[str], groups: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Picture]]:
    """Holds one ensemble at a time, since a large one takes most of the memory."""
    settings, dataset, cues = trial.settings, trial.task.dataset, trial.task.cues
    first = trial.seed == settings.seed
    sets: dict[str, Unlabelled | None] = {"baseline": None, "blind": None}
    extra: dict[str, Any] = {}
    shown = {}
    if cues and "ood" in conditions:
        real = cues.ood.take(np.arange(min(len(cues.ood), settings.counterfactuals)))
        sets["ood"] = Unlabelled(real.images, real.fingerprint())
    if "diffusion" in conditions:
        fidelities = [settings.fidelity] if settings.fidelity else settings.fidelities
        snapshots = train_snapshots(
            trial.workspace, dataset.splits["train"], settings, trial.seed, fidelities
        )
        sampler = Sampler(trial.workspace, snapshots, dataset.image_shape, settings)
        choice = choose_fidelity(trial, sampler)
        say(choice.reason)
        sets["diffusion"] = counterfactuals(
            trial, sampler, choice.fidelity, settings.counterfactuals
        )
        extra = _describe_fidelities(trial, sampler, choice)
        if first:
            sampler.export(choice.fidelity)
            shown["samples"] = pictures.samples_picture(trial, sampler, choice.fidelity)

    if "blind" in conditions:
        extra["blind_spots"] = of_members(settings.blind_spots, settings.members)

    outputs, history = {}, {}
    for name in conditions:
        blind_spots = extra["blind_spots"] if name == "blind" else ()
        trained = train_ensemble(trial, name, sets[name], blind_spots=blind_spots)
        outputs[name], history[name] = scoring.outputs_of(trial, trained), trained.history
        if first:
            _export(trial, name, trained, range(settings.members))
        if name != conditions[-1]:
            del trained
    results = scoring.score(trial, outputs, groups)
    if first:
        _export(trial, "selected", trained, results["selected"]["members"])
        shown["split"] = pictures.split_picture(
            trial, conditions[-1], outputs[conditions[-1]].scored
        )
    return results | extra | {"history": history}, shown


def _export(trial: Trial, name: str, trained: Trained, members: Sequence[int]) -> None:
    models = partial(trained.ensemble.member_models, members)
    export_classifier(trial.workspace, name, lambda: stacked(models()), trial.task.dataset.classes)


def _describe_fidelities(trial: Trial, sampler: Sampler, choice: Choice) -> dict[str, Any]:
    """Adds what real held-out images say of each fidelity, now that the choice is made."""
    rows: dict[int, dict[str, Any]] = {
        fidelity: {"fidelity": fidelity} for fidelity in sampler.snapshots
    }
    for row, trained in choice.trials:
        diversity = scoring.held_out_diversity(
            trial, trained.logits(scoring.scored_split(trial).images)
        )
        rows[row["fidelity"]] |= row | {"disagreement": diversity["disagreement"]}
    described = {
        "chosen": choice.fidelity,
        "reason": choice.reason,
        "snapshots": list(rows.values()),
    }
    cues, probe = trial.task.cues, scoring.scored_probe(trial)
    if not (cues and probe and trial.settings.oracle_steps):
        return {"fidelity": described}
    oracle = Oracle(trial, cues)
    for fidelity, row in rows.items():
        row["off_diagonal_fraction"] = oracle.off_diagonal_fraction(
            held_out_samples(trial, sampler, fidelity)
        )
    accuracies = (oracle.cues(probe.split.images) == probe.cue_labels).mean(0).tolist()
    real = oracle.off_diagonal_fraction(trial.task.dataset.splits["validation"].images)
    calibration = {
        "accuracy": dict(zip(cues.names, accuracies, strict=True)),
        "false_off_diagonal": real,
    }
    return {"fidelity": described, "oracle": calibration}
