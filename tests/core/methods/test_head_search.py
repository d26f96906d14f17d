"""The published methods on a last layer, against Keras and automatic differentiation."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from shortcut_core.base.randomness import generator
from shortcut_core.methods.adam_head import batches_by_checkpoint
from shortcut_core.methods.group_configs import GroupDroConfig, JttConfig
from shortcut_core.methods.group_dro import group_dro_heads
from shortcut_core.methods.grouping import worst_accuracy
from shortcut_core.methods.head import fit_head
from shortcut_core.methods.head_search import HeadData
from shortcut_core.methods.jtt import jtt_heads
from shortcut_core.methods.lff import lff_heads


def drawn(count, agreeing, seed):
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    places = np.where(rng.random(count) < agreeing, labels, 1 - labels)
    features = rng.normal(0, 0.5, (count, 3)) + np.column_stack(
        [1.2 * labels, 4 * places, 0 * labels]
    )
    return HeadData(np.float32(features - [0.6, 2, 0]), labels, 2 * labels + places, 2)


def test_lff_takes_the_steps_of_its_algorithm():
    data, q, rate = drawn(200, 0.9, 0), 0.7, 0.01
    biased, debiased = (keras.layers.Dense(2, kernel_initializer="zeros") for _ in range(2))
    optimizers = [keras.optimizers.Adam(rate, epsilon=1e-10) for _ in range(2)]
    for rows in next(batches_by_checkpoint(np.ones(200), generator(0, "lff"))):
        with tf.GradientTape(persistent=True) as tape:
            own, other = (
                tf.nn.sparse_softmax_cross_entropy_with_logits(
                    data.labels[rows], layer(data.features[rows])
                )
                for layer in (biased, debiased)
            )
            generalised = tf.reduce_mean((1 - tf.exp(-own) ** q) / q)
            weighted = tf.reduce_mean(tf.stop_gradient(own / (own + other)) * other)
        for layer, loss, adam in zip(
            (biased, debiased), (generalised, weighted), optimizers, strict=True
        ):
            adam.apply(tape.gradient(loss, layer.trainable_variables), layer.trainable_variables)
    first = next(lff_heads(data, q, rate, 0.0, 0))
    np.testing.assert_allclose(first.weights, debiased.kernel.numpy(), atol=1e-4)


@pytest.mark.parametrize(
    "heads",
    [
        lambda data: jtt_heads(JttConfig(), data),
        lambda data: group_dro_heads(GroupDroConfig(dro_rates="0.01", dro_decays="0.01"), 0, data),
    ],
)
def test_a_grid_holds_a_head_that_beats_the_plain_one(heads):
    data, test = drawn(1000, 0.95, 0), drawn(2000, 0.5, 1)

    def worst(head):
        return worst_accuracy(head.logits(test.features), test.labels, test.groups)

    plain = fit_head(data.features, data.labels, np.ones(1000), 0.002, 2)
    assert max(map(worst, heads(data))) > worst(plain) + 0.2
