"""Loading a model runs none of its code, and a damaged one is refused in two lines."""

import json
import shutil

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from damage import assert_brief, damaged
from hypothesis import given
from hypothesis import strategies as st
from model_files import Linear, dots

from shortcut_core import UserError
from shortcut_core.config.settings import Settings
from shortcut_core.models.loaders.user_model import load_user_model
from shortcut_core.runtime.devices import open_devices

IMAGES, LABELS = dots(30, 3)
MODEL = Linear.fit(IMAGES, LABELS)


def logits(path):
    model = load_user_model(path, open_devices(Settings(strategy="single")))
    [attempt] = model.attempts("unit", IMAGES / np.float32(255), 3)
    return attempt().logits(IMAGES)


@pytest.mark.parametrize("version", ["2.15.0", "3.15.1"])
def test_an_h5_file_with_a_lambda_is_refused(tmp_path, version):
    marker = str(tmp_path / "ran")
    layer = keras.layers.Lambda(lambda x: (open(marker, "w").close(), x)[1], output_shape=(3,))
    keras.Sequential([keras.Input((3,)), layer]).save(tmp_path / "m.h5")
    (tmp_path / "ran").unlink(missing_ok=True)
    with h5py.File(tmp_path / "m.h5", "a") as file:
        file.attrs["keras_version"] = version
        if version < "3":
            config = json.loads(file.attrs["model_config"])
            config["config"]["layers"][0]["config"]["batch_input_shape"] = [None, 3]
            file.attrs["model_config"] = json.dumps(config)
    with pytest.raises(UserError, match=r"safely.*Lambda"):
        logits(tmp_path / "m.h5")
    assert not (tmp_path / "ran").exists()


def test_an_h5_file_that_points_to_another_is_refused(tmp_path):
    MODEL.as_keras().save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "a") as file:
        file["model_weights/more"] = h5py.ExternalLink(tmp_path / "other.h5", "/")
    with pytest.raises(UserError, match="refers to other files"):
        logits(tmp_path / "m.h5")


@pytest.mark.parametrize("operation", ["WriteFile", "SaveV2", "PrintV2", "ReadFile"])
def test_a_saved_model_that_reaches_outside_is_refused(tmp_path, operation):
    marker = str(tmp_path / "ran")
    effects = {
        "WriteFile": lambda: tf.io.write_file(marker, "x"),
        "SaveV2": lambda: tf.raw_ops.SaveV2(
            prefix=marker, tensor_names=["x"], shape_and_slices=[""], tensors=[1.0]
        ),
        "PrintV2": lambda: tf.print("x", output_stream=f"file://{marker}"),
        "ReadFile": lambda: tf.debugging.Assert(tf.io.read_file(marker) != "", [0]),
    }

    @tf.function(autograph=False)
    def inner():
        effects[operation]()

    @tf.function(input_signature=[tf.TensorSpec((None, 8, 8, 1))], autograph=False)
    def serve(images):
        inner()
        return images[:, 0, :3, 0]

    tf.saved_model.save(tf.Module(), tmp_path / "m", serve)
    with pytest.raises(UserError, match=f"safely.*{operation}"):
        logits(tmp_path / "m")
    assert not list(tmp_path.glob("ran*"))


def test_a_pytorch_file_is_never_unpickled(tmp_path):
    (tmp_path / "model.pt").write_bytes(b"not read")
    with pytest.raises(UserError, match="Export the model to ONNX"):
        logits(tmp_path / "model.pt")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    MODEL.as_keras().save(folder / "m.keras")
    MODEL.as_keras().save(folder / "m.h5")
    MODEL.as_keras().export(folder / "m", verbose=False)
    MODEL.save_onnx(folder / "m.onnx")
    return folder


@pytest.mark.parametrize(
    ("name", "has_checksum"),
    [
        ("m.keras", True),
        ("m.h5", False),
        ("m.onnx", False),
        ("m/saved_model.pb", False),
        ("m/variables/variables.index", True),
        ("m/variables/variables.data-00000-of-00001", True),
    ],
)
@given(st.data())
def test_a_damaged_model_answers_or_is_refused(tmp_path_factory, whole, name, has_checksum, data):
    folder = shutil.copytree(whole, tmp_path_factory.mktemp("model"), dirs_exist_ok=True)
    (folder / name).write_bytes(data.draw(damaged((whole / name).read_bytes())))
    try:
        found = logits(folder / name.partition("/")[0])
    except UserError as error:
        assert_brief(error)
        return
    assert len(found) == len(IMAGES)
    if has_checksum:
        np.testing.assert_allclose(found, MODEL(IMAGES), atol=1e-4)
