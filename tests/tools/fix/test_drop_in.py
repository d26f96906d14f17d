"""`fix --model` also gives back a model with the input and output of the user's own."""

import keras
import numpy as np
import pytest
from keras import layers
from model_files import Linear, dots

import shortcut_tools
from helpers import slow
from shortcut_core.models.input_ranges import scaling_for
from shortcut_core.models.loaders import adapter

IMAGES, LABELS = dots(80, 2, channels=3)


def test_a_model_of_bytes_and_one_sigmoid_comes_back_as_one(tmp_path):
    fitted = Linear.fit(IMAGES, LABELS)
    own = Linear(fitted.shape, np.diff(fitted.kernel) / 255, np.diff(fitted.bias))
    own.as_keras("sigmoid").save(tmp_path / "own.keras")
    settings = {"preset": "smoke", "strategy": "single", "out": tmp_path / "run"}
    result = shortcut_tools.fix((IMAGES, LABELS), tmp_path / "own.keras", **settings)
    drop_in = keras.saving.load_model(tmp_path / "run/models/fixed/drop_in.keras")
    chances = drop_in(np.float32(IMAGES)).numpy()
    assert chances.shape == (80, 1) and ((chances[:, 0] > 0.5) == LABELS).all()
    fixed = keras.ops.softmax(result.load_model("fixed")(IMAGES / 255))
    np.testing.assert_allclose(chances, fixed[:, 1:], atol=1e-5)
    np.testing.assert_array_equal(result.load_model("fixed", True)(np.float32(IMAGES)), chances)


class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.flatten, self.dense = layers.Flatten(), layers.Dense(2, "softmax")

    def call(self, images):
        return self.dense(self.flatten(images))


def test_a_subclassed_model_comes_back_too(tmp_path):
    fitted, own, pixels = Linear.fit(IMAGES, LABELS), Subclassed(), np.float32(IMAGES)
    own(pixels)
    own.set_weights([fitted.kernel / 255, fitted.bias])
    shortcut_tools.fix((IMAGES, LABELS), own, preset="smoke", strategy="single", out=tmp_path)
    path = tmp_path / "models/fixed/drop_in.keras"
    chances = keras.saving.load_model(path, {"Subclassed": Subclassed})(pixels).numpy()
    assert (chances.argmax(1) == LABELS).all() and np.allclose(chances.sum(1), 1)


def users_model(shape, outputs, activation, dtype="float32", in_dict=False):
    images = keras.Input(shape, dtype=dtype, name="photo")
    grid = layers.Rescaling(0.01)(images if len(shape) == 3 else images[..., None])
    pooled = layers.GlobalAveragePooling2D()(layers.Conv2D(4, 3)(grid))
    scores = layers.Dense(outputs, activation, name="scores")(pooled)
    return keras.Model(*(({"photo": images}, {"scores": scores}) if in_dict else (images, scores)))


@pytest.mark.parametrize(
    ("input_range", "description"),
    [
        ("byte", ((8, 8, 3), 3, "softmax", "uint8")),
        ("caffe", ((8, 8, 3), 3, None)),
        ("imagenet", ((None, None, 3), 3, "log_softmax")),
        ("signed", ((8, 8), 1, None)),
        ("byte", ((8, 8, 3), 1, "sigmoid", "float32", True)),
    ],
)
def test_given_the_user_s_own_weights_it_answers_as_their_model(input_range, description, tmp_path):
    from shortcut_core.models.loaders.drop_in import imitator

    original = users_model(*description)
    pixels = IMAGES if len(description[0]) == 3 else IMAGES[..., :1]
    data = pixels / np.float32(255)
    scaling = scaling_for(input_range, data)
    adapted = adapter.adapt(adapter.own_copy(original), data.shape[1:], scaling, data)
    imitator(original, scaling, data)(adapted).save(tmp_path / "drop_in.keras")
    drop_in = adapter.load_model(tmp_path / "drop_in.keras")
    given = scaling.apply(pixels).reshape(-1, 8, 8, *description[0][2:])
    given = adapter.as_input(original, given.astype(original.inputs[0].dtype))
    keras.tree.map_structure(
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-5),
        drop_in(given),
        original(given),
    )
    assert (drop_in.input_shape, drop_in.output_names) == (original.input_shape, ["scores"])
    assert drop_in.inputs[0].dtype == original.inputs[0].dtype


@slow
def test_a_second_model_with_the_same_weights_does_not_resume_the_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for blue in (1, 0.55):
        inner = Linear.fit(IMAGES, LABELS).as_keras()
        model = keras.Sequential([keras.Input((8, 8, 3)), layers.Rescaling([1, 1, blue]), inner])
        settings = {"preset": "smoke", "strategy": "single", "input_range": "unit"}
        exported = shortcut_tools.fix((IMAGES, LABELS), model, **settings).load_model("baseline")
        np.testing.assert_allclose(exported(IMAGES / 255), model(IMAGES / 255), atol=1e-4)
