"""A model gives the same answers in every form, and a misread one is doubted."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from model_files import Linear, dots
from scipy.special import softmax

from helpers import save_image
from shortcut_core import UserError, from_arrays
from shortcut_core.config.settings import Settings
from shortcut_core.models.loaders.loading import open_model

IMAGES, LABELS = dots(150, 3, channels=3)
MODEL = Linear.fit(IMAGES, LABELS)
MIXED = np.uint8(IMAGES[:21] / 2 + IMAGES[1:22] / 2)  # The model is unsure of these.
IMAGENET = {"mean": [0.485, 0.456, 0.406], "deviation": [0.229, 0.224, 0.225]}


@pytest.fixture
def opened(one_cpu):
    def open_it(source, data=(IMAGES, LABELS), **settings):
        given = None if "dataset" in settings else from_arrays(*data)
        return open_model(source, Settings(**settings), one_cpu, given)

    return open_it


def saved(model, path):
    model.save(path)
    return path


def exported(model, path):
    model.export(path, verbose=False)
    return path


def served(path, function, spec):
    module = tf.Module()
    tf.saved_model.save(module, path, tf.function(function).get_concrete_function(spec))
    return path


def tf_scores(images):
    return (
        tf.reshape(tf.cast(images, tf.float32), (len(images), -1)) / 255 @ MODEL.kernel + MODEL.bias
    )


def with_outputs(make):
    images, scores = MODEL.graph()
    return keras.Model(images, make(images, scores))


class Subclassed(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = lambda images: inner(images)

    def call(self, images):
        return ops.softmax(self.inner(images))


def scaled_in_place(images):
    images /= 255
    return MODEL(255 * images)


FORMS = {
    "keras": lambda path: saved(MODEL.as_keras("softmax"), path / "m.keras"),
    "h5": lambda path: saved(MODEL.as_keras("softmax"), path / "m.h5"),
    "saved_model": lambda path: exported(MODEL.as_keras("softmax"), path / "m"),
    "saved_model_of_uint8_batches_of_4": lambda path: served(
        path, tf_scores, tf.TensorSpec((4, 8, 8, 3), tf.uint8)
    ),
    "onnx": lambda path: MODEL.save_onnx(path / "m.onnx"),
    "onnx_as_pytorch_writes_it": lambda path: MODEL.save_onnx(path / "m.onnx", True, 1, **IMAGENET),
    "onnx_of_batches_of_8": lambda path: MODEL.save_onnx(
        path / "m.onnx", True, 8, deviation=1 / 255
    ),
    "function": lambda _: MODEL,
    "function_of_unit_floats": lambda _: lambda images: softmax(MODEL(255.0 * images), 1).tolist(),
    "function_that_scales_in_place": lambda _: scaled_in_place,
    "list_of_one_output": lambda _: with_outputs(lambda images, scores: [scores]),
    "dict_of_one_output": lambda _: with_outputs(lambda images, scores: {"scores": scores}),
    "embedding_and_scores": lambda _: with_outputs(lambda i, s: [layers.Flatten()(i), s]),
    "logits_and_probabilities": lambda _: with_outputs(lambda i, s: [ops.softmax(s), s]),
    "scores_as_a_map": lambda _: with_outputs(lambda i, s: layers.Reshape((1, 1, 3))(s)),
    "ops_sigmoid": lambda _: with_outputs(lambda images, scores: ops.sigmoid(scores)),
    "subclassed": lambda _: Subclassed(MODEL.as_keras()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_probabilities(tmp_path, opened, form):
    model = opened(FORMS[form](tmp_path))
    assert model.doubt is None and model.predictor.classes == ("0", "1", "2")
    probabilities = model.predictor.probabilities(MIXED)
    np.testing.assert_allclose(probabilities, softmax(MODEL(MIXED), 1), atol=2e-3)


@pytest.mark.parametrize("ending", ["logit", "activation", "ops.sigmoid", "function", "answers"])
def test_a_binary_model_is_read_rightly(opened, ending):
    data = dots(100, 2)
    both = Linear.fit(*data)
    one = Linear(both.shape, np.diff(both.kernel), np.diff(both.bias))
    images, scores = one.graph()
    model = {
        "logit": one.as_keras(),
        "activation": one.as_keras("sigmoid"),
        "ops.sigmoid": keras.Model(images, ops.sigmoid(scores)),
        "function": lambda images: softmax(both(images), 1)[:, 1],
        "answers": lambda images: both(images).argmax(1),
    }[ending]
    assert opened(model, data).predictor.accuracy(*data) == 1


def test_two_heads_that_disagree_are_named(opened):
    def heads(images, scores):
        return {"age": scores, "mood": layers.Dense(3)(scores)}

    with pytest.raises(UserError, match=r"which output holds the classes: age \[3\], mood \[3\]"):
        opened(with_outputs(heads))


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Folders 0 to 11, and a model with Keras's order of them: 0, 1, 10, 11, 2 and so on."""
    folder, (images, labels) = tmp_path_factory.mktemp("numbered"), dots(120, 12)
    names = sorted(map(str, range(12)))
    for n, (image, label) in enumerate(zip(images, labels, strict=True)):
        save_image(folder / names[label] / f"{n}.png", image)
    return str(folder), tuple(names), Linear.fit(images, labels)


