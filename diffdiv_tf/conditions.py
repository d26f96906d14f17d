"""The paper's conditions, and ours: the ways of training an ensemble so that members differ."""

import math

import numpy as np

from diffdiv_tf.blind_spots import of_members
from diffdiv_tf.fidelity import choose_fidelity, counterfactuals, trained_sampler
from diffdiv_tf.settings import DiffDivConfig
from diffdiv_tf.training import Unlabelled, train_ensemble
from diffdiv_tf.wcst import cues_of
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.trial import Trial


def fit_baseline(trial: Trial) -> Fitted:
    """Members are trained on cross-entropy alone."""
    return train_ensemble(trial, "baseline").fitted()


def fit_ood(trial: Trial) -> Fitted:
    """Members are trained to disagree on real images whose cues conflict (off-diagonal images)."""
    cues = cues_of(trial.dataset)
    assert cues is not None
    config, trained = trial.config(DiffDivConfig), len(trial.dataset.splits["train"])
    count = math.ceil(config.ood_share * trained) if config.ood_share else config.counterfactuals
    real = cues.ood.take(np.arange(min(len(cues.ood), count)))
    return train_ensemble(trial, "ood", Unlabelled(real.images, real.fingerprint())).fitted()


def fit_diffusion(trial: Trial) -> Fitted:
    """Members are trained to disagree on the diffusion model's samples, at the chosen fidelity."""
    sampler, choice = trial.shared(trained_sampler), trial.shared(choose_fidelity)
    count = trial.config(DiffDivConfig).counterfactuals
    samples = counterfactuals(trial, sampler, choice.fidelity, count)
    return train_ensemble(trial, "diffusion", samples).fitted()


def fit_blind(trial: Trial) -> Fitted:
    """Each member trains on images in which its blind spots are randomised."""
    config = trial.config(DiffDivConfig)
    blind_spots = of_members(config.blind_spots, config.members)
    return train_ensemble(trial, "blind", blind_spots=blind_spots).fitted()
