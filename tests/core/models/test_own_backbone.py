"""A user's Keras file as --backbone."""

import keras
import numpy as np
import pytest
from keras import layers
from model_files import Linear

import shortcut_tools
from helpers import bars
from shortcut_core import UserError, from_arrays
from shortcut_core.encoders.backbones import open_backbone

IMAGES, LABELS = bars(90, channels=3)
UNIT = IMAGES[:4] / np.float32(255)


def convolutions(name=None):
    images = keras.Input((None, None, 3))
    return keras.Model(images, layers.Conv2D(5, 3, 2, activation="tanh")(images), name=name)


def classifier(body):
    """Of 0..255, with its backbone frozen inside it and a hidden layer before its head."""
    body.trainable = False
    front = [keras.Input((12, 12, 3)), layers.RandomContrast(0.1), layers.Rescaling(1 / 255)]
    hidden = [layers.Flatten(), layers.Dense(20, "tanh"), layers.Dropout(0.5)]
    return keras.Sequential([*front, keras.Sequential([body]), *hidden, layers.Dense(7, "softmax")])


def encoded(model, path, images=UNIT, **options):
    model.save(path)
    backbone = open_backbone(str(path), images.shape[1:], **options)
    return backbone.build().pooled_and_patches(images, training=False)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_classifier_gives_what_its_head_sees_and_its_last_map(tmp_path, suffix):
    model = classifier(body := convolutions())
    pooled, patches = encoded(model, tmp_path / f"m{suffix}")
    np.testing.assert_allclose(patches, body(UNIT), atol=1e-5)
    np.testing.assert_allclose(pooled, model.layers[-3](np.reshape(patches, (4, -1))), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "input_range", "expected"),
    [
        ("mine", "auto", UNIT),
        ("mobilenetv2_1.00_224", "auto", 2 * UNIT - 1),
        ("mine", "caffe", 255 * UNIT[..., ::-1] - np.float32([103.939, 116.779, 123.68])),
    ],
)
def test_a_bare_backbone_gets_its_input_range(tmp_path, capsys, name, input_range, expected):
    body = convolutions(name)
    pooled, _ = encoded(body, tmp_path / "m.keras", input_range=input_range)
    np.testing.assert_allclose(pooled, np.mean(body(expected), (1, 2)), atol=1e-4)
    assert ("Set --input_range" in capsys.readouterr().err) == (expected is UNIT)


def test_a_configuration_beside_it_gives_its_range(tmp_path):
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.25, "image_std": 0.5}')
    pooled, _ = encoded(body := convolutions(), tmp_path / "m.keras")
    np.testing.assert_allclose(pooled, np.mean(body(2 * UNIT - 0.5), (1, 2)), atol=1e-4)


def test_grey_images_of_another_size_are_fitted_to_it(tmp_path):
    model, path = classifier(convolutions()), tmp_path / "m.keras"
    grey = UNIT[..., :1]
    found, _ = encoded(model, path, grey.repeat(2, 1).repeat(2, 2))
    np.testing.assert_allclose(found, encoded(model, path, grey.repeat(3, 3))[0], atol=1e-5)


def test_a_classifier_of_the_data_shows_its_range_by_its_answers(tmp_path):
    brightness = np.arange(90) % 3
    images = np.uint8(IMAGES // 8 + 90 * brightness[:, None, None, None])
    kernel = np.ones((432, 1)) * [-1, 0, 1] / (432 * 10)
    model = Linear((12, 12, 3), kernel, np.array([5.0, 0, -14])).as_keras()
    pooled, patches = encoded(model, tmp_path / "m.keras", dataset=from_arrays(images, brightness))
    np.testing.assert_allclose(pooled, IMAGES[:4].reshape(4, -1), atol=1e-3)
    assert patches.shape == (4, 1, 1, 432)


def test_it_is_fine_tuned_at_its_own_size_though_it_was_saved_frozen(tmp_path):
    classifier(body := convolutions()).save(tmp_path / "m.keras")
    settings = {"backbone": tmp_path / "m.keras", "finetune": True, "preset": "smoke"}
    larger = IMAGES.repeat(2, 1).repeat(2, 2)
    result = shortcut_tools.train((larger, LABELS), epochs=20, out=tmp_path / "run", **settings)
    trained = result.load_model("baseline")
    assert result.models["baseline"]["accuracy"] == 1 and trained.input_shape[1:] == (12, 12, 3)
    [kernel] = (weight for weight in trained.weights if weight.shape == (3, 3, 3, 5))
    assert not np.array_equal(kernel, body.weights[0])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"gone\.keras"):
        open_backbone(str(tmp_path / "gone.keras"), (12, 12, 3))
