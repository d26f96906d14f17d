"""Models that Keras 2 wrote give the answers that they gave there."""

import importlib.util
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from model_files import dots
from tensorflow.core.protobuf import saved_model_pb2

import divine_tf
import shortcut_tools
from helpers import python, save_image, slow
from shortcut_core import from_arrays
from shortcut_core.config.settings import Settings
from shortcut_core.models.loaders.keras_files import load_model
from shortcut_core.models.loaders.loading import open_model

SMALL, LABELS = dots(90, 3, channels=3)
IMAGES = SMALL.repeat(2, 1).repeat(2, 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if importlib.util.find_spec("tf_keras") is None:
        pytest.skip("needs tf-keras, from the test extra, to write the models")
    folder = tmp_path_factory.mktemp("keras2")
    np.savez(folder / "data.npz", images=IMAGES, labels=LABELS)
    python(Path(__file__).with_name("write_keras2_models.py"), folder)
    return folder


@pytest.mark.parametrize("name", ["sequential.h5", "transfer.h5", "caffe.h5", "transfer.keras"])
def test_the_rebuilt_model_gives_the_same_answers_and_can_be_saved(folder, tmp_path, name):
    expected = np.load((folder / name).with_suffix(".npy"))
    assert np.ptp(expected, axis=0).max() > 1e-4
    load_model(folder / name).save(tmp_path / "again.keras")
    again = load_model(tmp_path / "again.keras")
    np.testing.assert_allclose(again(np.float32(IMAGES), training=False), expected, atol=2e-6)


@pytest.mark.parametrize("name", ["trained.h5", "trained"])
def test_a_model_with_resizing_and_augmentation_inside_is_opened(folder, one_cpu, name):
    model = open_model(folder / name, Settings(), one_cpu, from_arrays(IMAGES, LABELS))
    assert (model.input_range, model.doubt) == ("byte", None)
    expected = np.load(folder / "trained.npy")
    np.testing.assert_allclose(model.predictor.probabilities(IMAGES), expected, atol=1e-5)


@pytest.mark.parametrize("identifier", ["optimizer", "_generic_user_object"])
def test_a_saved_model_with_its_optimizer_s_state_predicts(
    folder, tmp_path, monkeypatch, identifier
):
    """Versions of TensorFlow mark the optimiser differently, and users seldom have tf-keras."""
    monkeypatch.setitem(sys.modules, "tf_keras", None)
    graph = shutil.copytree(folder / "trained", tmp_path / "model") / "saved_model.pb"
    stored = saved_model_pb2.SavedModel.FromString(graph.read_bytes())
    [optimizer] = (n for n in stored.meta_graphs[0].object_graph_def.nodes if n.slot_variables)
    optimizer.user_object.identifier = identifier
    graph.write_bytes(stored.SerializeToString())
    save_image(tmp_path / "image.png", IMAGES[1])
    [found] = shortcut_tools.predict(tmp_path / "model", tmp_path / "image.png")
    assert found.probabilities[0] == pytest.approx(np.load(folder / "trained.npy")[1, 1], abs=1e-5)


@slow
def test_such_a_model_is_audited(folder, tmp_path):
    model, data = folder / "trained.h5", (IMAGES, LABELS)
    results = shortcut_tools.audit(data, model, swaps=20, out=tmp_path / "cues").results
    assert results["doubt"] is None and results["input_range"] == "byte"
    results = divine_tf.audit(model, data, corruptions=False, out=tmp_path / "pixels").results
    assert results["models"]["audited"]["training_accuracy"] == 1
