"""Plain training, with and without AugMix."""

import dataclasses

from shortcut_core.config.fields import Config
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Dataset
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.head_search import searches_heads
from shortcut_core.methods.logistic import fit_logistic
from shortcut_core.methods.trial import Trial
from shortcut_core.training.budget import Workload, classifier_workload
from shortcut_core.training.network import Network


def fit_baseline(trial: Trial) -> Fitted:
    """Minimises the mean cross-entropy."""
    if searches_heads(trial):
        return fit_logistic(trial)
    return trial.train("baseline")


def fit_augmix(trial: Trial) -> Fitted:
    """The baseline, with AugMix after its other augmentations."""
    config = trial.config(TrainConfig)
    augment = tuple(dict.fromkeys((*config.augment, "augmix")))
    return trial.train("augmix", config=dataclasses.replace(config, augment=augment))


def augmix_workloads(settings: Config, dataset: Dataset, network: Network) -> list[Workload]:
    """One training on pixels."""
    config = TrainConfig.of(settings)
    return classifier_workload("augmix", config, dataset, network, needs_pixels=True)
