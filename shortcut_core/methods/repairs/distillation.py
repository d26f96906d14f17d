"""`distillation`: a repaired head on a pretrained encoder's features teaches the whole network."""

from functools import partial

import numpy as np

from shortcut_core.config.thresholds import ENOUGH_HELD_OUT
from shortcut_core.config.training import TrainConfig
from shortcut_core.methods.distillation.transfer_set import conditions_of, transfer_set
from shortcut_core.methods.distillation.whole_network import distil_network
from shortcut_core.methods.estimator.case import FeatureCase, Unlabeled
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.head import Head
from shortcut_core.methods.repair import Candidate
from shortcut_core.methods.repairs.adjustment import adjusted_head
from shortcut_core.methods.repairs.self_training import self_trained


def obstacle(case: Case) -> str | None:
    """It needs a network to train, a pretrained encoder, and conflicting images."""
    if not case.trains_whole:
        return "The network is frozen or large. --deploy teaches a small one."
    if case.targets[0].suspect.pool.encode is None:
        return "It needs --model, with a pretrained --backbone as the teacher."
    if np.count_nonzero(case.conditions.counts, axis=0).max() < 2:
        return "No training image goes against the shortcut."
    return None


def suffices(case: Case) -> bool:
    """Whether it applies, and too few validation images conflict to judge other networks too.

    Methods that weight the groups choose their checkpoint on those same few images, so they would
    often win by luck.
    """
    return not obstacle(case) and case.validation.is_conflicting.sum() < ENOUGH_HELD_OUT


def _teacher(case: Case) -> Head:
    """A head on the features of the pool's encoder, from `adjustment` or `self_training`."""
    suspect, waiting = case.targets[0].suspect, case.trial.guidance.still_unlabeled
    unlabeled = None
    if waiting:
        unlabeled = Unlabeled(suspect.pool.features(waiting.images), conditions_of(waiting, case))
    features = suspect.pool.features(case.train.images)
    own = FeatureCase(features, case.conditions, case.sources, unlabeled=unlabeled)
    everything = np.ones(len(features), bool)
    return self_trained(own, everything)[0] if unlabeled else adjusted_head(own, everything)


def _network(case: Case, known: np.ndarray) -> Fitted:
    head, pool = _teacher(case), case.targets[0].suspect.pool
    transfer = transfer_set(case.trial, lambda images: head.logits(pool.features(images)), case)
    return distil_network(case.trial, transfer, case.trial.config(TrainConfig))


def propose(case: Case) -> list[Candidate]:
    """One network, trained for as many steps as the run's settings say."""
    return [Candidate({}, partial(_network, case))]
