"""Scores one seed's ensembles, and selects members from the last of them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from diffdiv_tf import evaluation
from diffdiv_tf.registry import CONDITIONS
from diffdiv_tf.selection import kept_count, select_as_in_paper, select_for_cues, tied_cues
from diffdiv_tf.settings import DiffDivSettings
from diffdiv_tf.training import TrainedEnsemble, mean_logits
from diffdiv_tf.wcst import CueSplit, cues_of
from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.trial import Trial


@dataclass(frozen=True)
class Outputs:
    """An ensemble's logits [N, members, L] on each set of images."""

    validation: np.ndarray
    scored: np.ndarray
    selection: np.ndarray  # For data without cues, the same as `validation`.


def condition_names(settings: DiffDivSettings, dataset: Dataset) -> list[str]:
    """A run's conditions, in order: the baseline, then --conditions or by default the paper's."""
    has_cues = cues_of(dataset) is not None
    if "ood" in settings.conditions and not has_cues:
        raise UserError(
            "The ood condition needs images whose cues conflict. Name the cues with --cues."
        )
    wanted = settings.conditions or (("ood", "diffusion") if has_cues else ("diffusion",))
    return [name for name in CONDITIONS if name == "baseline" or name in wanted]


def scored_cue_split(dataset: Dataset, evaluate_on: str) -> CueSplit | None:
    """The images that are scored, with their cue labels. None if the data has no cues."""
    if (cues := cues_of(dataset)) is None:
        return None
    return cues.test if evaluate_on == "test" else cues.selection


def scored_split(trial: Trial) -> Split:
    """All the images that are scored."""
    cue_split = scored_cue_split(trial.dataset, trial.settings.evaluate_on)
    return cue_split.split if cue_split else trial.dataset.splits[trial.settings.evaluate_on]


def labelled_part(dataset: Dataset, evaluate_on: str) -> tuple[Split, np.ndarray]:
    """The scored images that have a true label, and their positions among all the scored images.

    An image whose cues conflict has a true label only if the dataset's label is one of the cues.
    """
    cues, cue_split = cues_of(dataset), scored_cue_split(dataset, evaluate_on)
    if cues is None or cue_split is None:
        return dataset.splits[evaluate_on], np.arange(len(dataset.splits[evaluate_on]))
    if "label" in cues.names:
        labels = cue_split.cue_labels[:, cues.names.index("label")].astype(np.int32)
        return dataclasses.replace(cue_split.split, labels=labels), np.arange(len(labels))
    diagonal = np.flatnonzero(~cue_split.off_diagonal)
    return cue_split.split.take(diagonal), diagonal


def _output_cache(trial: Trial) -> dict[str, Outputs]:
    """`trial.shared` calls this once, so each trial has one cache."""
    return {}


def outputs_of(trial: Trial, name: str, fitted: Fitted | None = None) -> Outputs:
    """A model's logits, cached so that the model can be freed.

    Without `fitted`, the model is the ensemble of the condition called `name`.
    """
    known, cues = trial.shared(_output_cache), cues_of(trial.dataset)
    if name not in known:
        ensemble = cast(TrainedEnsemble, (fitted or trial.fit(CONDITIONS[name])).predictor)
        validation = ensemble.member_logits(trial.dataset.splits["validation"].images)
        selection = ensemble.member_logits(cues.selection.split.images) if cues else validation
        scored = selection
        if trial.settings.evaluate_on == "test":
            scored = ensemble.member_logits(scored_split(trial).images)
        known[name] = Outputs(validation, scored, selection)
    return known[name]


def held_out_diversity(trial: Trial, logits: np.ndarray) -> dict[str, Any]:
    """Diversity on the scored images whose cues conflict, or on all if the data has no cues."""
    cue_split = scored_cue_split(trial.dataset, trial.settings.evaluate_on)
    return evaluation.diversity(logits[cue_split.off_diagonal] if cue_split else logits)


