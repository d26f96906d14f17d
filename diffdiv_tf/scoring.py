"""Scores one seed's ensembles, and selects members from the last of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from diffdiv_tf import evaluation
from diffdiv_tf.selection import kept_count, select_as_in_paper
from diffdiv_tf.training import Trained, Trial
from diffdiv_tf.wcst import Probe
from shortcut_core.data.dataset import Split
from shortcut_core.evaluation.groups import group_metrics


@dataclass(frozen=True)
class Outputs:
    """An ensemble's logits [N, members, L] on each set of images."""

    validation: np.ndarray
    scored: np.ndarray
    selection: np.ndarray  # Without cues, the validation images again.

    def of_members(self, members: Sequence[int]) -> "Outputs":
        return Outputs(
            self.validation[:, members], self.scored[:, members], self.selection[:, members]
        )


def scored_probe(trial: Trial) -> Probe | None:
    if (cues := trial.task.cues) is None:
        return None
    return cues.test if trial.settings.evaluate_on == "test" else cues.selection


def scored_split(trial: Trial) -> Split:
    probe = scored_probe(trial)
    return probe.split if probe else trial.task.dataset.splits[trial.settings.evaluate_on]


def outputs_of(trial: Trial, trained: Trained) -> Outputs:
    validation = trained.logits(trial.task.dataset.splits["validation"].images)
    selection = (
        trained.logits(trial.task.cues.selection.split.images) if trial.task.cues else validation
    )
    tuning = trial.settings.evaluate_on == "validation"
    return Outputs(
        validation, selection if tuning else trained.logits(scored_split(trial).images), selection
    )


def held_out_diversity(trial: Trial, logits: np.ndarray) -> dict[str, Any]:
    """On the real off-diagonal images if there are cues, and otherwise on all that are scored."""
    probe = scored_probe(trial)
    return evaluation.diversity(logits[probe.off_diagonal] if probe else logits)


def _metrics(
    trial: Trial, outputs: Outputs, shortcut: int, groups: Sequence[str]
) -> dict[str, Any]:
    dataset, cues, probe = trial.task.dataset, trial.task.cues, scored_probe(trial)
    split = scored_split(trial)
    validation = evaluation.member_accuracies(
        outputs.validation, dataset.splits["validation"].labels
    )
    in_distribution = ~probe.off_diagonal if probe else np.ones(len(split), bool)
    logits, labels = outputs.scored[in_distribution], split.labels[in_distribution]
    votes = softmax(logits, 2).mean(1).argmax(1)
    metrics = {
        "members": len(validation),
        "validation_accuracy": float(validation.mean()),
        "validation_deviation": float(validation.std()),
        "worst_validation_accuracy": float(validation.min()),
        "member_accuracy": float(evaluation.member_accuracies(logits, labels).mean()),
        "ensemble_accuracy": float(np.mean(votes == labels)),
        "disagreement": 0.0,
    }
    if len(validation) > 1:
        metrics |= held_out_diversity(trial, outputs.scored)
    if cues is None or probe is None:
        return metrics | group_metrics(votes, split, groups, dataset.classes)
    chosen_on = evaluation.cue_accuracies(outputs.selection, cues.selection)
    return metrics | evaluation.cue_metrics(
        cues.names, outputs.scored, probe, chosen_on, validation, shortcut
    )


def score(trial: Trial, outputs: Mapping[str, Outputs], groups: Sequence[str]) -> dict[str, Any]:
    """One seed's results. Its `selected` model is drawn from the last condition in `outputs`."""
    cues, probe, source = trial.task.cues, scored_probe(trial), list(outputs)[-1]
    labels = trial.task.dataset.splits["validation"].labels
    validation = evaluation.member_accuracies(outputs[source].validation, labels)
    averted, shortcut = np.zeros(len(validation), bool), 0
    if cues:
        before, after = (
            evaluation.cue_accuracies(outputs[name].selection, cues.selection).argmax(1)
            for name in ("baseline", source)
        )
        shortcut = int(np.bincount(before).argmax())
        averted = after != shortcut
    selected = select_as_in_paper(
        averted, validation, kept_count(len(validation), trial.settings.keep)
    )
    everyone = {**outputs, "selected": outputs[source].of_members(selected)}
    models = {name: _metrics(trial, found, shortcut, groups) for name, found in everyone.items()}
    results = {
        "seed": trial.seed,
        "models": models,
        "selected": {"from": source, "members": selected},
    }
    if cues is None or probe is None:
        return results
    for metrics in models.values():
        metrics["averted_cue_gain"] = evaluation.averted_cue_gain(
            metrics, models["baseline"], cues.names[shortcut]
        )
    return results | {
        "shortcut": cues.names[shortcut],
        "clear_threshold": evaluation.clear_threshold(probe, len(trial.task.dataset.classes)),
        "cue_profiles": {
            name: dict(
                zip(
                    cues.names,
                    evaluation.cue_accuracies(found.scored, probe).T.tolist(),
                    strict=True,
                )
            )
            for name, found in outputs.items()
        },
    }
