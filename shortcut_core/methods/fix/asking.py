"""Active learning: chooses the unlabelled images that the user is asked to label."""

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.base.randomness import generator
from shortcut_core.data.balancing import turns
from shortcut_core.data.dataset import Split
from shortcut_core.methods.estimator.case import FeatureCase, Unlabeled
from shortcut_core.methods.fix.diagnosis import pool_of
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.fix.suspects import FITTED_IMAGES, KindSuspect
from shortcut_core.methods.repairs.self_training import self_trained
from shortcut_core.methods.trial import Trial

ROUND = 10
_ASKED_QUANTILES = (0.03, 0.45)  # Of a condition's images, ranked from likeliest to conflict.


def most_informative(case: FeatureCase, count: int) -> np.ndarray:
    """The positions of `count` of the case's unlabelled images, as many from each condition.

    They are spread over the half of each condition that is likeliest to go against the shortcut.
    Taking only the very likeliest would give extreme cases, which shift the decision threshold.
    """
    assert case.unlabeled is not None
    codes = case.unlabeled.codes
    logits = self_trained(case, np.ones(len(case.labels), bool), rounds=0)[1]
    is_rare = case.conditions.is_rare.T[codes]
    rare, common = (np.where(side, logits, logits.min()).max(1) for side in (is_rare, ~is_rare))
    quotas = np.bincount(codes[np.argsort(turns(codes, None), kind="stable")[:count]])
    chosen = []
    for code in np.flatnonzero(quotas):
        members = np.flatnonzero(codes == code)
        ranking, quota = members[np.argsort((common - rare)[members], kind="stable")], quotas[code]
        places = np.linspace(*_ASKED_QUANTILES, quota) * (len(ranking) - quota)
        chosen.append(ranking[places.astype(int) + np.arange(quota)])
    return np.concatenate(chosen)


def next_round(trial: Trial, audit: DataAudit) -> Split | None:
    """The images of --unlabeled to label next, or None once --ask of them have labels."""
    given, waiting = trial.guidance.unlabeled, trial.guidance.still_unlabeled
    if not (given and waiting):
        return None
    labelled = len(given) - len(waiting)
    count = min(ROUND, trial.config(RepairConfig).ask - labelled, len(waiting))
    if count <= 0:
        return None
    pool, rng = pool_of(trial, audit, trial.network.encoder), generator("asking", trial.seed)
    kinds = KindSuspect.find(pool, is_asked=True)
    if kinds is None:
        return waiting.take(np.sort(rng.permutation(len(waiting))[:count]))
    rows = kinds.conditions.sample(FITTED_IMAGES, rng)
    split = pool.split.take(rows)
    unlabeled = Unlabeled(pool.features(waiting.images), kinds.scores(waiting).argmax(1))
    conditions = kinds.conditions.take(rows)
    case = FeatureCase(pool.features(split.images), conditions, split.sources, unlabeled=unlabeled)
    return waiting.take(most_informative(case, count))
