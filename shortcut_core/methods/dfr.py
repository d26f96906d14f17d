"""Deep feature reweighting.

Kirichenko, Izmailov and Wilson, 2023: Last Layer Re-Training is Sufficient for Robustness to
Spurious Correlations.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.config.fields import Config
from shortcut_core.config.thresholds import FEWEST_IMAGES
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.balancing import one_of_each, turns
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.carving import held_out
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.group_configs import DfrConfig
from shortcut_core.methods.grouping import group_numbers, worst_accuracy
from shortcut_core.methods.head import Head
from shortcut_core.methods.last_layer import LastLayer, stored_head
from shortcut_core.methods.method import NEEDS
from shortcut_core.methods.registry import BASELINE
from shortcut_core.methods.repair import Candidate
from shortcut_core.methods.trial import Trial
from shortcut_core.training.budget import Workload, classifier_workload
from shortcut_core.training.network import Network


def balanced_subset(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The positions of the whole smallest group, and of as many images from each other one."""
    return np.flatnonzero(turns(groups, rng) < np.unique(groups, return_counts=True)[1].min())


def sparse_head(features: np.ndarray, labels: np.ndarray, inverse_penalty: float) -> Head:
    """Logistic regression with an L1 penalty, each class against the rest, as liblinear fits it."""
    each = LogisticRegression(C=inverse_penalty, l1_ratio=1, solver="liblinear", random_state=0)
    models = OneVsRestClassifier(each).fit(features, labels).estimators_
    columns = np.column_stack([[*model.coef_[0], *model.intercept_] for model in models])
    if len(models) == 1:  # Two classes need one model, which is of the second.
        columns = np.pad(columns, [(0, 0), (1, 0)])
    return Head(columns[:-1], columns[-1])


def reweighted_head(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray, config: DfrConfig, seed: int
) -> Head:
    """Appendix B: chooses the penalty on half of the images, then averages refits on all."""
    mean, deviation = features.mean(0), features.std(0)
    deviation[deviation == 0] = 1
    standard = (features - mean) / deviation
    held = held_out(groups, np.arange(len(groups)), 0.5, generator(seed, "dfr halves"))
    tuning = np.flatnonzero(~held)[balanced_subset(groups[~held], generator(seed, "dfr tuning"))]

    def worst_held_out(inverse_penalty: float) -> float:
        head = sparse_head(standard[tuning], labels[tuning], inverse_penalty)
        return worst_accuracy(head.logits(standard[held]), labels[held], groups[held])

    chosen = config.dfr_inverse_penalties[0]
    if held.any():
        chosen = max(config.dfr_inverse_penalties, key=worst_held_out)
    subsets = [balanced_subset(groups, generator(seed, "dfr", n)) for n in range(config.dfr_refits)]
    heads = [sparse_head(standard[subset], labels[subset], chosen) for subset in subsets]
    weights = np.mean([head.weights for head in heads], 0) / deviation[:, None]
    return Head(weights, np.mean([head.bias for head in heads], 0) - mean @ weights)


def fit_dfr(trial: Trial) -> Fitted:
    """Refits the baseline's last layer on balanced groups of images that its features never saw.

    Those are the validation images, and over a frozen backbone the training images too.
    """
    config, splits = trial.config(DfrConfig), trial.dataset.splits
    unseen = splits["validation"]
    if trial.network.encoder:
        unseen = Split.joined([splits["train"], unseen])
    groups = group_numbers(unseen, trial.groups)
    if len(np.unique(unseen.labels)) < len(trial.dataset.classes):
        raise UserError("dfr needs validation images of every class. Raise --validation_fraction.")
    baseline = trial.fit(BASELINE)
    layer = LastLayer(trial, baseline)
    stage = trial.stage("dfr", baseline.key, list(trial.groups), config.identity())

    def compute() -> Head:
        features = layer.features(unseen.images)
        return reweighted_head(features, unseen.labels, groups, config, trial.seed)

    return layer.replaced(stored_head(stage, compute), stage.key)


def obstacle(case: Case) -> str | None:
    """Why DFR does not apply, if it does not.

    In a whole network it learns from the validation split, on which candidates are also scored.
    """
    if not case.trial.guidance.groups:
        return f"It needs {NEEDS['groups']}."
    if case.trains_whole:
        return "It would be scored on the images that it learns from."
    independent = case.labels[one_of_each(case.labels, case.train.sources)]
    if np.bincount(independent, minlength=case.classes).min() < FEWEST_IMAGES:
        return f"It needs {FEWEST_IMAGES} independent images of every class."
    return None


def propose(case: Case) -> list[Candidate]:
    """One head, on the baseline's features."""
    config, groups = case.trial.config(DfrConfig), case.conditions.groups

    def fit(known: np.ndarray) -> Head:
        features, labels = case.features[known], case.labels[known]
        return reweighted_head(features, labels, groups[known], config, case.trial.seed)

    return [Candidate({}, fit)]


def dfr_workloads(settings: Config, dataset: Dataset, network: Network) -> list[Workload]:
    """The baseline's training, which it shares."""
    return classifier_workload("baseline", TrainConfig.of(settings), dataset, network)
