"""Chooses a published method's head from a grid of settings, by the worst validation group.

That is how the papers choose. Over a frozen backbone a head takes milliseconds to fit, so the grid
can be large. Importing this loads no TensorFlow.
"""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from shortcut_core.config.model import ModelConfig
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.grouping import group_numbers
from shortcut_core.methods.head import Head
from shortcut_core.methods.registry import BASELINE

if TYPE_CHECKING:
    from shortcut_core.methods.trial import Trial


@dataclass(frozen=True)
class HeadData:
    """A split as features, labels and groups. If no groups are known, the classes are used."""

    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    classes: int

    def regrouped(self, groups: np.ndarray) -> "HeadData":
        """The same images with other groups, which are renumbered from 0 with no gaps."""
        return dataclasses.replace(self, groups=np.unique(groups, return_inverse=True)[1])

    def merit(self, head: Head) -> tuple[float, float]:
        """The head's worst-group accuracy, and its worst-group log-likelihood to break ties."""
        logs, sizes = log_softmax(head.logits(self.features), 1), np.bincount(self.groups)
        right, own = logs.argmax(1) == self.labels, logs[np.arange(len(logs)), self.labels]
        accuracies, likelihoods = (np.bincount(self.groups, one) / sizes for one in (right, own))
        return accuracies.min(), likelihoods.min()


GroupFinder = Callable[[HeadData, HeadData], tuple[np.ndarray, np.ndarray]]
"""Takes the training and the validation split, and infers the group of each of their images."""


def searches_heads(trial: "Trial") -> bool:
    """Whether the backbone is frozen, and its head is a logistic regression, as by default."""
    return bool(trial.network.encoder) and trial.config(ModelConfig).baseline_head == "logistic"


def best_head(
    trial: "Trial",
    title: str,
    settings: object,
    heads: Callable[[HeadData], Iterable[Head]],
    find_groups: GroupFinder | None = None,
) -> Fitted:
    """The baseline, with its last layer replaced by the head of the highest validation `merit`.

    Args:
      trial: Over a frozen backbone.
      title: Names the cached stage.
      settings: A JSON value that changes when the grid does.
      heads: Fits the candidate heads to the training split.
      find_groups: Infers groups, which then take the place of any known ones.
    """
    from shortcut_core.methods.last_layer import LastLayer, stored_head

    baseline = trial.fit(BASELINE)
    layer, attributes = LastLayer(trial, baseline), [] if find_groups else list(trial.groups)
    splits = [trial.dataset.splits[name] for name in ("train", "validation")]

    def compute() -> Head:
        classes = len(trial.dataset.classes)
        train, validation = (
            HeadData(layer.features(s.images), s.labels, group_numbers(s, attributes), classes)
            for s in splits
        )
        with threadpool_limits(1):
            if find_groups:
                in_train, in_validation = find_groups(train, validation)
                train, validation = train.regrouped(in_train), validation.regrouped(in_validation)
            return max(heads(train), key=validation.merit)

    inputs = (baseline.key, *(split.fingerprint() for split in splits), attributes)
    stage = trial.stage(f"{title} head", *inputs, settings, trial.seed)
    return layer.replaced(stored_head(stage, compute), stage.key)
