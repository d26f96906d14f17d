"""Trains every layer of a network to give its teacher's logits, with the groups balanced.

Labels alone do little for a network that can memorise the few images of a rare group. The teacher's
logits also say how clearly each of the many common images shows its class, and the shortcut cannot
predict that.
"""

import dataclasses
import hashlib
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.config.training import TrainConfig
from shortcut_core.data.images.interventions import shift
from shortcut_core.methods.distillation.transfer_set import TransferSet
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.trial import Trial
from shortcut_core.models.logits import at_least_float32
from shortcut_core.runtime.devices import Batch
from shortcut_core.training.classifier import Seeds

_WIDEST_SPREAD = 2.0  # A network needs many steps to grow logits that are much wider.


def logit_matching_loss(model: keras.Model, batch: Batch) -> Mapping[str, tf.Tensor]:
    """The mean squared difference of centred logits (Ba and Caruana, 2014)."""
    logits = at_least_float32(model(batch["images"], training=True))
    centred = logits - tf.reduce_mean(logits, 1, keepdims=True)
    return {"loss": tf.reduce_mean(tf.square(centred - batch["teacher"]), 1)}


def distil_network(trial: Trial, transfer: TransferSet, config: TrainConfig) -> Fitted:
    """Trains `trial.network`. Random shifts make the images harder to memorise."""
    logits = transfer.logits * min(1.0, _WIDEST_SPREAD / (transfer.logits.std() + 1e-9))

    def with_teacher(batch: dict[str, np.ndarray], positions: np.ndarray, seeds: Seeds) -> Batch:
        images = shift(batch["images"], seeds("distillation"), reflect=True)
        return {**batch, "images": images, "teacher": logits[positions]}

    # Rounded, since the teacher's last digits depend on the device.
    taught = np.column_stack([logits, transfer.codes]).round(1) + 0.0
    return trial.on(transfer.split).train(
        "distillation",
        hashlib.sha256(taught.tobytes()).hexdigest(),
        config=dataclasses.replace(config, keep_best=None),
        loss=logit_matching_loss,
        amend=with_teacher,
        sample_weights=transfer.weights,
    )
