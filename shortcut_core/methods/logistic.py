"""The best plain head on frozen features: logistic regression with a cross-validated ridge.

It is the default because it is more accurate than a head trained by Adam, also with noisy labels.
"""

import numpy as np

from shortcut_core.methods.estimator.plain import best_ridge
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.last_layer import LastLayer, stored_head
from shortcut_core.methods.trial import Trial


def fit_logistic(trial: Trial) -> Fitted:
    """Fits the head to the training split. The trial's backbone must be frozen."""
    network, train, classes = trial.network, trial.dataset.splits["train"], trial.dataset.classes
    network.prepare()
    with trial.devices.strategy.scope():
        model = network.build(0)
    blank = Fitted(network.predictor(model, classes, trial.devices), "", lambda: model)
    layer = LastLayer(trial, blank)

    def compute() -> Head:
        with layer.streamed(train.images) as features:
            ridge = best_ridge(features, train.labels, train.sources, len(classes), trial.seed)
            return fit_head(features, train.labels, np.ones(len(train)), ridge, len(classes))

    stage = trial.stage("logistic")
    return layer.replaced(stored_head(stage, compute), stage.key)