def _selection_accuracies(trial: Trial, condition: str) -> np.ndarray:
    """Each member's accuracy on each cue, on the selection set."""
    cues = cues_of(trial.dataset)
    assert cues is not None
    return evaluation.cue_accuracies(outputs_of(trial, condition).selection, cues.selection)


def shortcut_of(trial: Trial) -> int:
    """The index of the cue that most of the baseline's members follow on the selection set."""
    return int(np.bincount(_selection_accuracies(trial, "baseline").argmax(1)).argmax())


@dataclass(frozen=True)
class Selection:
    """Which members of which condition make the `selected` model, and for which cues."""

    source: str
    members: Sequence[int]
    cues: Sequence[str] = ()


def select_members(trial: Trial) -> Selection:
    """Selects members from the run's last condition, by the rule of section S2.2.

    With --select_for, or if the baseline follows several cues equally, it selects the best members
    on those cues instead. It takes them from the baseline if the baseline's are better.
    """
    settings, cues = trial.config(DiffDivSettings), cues_of(trial.dataset)
    source = condition_names(settings, trial.dataset)[-1]
    outputs, labels = outputs_of(trial, source), trial.dataset.splits["validation"].labels
    validation = evaluation.member_accuracies(outputs.validation, labels)
    count = kept_count(len(validation), settings.keep)
    if cues is None:
        return Selection(
            source, select_as_in_paper(np.zeros(len(validation), bool), validation, count)
        )
    own, baseline = (_selection_accuracies(trial, name) for name in (source, "baseline"))
    matches_baseline = own.max(0) >= baseline.max(0)
    wanted = [cues.names.index(settings.select_for)] if settings.select_for else tied_cues(baseline)
    if not wanted:
        attends = own.argmax(1)
        averted = attends != shortcut_of(trial)
        members = select_as_in_paper(averted, validation, count)
        has_best = own[members].max(0) == own.max(0)
        reached = [
            cue for cue in np.unique(attends[averted]) if matches_baseline[cue] and has_best[cue]
        ]
        return Selection(source, members, [cues.names[cue] for cue in reached])
    if matches_baseline[wanted].any():
        wanted = [cue for cue in wanted if matches_baseline[cue]]
    else:
        source, own = "baseline", baseline
    return Selection(
        source, select_for_cues(own, wanted, count), [cues.names[cue] for cue in wanted]
    )


def fit_selected(trial: Trial) -> Fitted:
    """The selected members as a separate ensemble."""
    selection = trial.shared(select_members)
    ensemble = cast(TrainedEnsemble, trial.fit(CONDITIONS[selection.source]).predictor)
    return ensemble.only(selection.members).fitted()


def ensemble_metrics(trial: Trial, outputs: Outputs) -> dict[str, Any]:
    """Members' accuracy and diversity, and if the data has cues, which cues they follow."""
    dataset, split = trial.dataset, scored_split(trial)
    cues, cue_split = cues_of(dataset), scored_cue_split(dataset, trial.settings.evaluate_on)
    validation = evaluation.member_accuracies(
        outputs.validation, dataset.splits["validation"].labels
    )
    in_distribution = ~cue_split.off_diagonal if cue_split else np.ones(len(split), bool)
    logits, labels = outputs.scored[in_distribution], split.labels[in_distribution]
    metrics: dict[str, Any] = {
        "members": len(validation),
        "validation_accuracy": float(validation.mean()),
        "validation_deviation": float(validation.std()),
        "worst_validation_accuracy": float(validation.min()),
        "member_accuracy": float(evaluation.member_accuracies(logits, labels).mean()),
        "ensemble_accuracy": float(np.mean(mean_logits(logits).argmax(1) == labels)),
        "disagreement": 0.0,
    }
    if len(validation) > 1:
        metrics |= held_out_diversity(trial, outputs.scored)
    if cues is None or cue_split is None:
        return metrics
    chosen_on = evaluation.cue_accuracies(outputs.selection, cues.selection)
    return metrics | evaluation.cue_metrics(
        cues.names, outputs.scored, cue_split, chosen_on, validation, shortcut_of(trial)
    )
