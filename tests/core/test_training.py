import errno
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import diffdiv_tf
from helpers import bars, slow, smooth_network
from shortcut_core import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Split
from shortcut_core.evaluation.calibration import calibration_error
from shortcut_core.models.architectures import BUILDERS
from shortcut_core.models.cost import network_cost
from shortcut_core.models.loaders.adapter import adapt
from shortcut_core.runtime.stages import Workspace
from shortcut_core.training import budget, loop
from shortcut_core.training.augmentation import augmented
from shortcut_core.training.classifier import Procedure, train_classifier
from shortcut_core.training.network import Network
from shortcut_core.training.optimizers import FusedOptimizer, Schedule
from shortcut_core.training.samplers import Order


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
def test_the_fused_optimisers_follow_keras_s(kind):
    ours, theirs = tf.Variable([1.0, -2.0, 0.0]), keras.Variable(np.float32([1, -2, 0]))
    fused, reference = (
        FusedOptimizer([ours], TrainConfig(learning_rate=0.1, optimizer=kind), 20),
        keras.optimizers.get({"class_name": kind, "config": {"learning_rate": 0.1}}),
    )
    for gradient in np.float32(np.random.default_rng(0).standard_normal((20, 3)) * [1, 1e-4, 100]):
        fused.apply([tf.constant(gradient)], tf.distribute.get_strategy())
        reference.apply([gradient], [theirs])
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_the_cosine_schedule_warms_up_and_never_wastes_a_step():
    schedule = Schedule(TrainConfig(learning_rate=2, schedule="cosine"), 100)
    rates = np.array([schedule(done) for done in range(100)])
    assert rates[[0, 9, 55]] == pytest.approx([0.2, 2, 1])
    assert 0 < rates[-1] < 0.01


@given(st.integers(1, 40), st.integers(1, 50), st.integers(0, 3))
def test_each_epoch_visits_every_example_once(count, batch_size, epoch):
    order = Order(count, batch_size, 0)
    steps = range(epoch * order.steps_per_epoch, (epoch + 1) * order.steps_per_epoch)
    assert sorted(np.concatenate([order.positions(step) for step in steps])) == list(range(count))
    visits = np.bincount(np.concatenate([order.full_batch(step) for step in range(count)]))
    assert (visits == batch_size).all()


def with_dropout():
    return keras.Sequential(
        [keras.Input((12, 12, 1)), keras.layers.Dropout(0.3), smooth_network((12, 12, 1), 3, True)]
    )


def train(folder, devices, **options):
    stage, split = (
        Workspace(folder, folder, devices, checkpoint_seconds=0).stage("model"),
        Split.of(*bars(50)),
    )
    config = TrainConfig(
        epochs=3, batch_size=16, learning_rate=0.01, schedule="cosine", augment=("shift",)
    )
    network = Network(with_dropout, "")
    return train_classifier(stage, network, config, 0, split, split, Procedure(**options))


def test_a_full_disk_loses_nothing(tmp_path, one_cpu, monkeypatch):
    unbroken, save, calls = train(tmp_path / "a", one_cpu), loop.save_variables, []

    def fill_up(path, *arguments):
        calls.append(path)
        if len(calls) == 7:
            path.write_bytes(b"half a file")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(path, *arguments)

    monkeypatch.setattr(loop, "save_variables", fill_up)
    with pytest.raises(OSError, match="No space"):
        train(tmp_path / "b", one_cpu)
    resumed = train(tmp_path / "b", one_cpu)
    assert len(calls) == 7 + 5 + 1  # It went on from step 6 of 12, then stored the weights.
    assert resumed[1] == unbroken[1]
    for ours, theirs in zip(resumed[0].get_weights(), unbroken[0].get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, one_cpu):
    def poison(batch, positions, seeds):
        return batch | {
            "images": batch["images"] * np.float32(np.nan if len(positions) < 16 else 1)
        }

    with pytest.raises(UserError, match="step 4: the loss is nan"):
        train(tmp_path, one_cpu, amend=poison)
    with np.load(next(tmp_path.glob("model-*/checkpoint.npz"))) as checkpoint:
        assert all(np.isfinite(checkpoint[name]).all() for name in checkpoint if name.isdigit())
        assert b'"step": 3' in checkpoint["state.json"]
    assert not list(tmp_path.glob(f"model-*/{loop.WEIGHTS}"))


@slow
@pytest.mark.parametrize(
    ("name", "millions"), [("resnet50", 23.6), ("xception", 20.9), ("densenet121", 7.0)]
)
def test_the_paper_s_networks_take_small_grey_images(name, millions):
    model = BUILDERS[name]((28, 28, 1), 10)
    assert model.count_params() / 1e6 == pytest.approx(millions, abs=0.1)
    assert np.isfinite(model(np.ones((1, 28, 28, 1)))).all()


@pytest.mark.parametrize("ending", ["logits", "softmax", "layer", "hidden", "sigmoid"])
def test_any_kind_of_output_becomes_logits_with_the_same_probabilities(ending):
    layers = keras.layers
    head = {
        "logits": [layers.Dense(3)],
        "softmax": [layers.Dense(3, "softmax")],
        "layer": [layers.Dense(3), layers.Softmax()],
        "hidden": [layers.Dense(3, "softmax"), layers.Identity()],
        "sigmoid": [layers.Dense(1, "sigmoid")],
    }[ending]
    model = keras.Sequential([keras.Input((12, 12)), layers.Flatten(), *head])
    images = bars(5)[0] / np.float32(255)
    expected = model(2 * images[..., 0] - 1).numpy()
    expected = {"logits": softmax(expected, 1), "sigmoid": np.hstack([1 - expected, expected])}.get(
        ending, expected
    )
    np.testing.assert_allclose(
        softmax(adapt(model, (12, 12, 1), "signed", images)(images), 1), expected, atol=1e-5
    )


@pytest.mark.parametrize("name", ["augmix", "randaugment"])
def test_keras_cv_augmentations_depend_on_the_seed_alone(name):
    pytest.importorskip("keras_cv", reason="needs the cv extra")
    images = np.repeat(bars(1)[0], 4, 0)
    first, other, again = (
        augmented(images, [name], partial(generator, seed)) for seed in (0, 1, 0)
    )
    np.testing.assert_array_equal(first, again)
    assert first.shape == images.shape and not np.array_equal(first, other)
    assert len(np.unique(first, axis=0)) > 1


def test_calibration_error_by_hand():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.45, 0.55], [0.0, 1.0]])
    labels = np.array([0, 1, 1, 1])
    assert calibration_error(probabilities, labels) == pytest.approx((2 * 0.4 + 0.45) / 4)


def test_cost_counts_a_convolution_and_a_dense_layer():
    cost = network_cost(smooth_network((12, 12, 1), 4))
    assert cost.flops == 2 * (5 * 5 * 3 * 9 + 75 * 4)
    assert cost.weight_bytes == 4 * (27 + 3 + 300 + 4)


def test_a_run_that_cannot_fit_is_refused_with_advice_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "free_bytes", lambda devices: 8e9)
    with pytest.raises(UserError, match=r"(?s)about 1\d\.\d GB.*--members"):
        diffdiv_tf.train(bars(), network="resnet18", members=100, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
