"""Deep feature reweighting.

Kirichenko, Izmailov and Wilson, 2023: Last Layer Re-Training is Sufficient for Robustness to
Spurious Correlations.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression

from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.config.fields import Config
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.carving import held_out
from shortcut_core.methods.group_configs import DfrConfig
from shortcut_core.methods.grouping import group_numbers, worst_accuracy
from shortcut_core.methods.last_layer import Head, LastLayer, stored_head
from shortcut_core.methods.method import Fitted
from shortcut_core.methods.registry import BASELINE
from shortcut_core.methods.trial import Trial
from shortcut_core.training.budget import Workload, classifier_workload
from shortcut_core.training.network import Network


def balanced_subset(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The positions of the whole smallest group, and of as many images from each other one."""
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    fewest = min(map(len, members))
    return np.concatenate([rng.permutation(positions)[:fewest] for positions in members])


def sparse_head(features: np.ndarray, labels: np.ndarray, inverse_penalty: float) -> Head:
    """Logistic regression with an L1 penalty, each class against the rest, as liblinear fits it."""
    classes = int(labels.max()) + 1
    columns = np.zeros((features.shape[1] + 1, classes))
    for label in range(1 if classes == 2 else 0, classes):
        model = LogisticRegression(
            C=inverse_penalty, l1_ratio=1, solver="liblinear", random_state=0
        ).fit(features, labels == label)
        columns[:, label] = [*model.coef_[0], *model.intercept_]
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
    if trial.network.extractor:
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


def dfr_workloads(settings: Config, dataset: Dataset, network: Network) -> list[Workload]:
    """The baseline's training, which it shares."""
    return classifier_workload("baseline", TrainConfig.of(settings), dataset, network)
