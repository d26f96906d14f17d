import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from divine_tf import suppression
from divine_tf.dominance import dominance_map, dominance_matrix, dominant_pixels
from divine_tf.losses import require_second_derivatives, unified_loss
from helpers import finite_differences, smooth_network
from shortcut_core import UserError
from shortcut_core.models.architectures import mnist_cnn

SHAPE = (5, 5, 2)
LABELS = np.array([0, 2, 1], np.int32)


@pytest.fixture(params=[False, True], ids=["plain", "batch_norm"])
def problem(request, float64):
    rng = np.random.default_rng(0)
    model = smooth_network(SHAPE, 3, request.param)
    model.set_weights(
        [
            rng.uniform(0.2, 1, w.shape) * (1 if w.ndim == 1 else rng.choice([-1, 1], w.shape))
            for w in model.get_weights()
        ]
    )
    return model, rng.random((3, *SHAPE)), 0.1 * rng.standard_normal((3, *SHAPE))


def test_the_dominance_matrix_is_each_image_s_own_probability_gradient(problem):
    model, images, _ = problem
    dominance, _ = dominance_matrix(model, tf.constant(images), LABELS)
    forward = tf.function(model)
    for image, label, found in zip(images, LABELS, dominance, strict=True):
        expected = finite_differences(lambda x, y=label: softmax(forward(x[None]))[0, y], image)
        np.testing.assert_allclose(found, expected, atol=1e-8)
        assert np.abs(expected).max() > 1e-3


def test_the_loss_s_weight_gradient_matches_finite_differences(problem):
    model, images, maps = problem
    start, batch = model.get_weights(), {"images": images, "labels": LABELS, "maps": maps}

    @tf.function
    def loss_and_gradients():
        with tf.GradientTape() as tape:
            tensors = tf.nest.map_structure(tf.constant, batch)
            loss = tf.reduce_mean(unified_loss(model, tensors, 7.0)["loss"])
        return loss, tape.gradient(loss, model.trainable_variables)

    dominance = dominance_matrix(model, tf.constant(images), LABELS)[0].numpy()
    entropy = -log_softmax(model(images, training=True), 1)[range(3), LABELS]
    model.set_weights(start)
    loss, gradients = loss_and_gradients()
    assert float(loss) == pytest.approx(
        np.mean(entropy + 7 * ((maps - dominance) ** 2).sum((1, 2, 3)))
    )

    train_mode = tf.function(lambda: model(images, training=True))

    def statistics_after_a_step():
        train_mode()
        return [moving.numpy() for moving in model.non_trainable_variables]

    stepped = [moving.numpy() for moving in model.non_trainable_variables]
    model.set_weights(start)
    before = [moving.numpy() for moving in model.non_trainable_variables]
    np.testing.assert_allclose(stepped, statistics_after_a_step())
    for variable, gradient in zip(model.trainable_variables, gradients, strict=True):

        def loss_at(value, variable=variable):
            """The moving statistics shift as far as the batch's do. Their momentum is a half."""
            model.set_weights(start)
            variable.assign(value)
            shifted = np.add(before, 2 * np.subtract(statistics_after_a_step(), stepped))
            for moving, new in zip(model.non_trainable_variables, shifted, strict=True):
                moving.assign(new)
            return float(loss_and_gradients()[0])

        model.set_weights(start)
        np.testing.assert_allclose(
            gradient, finite_differences(loss_at, variable.numpy()), atol=1e-6
        )


def normalized_network(*middle):
    layers = [keras.layers.Conv2D(3, 3), keras.layers.BatchNormalization(), *middle]
    head = [keras.layers.Activation("tanh"), keras.layers.Flatten(), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((5, 5, 1)), *layers, *head])
    return model, {"images": tf.random.uniform((3, 5, 5, 1)), "labels": tf.constant([0, 1, 2])}


def test_the_penalty_cannot_be_escaped_by_a_shift_that_batch_norm_undoes():
    model, batch = normalized_network()
    with tf.GradientTape() as tape:
        penalty = unified_loss(model, batch, 1.0)["dominance_loss"]
    kernel, bias = tape.gradient(penalty, model.layers[0].trainable_variables)
    assert np.abs(bias).max() < 1e-4 * np.abs(kernel).max()


def test_the_loss_keeps_dropout_activity_losses_and_frozen_statistics():
    activity = keras.layers.ActivityRegularization(l2=1.0)
    model, batch = normalized_network(activity, keras.layers.Dropout(0.5))
    model.layers[1].trainable = False
    model(batch["images"], training=True)
    expected = float(sum(model.losses))
    step = tf.function(lambda: (unified_loss(model, batch, 1.0)["loss"], model.losses))
    (first, losses), (second, _) = step(), step()
    assert [float(loss) for loss in losses] == pytest.approx([expected])
    assert not np.allclose(first, second)
    assert not model.layers[1].moving_mean.numpy().any()


def test_a_map_is_the_matrix_at_its_largest_pixels(problem):
    model, images, _ = problem
    dominance = dominance_matrix(model, tf.constant(images), LABELS)[0].numpy()
    pixels, values = dominance_map(
        model, tf.constant(images), LABELS, 4, tf.zeros((3, 0), tf.int32)
    )
    sizes = np.abs(dominance).sum(3)
    threshold = np.sort(sizes.reshape(3, -1))[:, -4, None, None]
    dense = suppression.dense_map(pixels.numpy(), values.numpy(), SHAPE)
    np.testing.assert_allclose(dense, dominance * (sizes >= threshold)[..., None], atol=1e-12)


