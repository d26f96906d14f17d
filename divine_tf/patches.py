"""`divine_patches`: DIVINE on the patches of a frozen backbone, with linear heads.

Each round fits a head and drops the patches that it relies on most. The paper's unified model then
matches its Jacobian to the rounds' maps, but a linear head has the same Jacobian at every patch.
The unified head is trained instead on each round's view: the features without the dropped patches.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import tensorflow as tf
from sklearn.linear_model import Ridge

from divine_tf.rounds import accepted_rounds
from divine_tf.settings import DivineConfig, PatchesConfig
from shortcut_core.base.rows import Rows, slices
from shortcut_core.data.balancing import turns
from shortcut_core.data.dataset import Split
from shortcut_core.methods.estimator.case import reducer_of
from shortcut_core.methods.estimator.plain import best_ridge
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.grouping import balancing_weights
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.last_layer import LastLayer, stored_head
from shortcut_core.methods.registry import BASELINE
from shortcut_core.methods.repair import Candidate
from shortcut_core.methods.repairs.reweighting import RIDGES
from shortcut_core.methods.trial import Trial
from shortcut_core.report.page import Sheet
from shortcut_core.report.plots import image_grid

_MOST_IMAGES = 2000
_BLOCK = 64
_READOUT_RIDGE = 0.1  # Relative to the variance of the mean patch features.
_GREY = 128
_SHOWN = 6


@tf.function(reduce_retracing=True)
def patch_dominance(
    grid: tf.Tensor, kept: tf.Tensor, logits: tf.Tensor, readout: tf.Tensor, labels: tf.Tensor
) -> tf.Tensor:
    """The gradient of the true class's log-odds with respect to each patch's pooling weight.

    Args:
      grid: The patches' features, [B, P, D].
      kept: The pooling weights, 1 for a patch that is kept and 0 for a dropped one, [B, P].
      logits: The head's logits for the mean of the kept patches, [B, classes].
      readout: The Jacobian of those logits with respect to that mean, [D, classes].
      labels: [B].
    """
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(kept)
        mean = tf.einsum("bp,bpd->bd", kept, grid) / tf.reduce_sum(kept, 1, keepdims=True)
        moved = logits + (mean - tf.stop_gradient(mean)) @ readout
        is_own = tf.one_hot(labels, tf.shape(moved)[1], True, False)
        others = tf.reduce_logsumexp(tf.where(is_own, moved.dtype.min, moved), 1)
        log_odds = tf.gather(moved, labels, batch_dims=1) - others
    return tape.gradient(log_odds, kept)


def greyed_out(images: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The images with every patch greyed out that is not `kept`, [N, h, w]."""
    rows, columns = (
        np.arange(side) * cells // side
        for side, cells in zip(images.shape[1:3], kept.shape[1:], strict=True)
    )
    return np.where(kept[:, rows][:, :, columns, None], images, np.uint8(_GREY))


@dataclass(frozen=True)
class Rounds:
    """The result of the rounds, which run on a sample of N training images.

    Attributes:
      positions: The sample's positions in the training split.
      kept: For each round, the patches that are left after it, [N, h, w].
      views: For each round that the stopping rule accepts, the features of the kept patches.
    """

    positions: np.ndarray
    kept: Sequence[np.ndarray]
    views: Sequence[np.ndarray]


