"""ComBat, which removes each known condition's shift and scale from the features.

Johnson, Li and Rabinovic, 2007: Adjusting Batch Effects in Microarray Expression Data Using
Empirical Bayes Methods, with its parametric priors. The class is the covariate that is preserved.

A new image comes with neither its condition nor its class, so it cannot be corrected, and the head
is applied to raw features. It is trained either on the corrected images, or on copies of them that
are given each condition's shift and scale in turn, which teaches it to ignore the conditions. The
choice between the two is made on uncorrected validation images. Importing this loads no TensorFlow.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.group_configs import CombatConfig
from shortcut_core.methods.grouping import balancing_weights, group_numbers
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.head_search import HeadData, best_head

if TYPE_CHECKING:
    from shortcut_core.methods.trial import Trial

_MOST_COPIES = 4  # Of each image. With more conditions than this, each image gets a random few.
_ITERATIONS = 30
_TINY = 1e-12


@dataclass(frozen=True)
class BatchEffects:
    """The paper's model: a feature is its class's mean + deviation * (shift + scale * noise).

    Attributes:
      means: [classes, D]
      deviation: Pooled over all images, [D].
      shifts: The paper's gamma*, [conditions, D].
      scales: Its delta*, [conditions, D].
    """

    means: np.ndarray
    deviation: np.ndarray
    shifts: np.ndarray
    scales: np.ndarray

    def corrected(
        self, features: np.ndarray, labels: np.ndarray, conditions: np.ndarray
    ) -> np.ndarray:
        """The features without their conditions' effects."""
        rest = features - self.means[labels] - self.deviation * self.shifts[conditions]
        return self.means[labels] + rest / self.scales[conditions]

    def under(
        self, corrected: np.ndarray, labels: np.ndarray, conditions: np.ndarray
    ) -> np.ndarray:
        """The inverse: corrected features as they would be under these conditions."""
        rest = (corrected - self.means[labels]) * self.scales[conditions]
        return self.means[labels] + self.deviation * self.shifts[conditions] + rest


def shrunk_effects(standard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The empirical Bayes shift and scale of one condition's standardised features, [N, D].

    The priors, a normal and an inverse gamma, are fitted across the features by their moments.
    """
    count, observed = len(standard), standard.mean(0)
    # One image has no variance, so its condition is only shifted.
    variances = standard.var(0, ddof=1) if count > 1 else np.ones_like(observed)
    prior_mean, prior_variance = observed.mean(), observed.var(ddof=1)
    shape = 2 + variances.mean() ** 2 / (variances.var(ddof=1) + _TINY)
    prior_scale = variances.mean() * (shape - 1)
    scatter = count * standard.var(0)
    for _ in range(_ITERATIONS):
        trust = count * prior_variance / (count * prior_variance + variances + _TINY)
        shift = trust * observed + (1 - trust) * prior_mean
        squares = scatter + count * (observed - shift) ** 2
        variances = (prior_scale + squares / 2) / (count / 2 + shape - 1)
    return shift, np.sqrt(variances + _TINY)


def batch_effects(features: np.ndarray, labels: np.ndarray, conditions: np.ndarray) -> BatchEffects:
    """Fits the model. The conditions are numbered from 0, with no gaps."""
    sizes, classes = np.bincount(conditions), np.eye(labels.max() + 1)[:, np.unique(labels)[1:]]
    design = np.hstack([np.eye(len(sizes))[conditions], classes[labels]])
    effects, _, rank, _ = np.linalg.lstsq(design, features)
    if rank < design.shape[1]:
        raise UserError(
            "combat cannot tell the conditions in --groups from the classes, as they never vary "
            "apart.\nAdd training images of each class under another class's condition."
        )
    means = sizes / len(labels) @ effects[: len(sizes)] + classes @ effects[len(sizes) :]
    deviation = np.sqrt(np.mean((features - design @ effects) ** 2, 0) + _TINY)
    standard = (features - means[labels]) / deviation
    shrunk = [shrunk_effects(standard[conditions == one]) for one in range(len(sizes))]
    shifts, scales = np.stack(shrunk, 1)
    return BatchEffects(means, deviation, shifts, scales)


def combat_heads(
    config: CombatConfig, conditions: np.ndarray, seed: int, data: HeadData
) -> Iterator[Head]:
    """For each penalty, a head on the corrected images, and one on their shifted copies."""
    effects = batch_effects(data.features, data.labels, conditions)
    corrected = effects.corrected(data.features, data.labels, conditions)
    every = np.tile(np.arange(len(effects.shifts))[:, None], len(conditions))
    targets = generator(seed, "combat").permuted(every, axis=0)[:_MOST_COPIES]
    transported = [effects.under(corrected, data.labels, target) for target in targets]
    for copies in ([corrected], transported):
        features, labels = np.vstack(copies, dtype=np.float32), np.tile(data.labels, len(copies))
        for ridge in config.combat_ridges:
            yield fit_head(features, labels, balancing_weights(labels), ridge, data.classes)


def fit_combat(trial: "Trial") -> Fitted:
    """Chooses its head by the worst validation group."""
    config, train = trial.config(CombatConfig), trial.dataset.splits["train"]
    unlabeled = dataclasses.replace(train, labels=np.zeros_like(train.labels))
    heads = partial(combat_heads, config, group_numbers(unlabeled, trial.groups), trial.seed)
    return best_head(trial, "combat", config.identity(), heads)
