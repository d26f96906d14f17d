"""Lets a published method, trained as in its paper, be one of the candidates of `fix`."""

import dataclasses

import numpy as np

from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.registry import METHODS
from shortcut_core.methods.repair import Candidate


def propose(name: str, case: Case) -> list[Candidate]:
    """The method with this name, trained on the known images of the training split."""
    trial = dataclasses.replace(case.trial, groups=case.trial.guidance.groups)
    train = trial.dataset.splits["train"]

    def fit(known: np.ndarray) -> Fitted:
        return trial.on(train.take(np.flatnonzero(known[: len(train)]))).fit(METHODS[name])

    return [Candidate({}, fit)]
