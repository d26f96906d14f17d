"""Scores one seed's ensembles, and selects members from the last of them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from diffdiv_tf import evaluation
from diffdiv_tf.registry import CONDITIONS
from diffdiv_tf.selection import kept_count, select_as_in_paper, select_for_cues, torn_cues
from diffdiv_tf.settings import DiffDivSettings
from diffdiv_tf.training import TrainedEnsemble, mean_logits
from diffdiv_tf.wcst import Probe, cues_of
from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.trial import Trial


@dataclass(frozen=True)
class Outputs:
    """An ensemble's logits [N, members, L] on each set of images."""

    validation: np.ndarray
    scored: np.ndarray
    selection: np.ndarray  # Without cues, the validation images again.


def condition_names(settings: DiffDivSettings, dataset: Dataset) -> list[str]:
    """The conditions of a run, in order: the baseline, then those asked for or possible."""
    has_cues = cues_of(dataset) is not None
    if "ood" in settings.conditions and not has_cues:
        raise UserError("The ood condition needs off-diagonal images. Name attributes with --cues.")
    wanted = settings.conditions or (("ood", "diffusion") if has_cues else ("diffusion",))
    return [name for name in CONDITIONS if name == "baseline" or name in wanted]


def scored_probe(dataset: Dataset, evaluate_on: str) -> Probe | None:
    """The images of every combination of cues that are reported on, if the data has cues."""
    if (cues := cues_of(dataset)) is None:
        return None
    return cues.test if evaluate_on == "test" else cues.selection


def scored_split(trial: Trial) -> Split:
    """All the images that are reported on."""
    probe = scored_probe(trial.dataset, trial.settings.evaluate_on)
    return probe.split if probe else trial.dataset.splits[trial.settings.evaluate_on]


def labelled_part(dataset: Dataset, evaluate_on: str) -> tuple[Split, np.ndarray]:
    """The scored images that have a right answer, and their positions among all that are scored.

    Off the diagonal there is a right answer only if the data's own label is one of the cues.
    """
    cues, probe = cues_of(dataset), scored_probe(dataset, evaluate_on)
    if cues is None or probe is None:
        return dataset.splits[evaluate_on], np.arange(len(dataset.splits[evaluate_on]))
    if "label" in cues.names:
        labels = probe.cue_labels[:, cues.names.index("label")].astype(np.int32)
        return dataclasses.replace(probe.split, labels=labels), np.arange(len(labels))
    diagonal = np.flatnonzero(~probe.off_diagonal)
    return probe.split.take(diagonal), diagonal


def _known_outputs(trial: Trial) -> dict[str, Outputs]:
    return {}


def outputs_of(trial: Trial, name: str, fitted: Fitted | None = None) -> Outputs:
    """A model's outputs, which outlive it. Without `fitted`, `name` is a condition's."""
    known, cues = trial.shared(_known_outputs), cues_of(trial.dataset)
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
    """On the real off-diagonal images if there are cues, and otherwise on all that are scored."""
    probe = scored_probe(trial.dataset, trial.settings.evaluate_on)
    return evaluation.diversity(logits[probe.off_diagonal] if probe else logits)


def _selection_accuracies(trial: Trial, condition: str) -> np.ndarray:
    """Each member's accuracy on each cue, on the images for selection."""
    cues = cues_of(trial.dataset)
    assert cues is not None
    return evaluation.cue_accuracies(outputs_of(trial, condition).selection, cues.selection)


def shortcut_of(trial: Trial) -> int:
    """The cue that most of the baseline's members attend to, on the images for selection."""
    return int(np.bincount(_selection_accuracies(trial, "baseline").argmax(1)).argmax())


@dataclass(frozen=True)
class Selection:
    """Which members of which condition make the `selected` model, and for which cues."""

    source: str
    members: Sequence[int]
    cues: Sequence[str] = ()


def select_members(trial: Trial) -> Selection:
    """Section S2.2 on the run's last condition, unless there is no one shortcut to leave."""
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
    keeps_up = own.max(0) >= baseline.max(0)
    wanted = [cues.names.index(settings.select_for)] if settings.select_for else torn_cues(baseline)
    if not wanted:
        attends = own.argmax(1)
        averted = attends != shortcut_of(trial)
        members = select_as_in_paper(averted, validation, count)
        has_best = own[members].max(0) == own.max(0)
        reached = [cue for cue in np.unique(attends[averted]) if keeps_up[cue] and has_best[cue]]
        return Selection(source, members, [cues.names[cue] for cue in reached])
    if keeps_up[wanted].any():
        wanted = [cue for cue in wanted if keeps_up[cue]]
    else:
        source, own = "baseline", baseline
    return Selection(
        source, select_for_cues(own, wanted, count), [cues.names[cue] for cue in wanted]
    )


def fit_selected(trial: Trial) -> Fitted:
    """The selected members as an ensemble of their own."""
    selection = trial.shared(select_members)
    ensemble = cast(TrainedEnsemble, trial.fit(CONDITIONS[selection.source]).predictor)
    return ensemble.only(selection.members).fitted()


def ensemble_metrics(trial: Trial, outputs: Outputs) -> dict[str, Any]:
    """Members' accuracy and diversity, and if there are cues, which they attend to."""
    dataset, split = trial.dataset, scored_split(trial)
    cues, probe = cues_of(dataset), scored_probe(dataset, trial.settings.evaluate_on)
    validation = evaluation.member_accuracies(
        outputs.validation, dataset.splits["validation"].labels
    )
    in_distribution = ~probe.off_diagonal if probe else np.ones(len(split), bool)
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
    if cues is None or probe is None:
        return metrics
    chosen_on = evaluation.cue_accuracies(outputs.selection, cues.selection)
    return metrics | evaluation.cue_metrics(
        cues.names, outputs.scored, probe, chosen_on, validation, shortcut_of(trial)
    )
