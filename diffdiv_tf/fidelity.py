"""Chooses the fidelity, which is how long the diffusion model is trained (section S2.3).

The choice uses no cue labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffdiv_tf.counterfactuals import Sampler
from diffdiv_tf.diffusion import diffusion_shape, train_snapshots
from diffdiv_tf.evaluation import disagreement_rate, member_accuracies
from diffdiv_tf.settings import DiffDivConfig
from diffdiv_tf.training import TrainedEnsemble, Unlabelled, train_ensemble
from shortcut_core.base.progress import say
from shortcut_core.base.randomness import derive_seed
from shortcut_core.base.rows import ComputedRows, Rows, concatenated
from shortcut_core.data.images.reading import fit, to_pillow
from shortcut_core.data.loading import resized_split
from shortcut_core.methods.trial import Trial

POOL_IMAGES = 100  # From each snapshot.


@dataclass(frozen=True)
class Choice:
    """The chosen fidelity, the reason, and each candidate's scores with its trial ensemble."""

    fidelity: int
    reason: str
    trials: Sequence[tuple[dict[str, Any], TrainedEnsemble]] = ()


def trained_sampler(trial: Trial) -> Sampler:
    """Trains the diffusion model to each fidelity that may be chosen."""
    config, train = trial.config(DiffDivConfig), trial.dataset.splits["train"]
    shape = diffusion_shape(trial.dataset.image_shape, config)
    if shape != trial.dataset.image_shape:
        train = resized_split(train, shape, trial.settings)
    fidelities = [config.fidelity] if config.fidelity else []
    if config.keep_fidelities or not config.fidelity:
        fidelities += config.fidelities
    snapshots = train_snapshots(trial.workspace, train, config, trial.seed, fidelities)
    return Sampler(trial.workspace, snapshots, shape, config)


def _resized_samples(samples: Rows, shape: tuple[int, ...]) -> Rows:
    """Resizes the diffusion model's samples to the `shape` of the real images."""
    if samples.shape[1:] == shape:
        return samples

    def enlarge(asked: np.ndarray) -> np.ndarray:
        images = [fit(to_pillow(image), shape) for image in samples[asked]]
        return np.array(images, np.uint8).reshape(-1, *shape)

    return ComputedRows((samples.shape[0], *shape), enlarge)


def counterfactuals(trial: Trial, sampler: Sampler, fidelity: int, count: int) -> Unlabelled:
    """Samples to disagree on, at the size of the real images."""
    which = (fidelity, count, trial.seed)
    images = _resized_samples(sampler.images(*which), trial.dataset.image_shape)
    return Unlabelled(images, sampler.key(*which))


def held_out_samples(trial: Trial, sampler: Sampler, fidelity: int) -> Rows:
    """Samples that no ensemble trains on. They start from the same noise at every fidelity."""
    count = min(POOL_IMAGES, trial.config(DiffDivConfig).trial_counterfactuals)
    samples = sampler.images(fidelity, count, derive_seed(trial.seed, "pool"))
    return _resized_samples(samples, trial.dataset.image_shape)


def best_fidelity(rows: Sequence[Mapping[str, Any]], floor: float) -> tuple[int, str]:
    """The fidelity whose ensemble disagrees most, among those that reach the accuracy `floor`."""
    if eligible := [row for row in rows if row["validation_accuracy"] >= floor]:
        best = max(eligible, key=lambda row: row["pool_disagreement"])
        why = (
            "disagreed most on held-out samples, among those with a validation accuracy of at "
            f"least {floor:.1%}"
        )
    else:
        best = max(rows, key=lambda row: row["validation_accuracy"])
        why = f"was the most accurate, as none reached a validation accuracy of {floor:.1%}"
    return best["fidelity"], f"Fidelity {best['fidelity']} was chosen: its trial ensemble {why}."


def choose_fidelity(trial: Trial) -> Choice:
    """Trains a small trial ensemble on each snapshot's samples, and compares their disagreement.

    All are scored on one pool of samples from every snapshot. If each were scored on its own
    snapshot's samples, the least trained snapshot would win, as it is easy to disagree on noise.
    """
    settings, validation = trial.config(DiffDivConfig), trial.dataset.splits["validation"]
    sampler = trial.shared(trained_sampler)
    if settings.fidelity or len(sampler.snapshots) == 1:
        fidelity = settings.fidelity or next(iter(sampler.snapshots))
        return Choice(fidelity, f"The fidelity was set to {fidelity}.")

    def accuracy(trained: TrainedEnsemble) -> float:
        return float(
            member_accuracies(trained.member_logits(validation.images), validation.labels).mean()
        )

    floor = settings.accuracy_floor * accuracy(train_ensemble(trial, "trial baseline", small=True))
    pool = concatenated([held_out_samples(trial, sampler, f) for f in sampler.snapshots])
    trials = []
    for fidelity in sampler.snapshots:
        images = counterfactuals(trial, sampler, fidelity, settings.trial_counterfactuals)
        trained = train_ensemble(trial, f"trial at fidelity {fidelity}", images, small=True)
        row = {
            "fidelity": fidelity,
            "validation_accuracy": accuracy(trained),
            "pool_disagreement": float(disagreement_rate(trained.member_logits(pool)).mean()),
        }
        trials.append((row, trained))
    fidelity, reason = best_fidelity([row for row, _ in trials], floor)
    say(reason)
    return Choice(fidelity, reason, trials)
