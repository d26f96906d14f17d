"""Learning from Failure, on a frozen backbone's features.

Nam, Cha, Ahn, Lee and Shin, 2020: Learning from Failure: Training Debiased Classifier from Biased
Classifier.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from shortcut_core.base.randomness import generator
from shortcut_core.methods.adam_head import AdamHead, batches_by_checkpoint
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.group_configs import LffConfig
from shortcut_core.methods.head import Head
from shortcut_core.methods.head_search import HeadData, best_head
from shortcut_core.methods.trial import Trial


def relative_difficulty(biased_losses: np.ndarray, debiased_losses: np.ndarray) -> np.ndarray:
    """W(x): near 1 for an image that only the biased model finds hard."""
    return biased_losses / (biased_losses + debiased_losses + 1e-8)


def lff_heads(data: HeadData, q: float, rate: float, decay: float, seed: int) -> Iterator[Head]:
    """Algorithm 1. It yields the debiased head at each checkpoint."""
    biased, debiased = AdamHead(data, rate, decay), AdamHead(data, rate, decay)
    for batches in batches_by_checkpoint(np.ones(len(data.labels)), generator(seed, "lff")):
        for rows in batches:
            losses = biased.losses(rows)
            # The generalised cross-entropy's gradient is p ** q times the cross-entropy's.
            biased.step(rows, np.exp(-q * losses) / len(rows))
            debiased.step(rows, relative_difficulty(losses, debiased.losses(rows)) / len(rows))
        yield debiased.head


def fit_lff(trial: Trial) -> Fitted:
    """Chooses its settings and checkpoint by the worst validation group, or the worst class."""
    config = trial.config(LffConfig)

    def heads(data: HeadData) -> Iterator[Head]:
        for entry in itertools.product(config.lff_qs, config.lff_rates, config.lff_decays):
            yield from lff_heads(data, *entry, trial.seed)

    return best_head(trial, "lff", config.identity(), heads)
