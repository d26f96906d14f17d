"""Chooses how long to train the diffusion model (section S2.3), with no cue labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from diffdiv_tf.counterfactuals import Sampler
from diffdiv_tf.evaluation import disagreement_rate, member_accuracies
from diffdiv_tf.training import Trained, Trial, Unlabelled, train_ensemble
from shortcut_core.randomness import derive_seed
from shortcut_core.rows import Rows, concatenated

POOL_IMAGES = 100  # From each snapshot.


@dataclass(frozen=True)
class Choice:
    fidelity: int
    reason: str
    trials: Sequence[tuple[dict[str, Any], Trained]] = ()


def counterfactuals(trial: Trial, sampler: Sampler, fidelity: int, count: int) -> Unlabelled:
    which = (fidelity, count, trial.seed)
    return Unlabelled(sampler.images(*which), sampler.key(*which))


def held_out_samples(trial: Trial, sampler: Sampler, fidelity: int) -> Rows:
    """Samples that no ensemble trains on. Every fidelity starts them from the same noise."""
    count = min(POOL_IMAGES, trial.settings.trial_counterfactuals)
    return sampler.images(fidelity, count, derive_seed(trial.seed, "pool"))


def best_fidelity(rows: Sequence[Mapping[str, Any]], floor: float) -> tuple[int, str]:
    """The most diverse of the trials whose validation accuracy reaches `floor`."""
    if eligible := [row for row in rows if row["validation_accuracy"] >= floor]:
        best = max(eligible, key=lambda row: row["pool_disagreement"])
        why = f"disagreed most on held-out samples, of those that validate above {floor:.1%}"
    else:
        best = max(rows, key=lambda row: row["validation_accuracy"])
        why = f"was the most accurate, and none reached the floor of {floor:.1%}"
    return best["fidelity"], f"Fidelity {best['fidelity']} was chosen: its trial ensemble {why}."


def choose_fidelity(trial: Trial, sampler: Sampler) -> Choice:
    """Trains a brief ensemble on each snapshot's samples, and scores all on one synthetic pool.

    On its own samples the worst snapshot would win, as anything can be said of junk.
    """
    settings, validation = trial.settings, trial.task.dataset.splits["validation"]
    if settings.fidelity or len(sampler.snapshots) == 1:
        fidelity = settings.fidelity or next(iter(sampler.snapshots))
        return Choice(fidelity, f"The fidelity was set to {fidelity}.")

    def accuracy(trained: Trained) -> float:
        return float(member_accuracies(trained.logits(validation.images), validation.labels).mean())

    floor = settings.accuracy_floor * accuracy(
        train_ensemble(trial, "trial baseline", None, brief=True)
    )
    pool = concatenated([held_out_samples(trial, sampler, f) for f in sampler.snapshots])
    trials = []
    for fidelity in sampler.snapshots:
        images = counterfactuals(trial, sampler, fidelity, settings.trial_counterfactuals)
        trained = train_ensemble(trial, f"trial at fidelity {fidelity}", images, brief=True)
        row = {
            "fidelity": fidelity,
            "validation_accuracy": accuracy(trained),
            "pool_disagreement": float(disagreement_rate(trained.logits(pool)).mean()),
        }
        trials.append((row, trained))
    return Choice(*best_fidelity([row for row, _ in trials], floor), trials)
