"""The trainer's optimisers, samplers, loss state and choice of checkpoint, against plain loops."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from helpers import bars, smooth_network
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Split
from shortcut_core.runtime.stages import Workspace
from shortcut_core.training.classifier import Procedure, classification_loss, train_classifier
from shortcut_core.training.network import Network
from shortcut_core.training.samplers import WeightedOrder
from shortcut_core.training.step import ModelLearner, StatefulLoss, batch_sum

NETWORK = Network(lambda: smooth_network((12, 12, 1), 3), "smooth")
SPLIT = Split.of(*bars(48))
BATCH = {"images": SPLIT.images[:9] / np.float32(255), "labels": SPLIT.labels[:9]}


@pytest.mark.parametrize("devices", ["one_cpu", "two_cpus"])
def test_sgd_with_decay_and_a_slower_backbone_follows_the_formula(devices, request):
    devices, reference = request.getfixturevalue(devices), NETWORK.build(0)
    config = TrainConfig(
        optimizer="sgd", learning_rate=0.1, momentum=0.5, weight_decay=0.2, backbone_rate=0.25
    )
    with devices.strategy.scope():
        model = NETWORK.build(0)
    learner = ModelLearner(model, classification_loss, devices, config)
    rates, velocities = [0.025, 0.025, 0.1, 0.1], [0, 0, 0, 0]
    for _ in range(3):
        learner.step(BATCH)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(classification_loss(reference, BATCH)["loss"])
        gradients = tape.gradient(loss, reference.weights)
        for n, weight in enumerate(reference.weights):
            velocities[n] = 0.5 * velocities[n] - rates[n] * gradients[n]
            weight.assign(weight * (1 - 0.2 * rates[n]) + velocities[n])
    for ours, theirs in zip(model.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_float16_model_s_small_gradients_do_not_vanish(one_cpu):
    dense = keras.layers.Dense(3, kernel_initializer="zeros", dtype="mixed_float16")
    model = keras.Sequential([keras.Input((12, 12, 1)), keras.layers.Flatten(), dense])

    def faint(model, batch):
        return {"loss": 1e-8 * classification_loss(model, batch)["loss"]}

    ModelLearner(model, faint, one_cpu, TrainConfig(optimizer="sgd")).step(BATCH)
    assert np.abs(dense.kernel.numpy()).max() > 0


def test_examples_are_drawn_as_often_as_their_weights_say():
    order = WeightedOrder(np.array([0, 1, 3, 0, 6.0]), 500, seed=0)
    drawn = np.concatenate([order.positions(step) for step in range(20)])
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), [0, 0.1, 0.3, 0, 0.6], atol=0.015)
    np.testing.assert_array_equal(order.positions(3), drawn[1500:2000])


class Counting(StatefulLoss):
    def initial_state(self):
        return {"seen": np.float32(0)}

    def __call__(self, model, batch, state):
        values = classification_loss(model, batch)
        ones = tf.ones_like(values["loss"])
        seen = state["seen"] + batch_sum(tf.reduce_sum(ones))
        return values | {"seen": seen * ones}, {"seen": seen}


def train(folder, devices, config, **procedure):
    stage = Workspace(folder, folder, devices, checkpoint_seconds=0).stage("model")
    return train_classifier(stage, NETWORK, config, 0, SPLIT, SPLIT, Procedure(**procedure))


def stop_at(step):
    calls = iter(range(100))

    def amend(batch, positions, seeds):
        if next(calls) == step:
            raise InterruptedError
        return batch

    return amend


def test_a_loss_s_state_spans_replicas_and_survives_an_interruption(tmp_path, two_cpus):
    config = TrainConfig(epochs=3, batch_size=16)
    with pytest.raises(InterruptedError):
        train(tmp_path, two_cpus, config, loss=Counting(), amend=stop_at(5))
    _, history = train(tmp_path, two_cpus, config, loss=Counting())
    assert [row["seen"] for row in history] == pytest.approx([32, 80, 128])


def test_of_checkpoints_with_an_equal_worst_group_the_lowest_loss_is_kept(tmp_path, one_cpu):
    """The worst group, of two images, is right from the first epoch on."""
    config = TrainConfig(
        epochs=5, batch_size=8, learning_rate=0.05, keep_best="worst_group_accuracy"
    )
    groups = np.array([np.arange(48) < 2])
    model, history = train(tmp_path / "best", one_cpu, config, validation_groups=groups)
    assert [row["validation_worst_group_accuracy"] for row in history][1:] == [1] * 4
    last, _ = train(tmp_path / "last", one_cpu, dataclasses.replace(config, keep_best=None))
    np.testing.assert_array_equal(model.get_weights()[0], last.get_weights()[0])


def test_the_best_checkpoint_is_kept_even_across_an_interruption(tmp_path, one_cpu):
    """After the second epoch the labels turn wrong, and the model gets worse."""
    config = TrainConfig(epochs=5, batch_size=16, learning_rate=0.02, keep_best="loss")

    def spoiled_from(step, stop=None):
        calls = iter(range(100))

        def amend(batch, positions, seeds):
            if (call := next(calls)) == stop:
                raise InterruptedError
            return batch | {"labels": (batch["labels"] + (call >= step)) % 3}

        return amend

    with pytest.raises(InterruptedError):
        train(tmp_path / "a", one_cpu, config, amend=spoiled_from(6, stop=13))
    model, history = train(tmp_path / "a", one_cpu, config, amend=spoiled_from(0))
    losses = [row["validation_loss"] for row in history]
    everything = {"images": SPLIT.images / np.float32(255), "labels": SPLIT.labels}
    kept = np.mean(classification_loss(model, everything)["loss"])
    assert kept == pytest.approx(min(losses), abs=1e-5) and kept < losses[-1] - 0.1
    plain = dataclasses.replace(config, keep_best=None)
    last, _ = train(tmp_path / "b", one_cpu, plain, amend=spoiled_from(6))
    assert np.mean(classification_loss(last, everything)["loss"]) == pytest.approx(losses[-1], 1e-4)