class _Patches:
    """Some images' patch features, and a linear map from their mean to the heads' input features.

    The map is fitted by ridge regression. A linear map exists if the backbone uses average pooling.
    For any other pooling it is an approximation.
    """

    def __init__(self, grids: Rows, features: np.ndarray) -> None:
        self._grids, self._features = grids, features
        self._parts = slices(len(features), _BLOCK)
        self._means = self._mean_of(np.ones(grids.shape[:3], bool))
        ridge = _READOUT_RIDGE * len(features) * self._means.var(0).mean() + 1e-12
        self._readout = Ridge(ridge).fit(self._means, features).coef_.T.astype(np.float32)

    def _flat(self, part: slice) -> np.ndarray:
        grids = self._grids[part]
        return grids.reshape(len(grids), -1, grids.shape[3]).astype(np.float32)

    def _mean_of(self, kept: np.ndarray) -> np.ndarray:
        shares = kept.reshape(len(kept), 1, -1).astype(np.float32)
        shares /= shares.sum(2, keepdims=True)
        return np.vstack([(shares[part] @ self._flat(part))[:, 0] for part in self._parts])

    def without(self, kept: np.ndarray) -> np.ndarray:
        return self._features + (self._mean_of(kept) - self._means) @ self._readout

    def dominance(
        self, head: Head, view: np.ndarray, kept: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        gates = kept.reshape(len(kept), -1).astype(np.float32)
        logits = head.logits(view).astype(np.float32)
        readout = (self._readout @ head.weights).astype(np.float32)
        return np.vstack(
            [
                patch_dominance(self._flat(part), gates[part], logits[part], readout, labels[part])
                for part in self._parts
            ]
        )


def search_patches(trial: Trial, layer: LastLayer, reducer: Head) -> Rounds:
    """Fits a head, drops the patches that it relies on most, and repeats."""
    config, encoder = trial.config(PatchesConfig), trial.network.encoder
    assert encoder is not None
    train, validation = (trial.dataset.splits[name] for name in ("train", "validation"))
    positions = train.positions_by_content(_MOST_IMAGES)
    split, classes = train.take(positions), len(trial.dataset.classes)
    grids = encoder.patches(split.images)
    view, held_out = (reducer.logits(layer.features(s.images)) for s in (split, validation))
    patches, kept = _Patches(grids, view), np.ones(grids.shape[:3], bool)
    count = max(1, round(kept[0].size * config.patches_percent / 100))
    masks, views, accuracies = [], [], []
    for _ in range(min(config.patches_rounds, (kept[0].size - 1) // count)):
        head = fit_head(view, split.labels, balancing_weights(split.labels), RIDGES[1], classes)
        accuracies.append(float(np.mean(head.logits(held_out).argmax(1) == validation.labels)))
        scores = patches.dominance(head, view, kept, split.labels)
        scores[~kept.reshape(scores.shape)] = -np.inf
        kept = kept.copy()
        np.put_along_axis(kept.reshape(scores.shape), np.argsort(-scores)[:, :count], False, 1)
        view = patches.without(kept)
        masks.append(kept)
        views.append(view)
    accepted = accepted_rounds(accuracies, DivineConfig.stop_ratio)[0] if accuracies else 0
    return Rounds(positions, masks, views[:accepted])


def unified_head(
    features: np.ndarray,
    labels: np.ndarray,
    rounds: Rounds,
    classes: int,
    ridge: float,
    known: np.ndarray,
) -> Head:
    """Fits a head to the images that `known` marks, both whole and in each round's view."""
    used = known[rounds.positions]
    rows = np.vstack([features[known], *(view[used] for view in rounds.views)])
    every = np.concatenate([labels[known], *[labels[rounds.positions[used]]] * len(rounds.views)])
    return fit_head(rows, every, balancing_weights(every), ridge, classes)


def _rounds_picture(train: Split, classes: Sequence[str], rounds: Rounds) -> list[Sheet]:
    labels = train.labels[rounds.positions]
    shown = np.sort(np.argsort(turns(labels, None), kind="stable")[:_SHOWN])
    images = train.images[rounds.positions[shown]]
    rows, before = {"original": images}, np.ones(1, bool)
    for number, kept in enumerate(rounds.kept, 1):
        rows[f"round {number}"] = greyed_out(images, before & ~kept[shown])
        before = kept[shown]
    caption = "The patches that each round's head relied on most, among those that were left."
    return [image_grid(caption, rows, [classes[label] for label in labels[shown]])]


def fit_patches(trial: Trial) -> Fitted:
    """Fits the unified head, with the ridge penalty that is best for an ordinary head."""
    baseline, classes = trial.fit(BASELINE), trial.dataset.classes
    train = trial.dataset.splits["train"]
    layer = LastLayer(trial, baseline)
    raw = layer.features(train.images)
    reducer = reducer_of(raw, [], trial.seed)
    search = cache(partial(search_patches, trial, layer, reducer))

    def compute() -> Head:
        features, everything = reducer.logits(raw), np.ones(len(train), bool)
        ridge = best_ridge(features, train.labels, train.sources, len(classes), trial.seed)
        head = unified_head(features, train.labels, search(), len(classes), ridge, everything)
        return head.after(reducer)

    stage = trial.stage("divine patches", baseline.key, trial.config(PatchesConfig).identity())
    fitted = layer.replaced(stored_head(stage, compute), stage.key)
    return dataclasses.replace(fitted, pictures=lambda: _rounds_picture(train, classes, search()))


def propose(case: Case) -> list[Candidate]:
    """Candidates for `fix`: the unified head with each ridge penalty."""
    rounds = search_patches(case.trial, case.layer, case.reducer)
    fit = partial(unified_head, case.features, case.labels, rounds, case.classes)
    return [Candidate({"ridge": ridge}, partial(fit, ridge)) for ridge in RIDGES]
