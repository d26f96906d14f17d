import numpy as np
import pytest
import tensorflow as tf

from divine_tf import DivineSettings, methods
from divine_tf.dominance import dominance_matrix
from divine_tf.rounds import (
    Maps,
    Search,
    accepted_rounds,
    maps_of,
    pixels_per_round,
    search_features,
)
from divine_tf.suppression import suppress
from helpers import bars, smooth_network
from shortcut_core import from_arrays
from shortcut_core.data.loading import load_dataset
from shortcut_core.evaluation.corruptions import corruption_metrics
from shortcut_core.methods.trial import Trial
from shortcut_core.training import classifier
from shortcut_core.training.network import Network


def make_trial(workspace, **settings):
    settings = DivineSettings(epochs=2, batch_size=16, **settings)
    dataset = load_dataset(settings, from_arrays(*bars()))
    return Trial(
        settings, dataset, Network(lambda: smooth_network((12, 12, 1), 3), "smooth"), workspace, 0
    )


@pytest.mark.parametrize(
    ("accuracies", "accepted"),
    [([0.8, 0.7, 0.69], 3), ([0.8, 0.67, 0.8], 1), ([1, 0.85, 0.84], 2), ([0.0], 1)],
)
def test_rounds_count_until_the_first_that_fails(accuracies, accepted):
    count, reason = accepted_rounds(accuracies, 0.85)
    assert count == accepted
    assert ("stopped at round" in reason) == (accepted < len(accuracies))


def test_each_round_maps_its_own_model_on_the_images_that_the_last_one_left(workspace):
    trial = make_trial(workspace)
    search = search_features(trial)
    train, test = trial.dataset.splits["train"], trial.dataset.splits["test"]
    for split, maps in ((train, search.maps), (test, maps_of(trial, search, test))):
        assert all(len(set(row)) == 3 * pixels_per_round(trial) for row in maps.pixels[:])
        for index, model in enumerate(search.models):
            images = suppress(split.images[:], maps.first(index).pixels[:]) / np.float32(255)
            network = model.predictor.model
            dominance = dominance_matrix(network, tf.constant(images), split.labels)[0].numpy()
            stored = maps.rounds[index][:]
            expected = np.take_along_axis(dominance.reshape(len(split), -1), stored["pixels"], 1)
            np.testing.assert_allclose(stored["values"][..., 0], expected, atol=1e-6)


@pytest.mark.parametrize("augment", [(), ("flip", "shift")])
def test_each_image_meets_its_own_map_after_shuffling_and_moving(workspace, monkeypatch, augment):
    trial = make_trial(workspace, augment=augment)
    train = trial.dataset.splits["train"]
    copy = np.empty(len(train), [("pixels", "<i4", (144,)), ("values", "<f4", (144, 1))])
    copy["pixels"], copy["values"] = (
        np.arange(144),
        train.images[:].reshape(-1, 144, 1) / np.float32(255),
    )
    rejected = copy.copy()
    rejected["values"] = 9
    search = Search([], [], 1, "", Maps(len(train), (copy, rejected)), "copies")
    monkeypatch.setattr(methods, "search_features", lambda trial: search)
    batches = []
    monkeypatch.setattr(
        classifier.ModelLearner, "step", lambda _, b: batches.append(b) or {"loss": 0}
    )
    methods.fit_divine(trial)
    assert sum(len(batch["labels"]) for batch in batches) == 2 * len(train)
    assert not np.array_equal(batches[0]["labels"], train.labels[:16])
    for batch in batches:
        np.testing.assert_array_equal(batch["maps"], batch["images"])


def test_the_ranking_and_the_ramp_each_train_a_model_of_their_own(workspace):
    """The trials share a folder of stages, so the stages' names must differ too."""
    choices = [{}, {"dominance_ramp": 1}, {"dominance_ranking": "gradient_times_input"}]
    fitted = [methods.fit_divine(make_trial(workspace, rounds=1, **one)) for one in choices]
    assert len({one.predictor.model.get_weights()[0].tobytes() for one in fitted}) == 3


def test_relative_corruption_error_follows_the_formula_and_can_be_undefined():
    baseline = {"clean": 0.1, "errors": {"fog": [0.2, 0.4], "snow": [0.1, 0.08]}, "calibration": 0}
    model = {"clean": 0.15, "errors": {"fog": [0.2, 0.3], "snow": [0.18, 0.18]}, "calibration": 0}
    metrics = corruption_metrics(model, baseline)
    assert metrics["relative_ce"] == {"fog": pytest.approx(50), "snow": None}
    assert metrics["relative_mce"] == pytest.approx(50)
    assert metrics["mce"] == pytest.approx((100 * 5 / 6 + 200) / 2)
