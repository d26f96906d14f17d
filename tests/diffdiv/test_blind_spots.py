"""The blind condition: what each scramble hides, and that members learn from their own views."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

import diffdiv_tf
from diffdiv_tf import DiffDivSettings
from diffdiv_tf.blind_spots import SCRAMBLES, scrambled
from diffdiv_tf.ensemble import Ensemble, EnsembleLearner
from diffdiv_tf.settings import ASPECTS
from helpers import bars, slow, smooth_network
from shortcut_core import UserError, from_arrays
from shortcut_core.base.randomness import generator
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.images.interventions import warped
from shortcut_core.training.network import Network


@pytest.mark.parametrize("channels", [1, 3])
def test_every_aspect_has_a_seeded_scramble_that_gives_images(channels):
    assert tuple(SCRAMBLES) == ASPECTS
    images = bars(9, channels=channels)[0][:, :, :10] / np.float32(255)
    views = scrambled(images, ASPECTS, generator)
    assert (views.shape, views.dtype) == ((9, len(ASPECTS), 12, 10, channels), np.float32)
    assert views.min() >= 0 and views.max() <= 1
    np.testing.assert_array_equal(views, scrambled(images, ASPECTS, generator))
    unchanged = [name for n, name in enumerate(ASPECTS) if np.allclose(views[:, n], images)]
    assert unchanged == ["color"] * (channels == 1)


def test_a_warp_turns_and_zooms_a_subject_where_it_stands():
    images = np.zeros((2, 32, 40, 1), np.float32)
    images[:, 7:10, 25:32] = 1
    turned, zoomed = warped(images, np.array([[[0, -1], [1, 0]], np.eye(2) / 2]))[..., 0]
    expected = np.zeros((32, 40))
    expected[5:12, 27:30] = 1
    np.testing.assert_allclose(turned, expected, atol=0.01)
    assert zoomed.sum() == pytest.approx(4 * 21, rel=0.01)
    assert ndimage.center_of_mass(zoomed) == pytest.approx((8, 28), abs=0.01)


@pytest.mark.parametrize("pair", [("top", "bottom"), ("center", "border")])
def test_opposite_regions_divide_the_image(pair):
    images = np.broadcast_to(np.linspace(0, 1, 50)[:, None, None, None], (50, 12, 12, 1))
    first, second = (
        (SCRAMBLES[name](images, np.random.default_rng(0)) != images).any(0) for name in pair
    )
    assert (first ^ second).all() and first[4, 6] and second[11, 6]


@pytest.mark.parametrize("block_size", [0, 2])
def test_each_member_learns_from_its_own_view_alone(one_cpu, block_size):
    network = Network(lambda: smooth_network((12, 12, 1), 3, batch_norm=True), "smooth")
    ensemble = Ensemble(network, 3, 0, one_cpu, block_size=block_size)
    members, (images, labels) = ensemble.member_models(range(3)), bars(9)
    views = scrambled(images / np.float32(255), ["top", "angle", "size+tone"], generator)
    learner = EnsembleLearner(ensemble, None, 0.0, TrainConfig(learning_rate=0.01))
    for _ in range(3):
        learner.step({"images": views, "labels": np.int32(labels)})
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    for n, (member, ours) in enumerate(zip(members, ensemble.member_models(range(3)), strict=True)):
        optimizer = keras.optimizers.Adam(0.01)
        for _ in range(3):
            with tf.GradientTape() as tape:
                loss = entropy(labels, member(views[:, n], training=True)) / 3
            weights = member.trainable_variables
            optimizer.apply(tape.gradient(loss, weights), weights)
        for a, b in zip(ours.get_weights(), member.get_weights(), strict=True):
            np.testing.assert_allclose(a, b, atol=2e-5)


def test_blind_spots_are_read_loosely_and_checked():
    assert DiffDivSettings(blind_spots="Color + SIZE,top").blind_spots == ("color+size", "top")
    for bad in ("color+shape", "color+", ""):
        with pytest.raises(UserError, match="--blind_spots"):
            DiffDivSettings(blind_spots=bad)


@slow
def test_a_member_that_is_blind_to_the_shortcut_takes_the_other_cue(tmp_path):
    images, place = bars(800, classes=2, channels=3)
    hue = np.arange(800) // 2 % 2
    images = (
        np.where(images > 150, images - 110, images) + np.uint8(120 * np.eye(3))[hue, None, None]
    )
    result = diffdiv_tf.train(
        from_arrays(images, hue, {"hue": hue, "place": place}),
        smooth_network,
        preset="best",
        cues="hue,place",
        members=2,
        blind_spots="top,color",
        image_size=12,
        min_steps=200,
        strategy="single",
        out=tmp_path,
    )
    profiles = result.results["seeds"][0]["cue_profiles"]
    assert max(profiles["baseline"]["place"]) < 0.65
    assert profiles["blind"]["place"][0] < 0.65 < 0.85 < profiles["blind"]["place"][1]
    assert "blind spots" in result.results["finding"]
