"""The oracle of Figure 3: a classifier of every cue. It is used only to describe the samples."""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from diffdiv_tf.wcst import CueSplits
from shortcut_core.base.rows import Rows
from shortcut_core.config.training import TrainConfig
from shortcut_core.methods.trial import Trial
from shortcut_core.models.architectures import small_cnn
from shortcut_core.runtime.devices import Batch
from shortcut_core.training.classifier import Procedure, cross_entropy, train_classifier
from shortcut_core.training.network import Network


class Oracle:
    """One network with a head for each cue, trained on diagonal and off-diagonal images."""

    def __init__(self, trial: Trial, cues: CueSplits, steps: int) -> None:
        data = cues.oracle
        self._shape = (len(cues.names), int(data.cue_labels.max()) + 1)
        outputs = int(np.prod(self._shape))
        network = Network(lambda: small_cnn(trial.dataset.image_shape, outputs), "oracle")
        config = TrainConfig(epochs=1, min_steps=steps, learning_rate=4e-3, schedule="cosine")

        def add_cues(batch: dict[str, np.ndarray], positions: np.ndarray, _: object) -> Batch:
            return batch | {"labels": data.cue_labels[positions]}

        def loss(model: keras.Model, batch: Batch) -> Mapping[str, tf.Tensor]:
            logits = tf.reshape(model(batch["images"], training=True), (-1, *self._shape))
            return {"loss": tf.reduce_mean(cross_entropy(logits, batch["labels"]), 1)}

        inputs = (data.split.fingerprint(), cues.names, config.stage_key())
        stage, procedure = trial.stage_of("oracle", *inputs), Procedure(loss=loss, amend=add_cues)
        model, _ = train_classifier(stage, network, config, 0, data.split, None, procedure)
        self._predictor = network.predictor(model, cues.names, trial.devices)

    def cues(self, images: Rows) -> np.ndarray:
        """Each image's predicted class under each cue, [N, K]."""
        return self._predictor.logits(images).reshape(-1, *self._shape).argmax(2)

    def off_diagonal_fraction(self, images: Rows) -> float:
        """The share of images whose cues disagree."""
        cues = self.cues(images)
        return float(np.mean((cues != cues[:, :1]).any(1)))