def test_a_model_that_reads_one_patch_has_it_found_even_when_its_gradient_underflows():
    kernel = np.zeros((8, 8, 2), np.float32)
    kernel[5:7, 2:4] = [-400, 400]
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    )
    model.set_weights([kernel.reshape(64, 2), np.zeros(2)])
    images, labels = tf.ones((2, 8, 8, 1)), tf.constant([1, 0])
    assert not dominance_matrix(model, images, labels)[0].numpy().any()
    pixels, _ = dominance_map(model, images, labels, 4, tf.zeros((2, 0), tf.int32))
    assert np.sort(pixels).tolist() == [[42, 43, 50, 51]] * 2


@given(st.integers(0, 99), st.integers(1, 12), st.sampled_from([1, 2, 100]))
def test_masks_are_exact_in_size_and_disjoint_whatever_the_ties(seed, count, levels):
    gradient = tf.constant(
        np.random.default_rng(seed).integers(levels, size=(3, 6, 6, 3)), tf.float32
    )
    pixels = np.full((3, 1), -1, np.int32)
    for _ in range(3):
        pixels = np.hstack([pixels, dominant_pixels(gradient, count, pixels)])
    suppressed = suppression.suppress(np.ones((3, 6, 6, 3)), pixels[:, 1:])
    assert ((suppressed == 0).sum((1, 2)) == 3 * count).all()


def test_random_suppression_takes_exactly_k_pixels_and_others_from_each_image():
    holes = suppression.suppress_at_random(np.ones((9, 8, 8, 3)), 5, np.random.default_rng(0)) == 0
    assert (holes.sum((1, 2)) == 5).all()
    assert len(np.unique(holes, axis=0)) == 9


@given(st.integers(0, 99))
def test_label_free_suppression_removes_the_amount_to_within_half_a_pixel(seed):
    rng = np.random.default_rng(seed)
    images, amounts = (
        rng.integers(256, size=(4, 8, 8, 1), dtype=np.uint8),
        rng.integers(3000, size=4),
    )
    removed = (images - suppression.remove_intensity(images, amounts, rng)).sum((1, 2, 3), int)
    assert np.abs(removed - amounts).max() <= 128


@pytest.mark.parametrize("position", [0, 1])
def test_a_network_that_would_lose_the_loss_is_refused(position):
    body = [keras.layers.Conv2D(2, 3), keras.layers.Flatten(), keras.layers.Dense(2)]
    body.insert(position, keras.layers.Resizing(9, 9))
    with pytest.raises(UserError, match="no gradient"):
        require_second_derivatives(keras.Sequential([keras.Input((6, 6, 1)), *body]))
    require_second_derivatives(mnist_cnn((28, 28, 1), 10))


def test_ranking_by_gradient_times_input_passes_over_black_pixels(problem):
    model, images, _ = problem
    images[:, :3] = 0
    dominance = dominance_matrix(model, tf.constant(images), LABELS)[0].numpy()
    nothing = np.empty((3, 0), np.int32)
    pixels, values = dominance_map(
        model, tf.constant(images), LABELS, 4, nothing, "gradient_times_input"
    )
    expected = np.argsort(-np.abs(dominance * images).sum(3).reshape(3, 25))[:, :4]
    assert pixels.numpy().tolist() == expected.tolist() and expected.min() >= 15
    np.testing.assert_allclose(values, dominance.reshape(3, 25, 2)[np.arange(3)[:, None], expected])


def test_ranking_by_the_logit_uses_its_gradient_times_the_input(problem):
    model, images, _ = problem
    nothing, forward = np.empty((1, 0), np.int32), tf.function(model)
    image = tf.constant(images[:1])
    pixels, _ = dominance_map(model, image, LABELS[:1], 4, nothing, "logit_times_input")
    slope = finite_differences(lambda x: float(forward(x[None])[0, LABELS[0]]), images[0])
    assert (
        pixels[0].numpy().tolist()
        == np.argsort(-np.abs(slope * images[0]).sum(2), None)[:4].tolist()
    )


@pytest.mark.parametrize(("progress", "weight"), [(0.0, 0.0), (0.1, 1.0), (0.9, 4.0)])
def test_a_ramp_raises_the_weight_in_proportion_and_then_holds_it(float64, progress, weight):
    model, images = smooth_network(SHAPE, 3), tf.random.uniform((3, *SHAPE), dtype=tf.float64)
    batch = {"images": images, "labels": LABELS, "maps": images, "progress": np.full(3, progress)}
    ramped, plain = unified_loss(model, batch, 4.0, ramp=0.4), unified_loss(model, batch, weight)
    np.testing.assert_allclose(ramped["loss"], plain["loss"])


@pytest.mark.parametrize(("middle", "passes"), [([], 1), ([keras.layers.Dropout(0.5)], 2)])
def test_the_loss_takes_a_second_pass_only_where_training_mode_differs(middle, passes):
    body = [keras.layers.Conv2D(2, 3), *middle, keras.layers.Flatten(), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input(SHAPE), *body])
    loss = tf.function(lambda x: unified_loss(model, {"images": x, "labels": LABELS}, 1.0))
    graph = loss.get_concrete_function(tf.TensorSpec((3, *SHAPE))).graph
    assert [op.type for op in graph.get_operations()].count("Conv2D") == passes