def test_the_usual_orders_are_tried(opened, numbered):
    folder, names, model = numbered
    found = opened(model.as_keras(), dataset=folder)
    test = found.dataset.splits["test"]
    assert found.dataset.classes == names and found.doubt is None
    assert found.predictor.accuracy(test.images, test.labels) == 1


@pytest.mark.parametrize("swapped", [[3, 4], list(range(12))])
def test_an_unusual_order_is_doubted_and_the_advice_cures_it(opened, numbered, swapped):
    folder, names, model = numbered
    order = np.arange(12)
    order[swapped] = np.roll(swapped, 1)
    flag = ",".join(names[position] for position in order)

    def shuffled(images):
        return model(255.0 * images)[:, order]

    assert f"--classes={flag}." in opened(shuffled, dataset=folder).doubt
    assert "another order" in opened(shuffled, dataset=folder, classes=names).doubt
    assert opened(shuffled, dataset=folder, classes=flag).doubt is None
    assert opened(shuffled, dataset=folder, classes=names, input_range="unit").doubt is None


def test_a_guessing_model_is_doubted_and_a_weak_or_unbalanced_one_is_not(opened):
    assert "no better than guessing" in opened(lambda images: np.ones((len(images), 3)) * 2).doubt
    images, labels = dots(900, 3, channels=3)
    noisy = np.where(np.arange(900) % 5 < 2, np.random.default_rng(0).integers(3, size=900), labels)
    assert opened(MODEL, (images, noisy)).doubt is None
    rare = (labels == 0) | (np.arange(900) < 20)
    assert opened(MODEL, (images[rare], labels[rare])).doubt is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.json", '\ufeff["c", "a", "b"]'),
        ("labels.json", '{"a": 1, "b": 2, "c": 0}'),
        ("labels.json", '{"1": "A", "0": "C", "2": "B"}'),
        ("labels.txt", "0 c\r\n1 a\r\n2 b b\r\n\r\n"),
    ],
)
def test_a_labels_file_gives_the_order_and_may_hold_more_classes(tmp_path, opened, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    kept = LABELS < 2
    model = opened(
        MODEL.save_onnx(tmp_path / "m.onnx"), (IMAGES[kept], np.array([*"ca"])[LABELS[kept]])
    )
    assert model.dataset.classes[:2] == ("c", "a") and model.doubt is None


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (MODEL, {"classes": "0,1,2,3"}, "3 outputs, and --classes names 4"),
        (MODEL, {"classes": "0,1,x"}, "no class '2'"),
        (lambda images: MODEL(images)[:, :2], {}, "2 outputs and the data 3"),
        (lambda images: images.permute(), {}, "fails on a NumPy array.*permute"),
        (lambda images: MODEL(images) * np.nan, {}, "NaN"),
        (lambda images: None, {}, "must give scores"),
        ("missing.onnx", {}, "does not exist"),
        (3, {}, "cannot be a int"),
    ],
)
def test_what_cannot_be_read_is_refused(opened, source, settings, message):
    with pytest.raises(UserError, match=message):
        opened(source, **settings)


def test_the_fingerprint_follows_the_weights(tmp_path, opened):
    other = Linear(MODEL.shape, MODEL.kernel * 2, MODEL.bias * 2)
    for make in (lambda model: model, lambda model: model.save_onnx(tmp_path / "m.onnx")):
        first, again, changed = (opened(make(m)).fingerprint for m in (MODEL, MODEL, other))
        assert first == again != changed


def test_a_model_of_any_size_gets_its_own_channels(opened):
    model = keras.Sequential(
        [keras.Input((None, None, 3)), layers.Resizing(8, 8), MODEL.as_keras()]
    )
    found = opened(model, (IMAGES[..., :1].repeat(2, 1).repeat(2, 2), LABELS))
    assert found.dataset.image_shape == (16, 16, 3) and found.doubt is None


def test_opening_does_not_train_the_layers_behind_a_resizing(opened):
    front = [keras.Input((8, 8, 3)), layers.Resizing(8, 8), layers.BatchNormalization(epsilon=1e-9)]
    found = opened(keras.Sequential([*front, MODEL.as_keras()]))
    np.testing.assert_allclose(found.predictor.logits(MIXED), MODEL(MIXED), atol=1e-3)


def test_ranges_that_fit_equally_well_are_named(opened):
    [note] = opened(MODEL.as_keras()).dataset.notes
    assert "read with --input_range=unit, but fits about as well with" in note
    assert opened(MODEL.as_keras(), input_range="unit").dataset.notes == ()
