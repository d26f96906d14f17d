"""Conversion to TFLite and ONNX, and the rounding of weights to int8."""

import itertools

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers
from scipy.signal import correlate
from scipy.special import softmax

from shortcut_core.base.errors import UserError
from shortcut_core.models.crops import Crop
from shortcut_core.models.portable import rounding
from shortcut_core.models.portable.conversion import convert
from shortcut_core.models.portable.metadata import Metadata
from shortcut_core.models.portable.predictor import PortablePredictor
from shortcut_core.models.threshold import Threshold, decide

pytest.importorskip("tf2onnx")
pytest.importorskip("ai_edge_litert")

CLASSES = ("cat", 'd"og\n', "søl")
FORMATS = ("tflite", "onnx")
IMAGES = np.random.default_rng(0).integers(256, size=(40, 6, 8, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def ensemble():
    """Two members, on a body with MobileNet's kinds of layer."""
    keras.utils.set_random_seed(0)
    images = keras.Input(IMAGES.shape[1:])
    scaled = layers.Rescaling([8.0, 6.0, 9.0], [-4.0, -3.0, -5.0])(images)
    maps = layers.Conv2D(24, 3, padding="same", activation="hard_swish")(scaled)
    pooled = layers.GlobalAveragePooling2D(keepdims=True)(maps)
    maps *= layers.Conv2D(24, 1, activation="hard_sigmoid")(layers.Conv2D(8, 1)(pooled))
    maps = layers.BatchNormalization()(layers.Conv2D(24, 3, groups=24, padding="same")(maps))
    maps = layers.Conv2D(32, 3, activation="relu")(maps)
    hidden = layers.Dense(32, activation="gelu")(layers.Flatten()(maps))
    logits = layers.Reshape((2, 3))(layers.Rescaling(10)(layers.Dense(6)(hidden)))
    return keras.Model(images, logits)


@pytest.mark.parametrize("format", FORMATS)
def test_files_give_the_models_answers_and_int8_is_smaller(ensemble, format):
    expected = softmax(ensemble(IMAGES / np.float32(255)), 2).mean(1)
    threshold = Threshold(CLASSES[1], float(np.median(expected[:, 1])))
    exact = convert(ensemble, CLASSES, threshold, format=format)
    predictor = PortablePredictor(exact)
    probabilities, decided = predictor.answers(IMAGES)
    assert (predictor.classes, predictor.threshold) == (CLASSES, threshold)
    assert predictor.image_shape == IMAGES.shape[1:]
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)
    assert decided.tolist() == decide(expected, CLASSES, threshold).tolist()
    assert decided.tolist() != expected.argmax(1).tolist()

    small = convert(ensemble, CLASSES, format=format, int8=True, calibration=IMAGES[:20])
    probabilities, decided = PortablePredictor(small).answers(IMAGES)
    assert len(small) < 0.4 * len(exact)
    assert 1e-5 < np.abs(probabilities - expected).max() < 0.02
    assert decided.tolist() == probabilities.argmax(1).tolist()
    if format == "onnx":
        onnx.checker.check_model(graph := onnx.load_from_string(small), full_check=True)
        [first] = (node for node in graph.graph.node if "images" in node.input)
        assert first.op_type == "Transpose"
        assert [node.op_type for node in graph.graph.node].count("HardSigmoid") == 2


@pytest.mark.parametrize("format", FORMATS)
def test_an_operation_that_the_format_lacks_is_named(format, capfd):
    images = keras.Input((2, 2, 1))
    odd = layers.Lambda(tf.math.digamma, output_shape=(4,))(layers.Flatten()(images))
    with pytest.raises(UserError, match=r"cannot be converted.*Digamma"):
        convert(keras.Model(images, odd), "abcd", format=format)
    assert not capfd.readouterr().err


def test_metadata_is_read_back_whole_and_damage_is_noticed():
    ranges = {"16-bit": [0.0, 4095.0], "bands": [4, 3, 2]}
    text = Metadata(CLASSES, Threshold("cat", 0.3), Crop((1.1, 1.2), "border"), ranges).to_json()
    assert Metadata.from_json(text).to_json() == text
    for whole, damaged in (("4095", "-1"), ('"label": "cat"', '"label": "x"'), ("crop", "corp")):
        with pytest.raises(ValueError, match="its "):
            Metadata.from_json(text.replace(whole, damaged))


def test_rounding_is_near_the_best_of_all_and_beats_rounding_to_nearest():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 1)) + 0.3 * rng.normal(size=(200, 4))
    steps = rng.uniform(-100, 100, (50, 4))

    def errors(values):
        return (((steps - values) @ rows.T) ** 2).sum(1)

    shifts = itertools.product((-1, 0, 1), repeat=4)
    best = np.min([errors(np.rint(steps) + shift) for shift in shifts], 0).sum()
    ours = errors(rounding.round_steps(steps, rows.T @ rows)).sum()
    assert ours < 1.15 * best < 0.6 * errors(np.rint(steps)).sum()


def test_rounding_a_convolution_cuts_the_error_of_its_output_on_new_images():
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(4, 3, 2, 5)).astype(np.float32)
    kernel[0] = 0
    smooth = rng.normal(size=(9, 1, 10, 10, 5)).cumsum(2) + 3 * rng.normal(size=(9, 1, 1, 1, 5))
    [rounded] = rounding.round_layers([kernel], ([image] for image in smooth[1:]))
    scales = rounded.scales[:, None, None, None]

    def error(values):
        outputs = [correlate(smooth[0, 0], own, "valid") for own in values * scales - kernel]
        return np.square(outputs).sum()

    assert not rounded.values[0].any()
    assert error(rounded.values) < 0.5 * error(np.rint(kernel / scales))
