"""A model's input range, size and classes come from what it states, or from its audit."""

import json

import keras
import numpy as np
import pytest
from keras import layers
from model_files import Linear, dots
from scipy.special import softmax

import shortcut_tools
from helpers import save_image
from shortcut_core import UserError, from_arrays
from shortcut_core.config.settings import Settings
from shortcut_core.models.loaders.loading import open_model

onnx = pytest.importorskip("onnx", reason="needs the onnx extra")

IMAGES, LABELS = dots(90, 3, channels=3)
NAMES = np.array(["owl", "cat", "dog"])
MODEL = Linear.fit(IMAGES, LABELS)
MIXED = np.uint8(IMAGES[:4] / 2 + IMAGES[1:5] / 2)  # The model is unsure of these.
EXPECTED = softmax(MODEL(MIXED), 1)
CLIP = {"mean": [0.481, 0.458, 0.408], "deviation": [0.269, 0.261, 0.276]}
ID2LABEL = {"id2label": {str(output): name for output, name in enumerate(NAMES)}}


@pytest.fixture(autouse=True)
def no_records(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def assert_right(tmp_path):
    for n, image in enumerate(MIXED):
        save_image(tmp_path / f"new/{n}.png", image)

    def check(model, names="012", **settings):
        found = shortcut_tools.predict(model, tmp_path / "new", **settings)
        assert [one.labels[0] for one in found] == [names[output] for output in EXPECTED.argmax(1)]
        np.testing.assert_allclose([one.probabilities[0] for one in found], EXPECTED.max(1), 2e-3)

    return check


@pytest.fixture
def opened(one_cpu):
    def open_it(model, data=(IMAGES, LABELS), **settings):
        return open_model(model, Settings(**settings), one_cpu, from_arrays(*data))

    return open_it


def beside(model, name, content):
    model.with_name(name).write_text(json.dumps(content))


def edited(path, edit, **options):
    model = onnx.load(path)
    edit(model)
    onnx.save(model, path, **options)
    return path


def with_metadata(path, **metadata):
    return edited(path, lambda model: onnx.helper.set_model_props(model, metadata))


def open_axes(model, names=("batch_size", "num_channels", "height", "width")):
    for axis, name in zip(model.graph.input[0].type.tensor_type.shape.dim, names, strict=True):
        axis.dim_param = name


def with_bright_background():
    """Data, and a model of [-1, 1] that calls everything bright when it is given [0, 1]."""
    labels = np.arange(60) % 2
    images = np.uint8(dots(60, 1, channels=3)[0] // 4 + 60 + 100 * labels[:, None, None, None])
    kernel = np.ones((192, 1)) * [-1, 1] / 16
    return (images, labels), Linear((8, 8, 3), kernel, np.zeros(2))


def test_a_model_that_states_no_range_is_refused_until_it_is_given(tmp_path, assert_right):
    path = MODEL.save_onnx(tmp_path / "m.onnx", mean=0.5, deviation=0.5)
    for model in (path, MODEL.as_keras(), MODEL):
        with pytest.raises(UserError, match="Give --input_range"):
            assert_right(model)
    assert_right(path, input_range="signed")


@pytest.mark.parametrize(
    ("name", "config", "takes"),
    [
        ("preprocessor_config.json", {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}, (0.5, 0.5)),
        (
            "preprocessor_config.json",
            {"image_mean": CLIP["mean"], "image_std": CLIP["deviation"], "do_normalize": True},
            CLIP.values(),
        ),
        ("preprocessor_config.json", {"do_normalize": False, "do_rescale": False}, (0, 1 / 255)),
        (
            "preprocessor_config.json",
            {"do_normalize": False, "rescale_factor": 1 / 127.5, "rescale_offset": True},
            (0.5, 0.5),
        ),
        (
            "config.json",
            {"pretrained_cfg": {"mean": CLIP["mean"], "std": CLIP["deviation"]}},
            CLIP.values(),
        ),
    ],
)
def test_the_range_comes_from_a_configuration(tmp_path, assert_right, opened, name, config, takes):
    path = MODEL.save_onnx(tmp_path / "m.onnx", True, "N", *takes)
    beside(path, name, config)
    assert_right(path)
    model = opened(path)
    assert model.dataset.notes == ()
    np.testing.assert_allclose(model.predictor.probabilities(MIXED), EXPECTED, atol=1e-3)


@pytest.mark.parametrize(
    ("form", "scale", "offset"),
    [("m.keras", 1 / 127.5, -1), ("saved", 1 / 255, 0), ("m.h5", 2, -1)],
)
def test_the_range_comes_from_the_model_s_first_steps(tmp_path, assert_right, form, scale, offset):
    width = 2 if offset else 1
    inner = Linear(MODEL.shape, MODEL.kernel / width, MODEL.bias - offset * MODEL.kernel.sum(0) / 2)
    model = keras.Sequential(
        [keras.Input(MODEL.shape), layers.Rescaling(scale, offset), inner.as_keras("softmax")]
    )
    if form == "saved":
        model.export(tmp_path / form, verbose=False)
    else:
        model.save(tmp_path / form)
    assert_right(tmp_path / form)


def test_the_range_comes_from_an_onnx_graph_s_first_steps(tmp_path, assert_right):
    def divide_first(model):
        model.graph.node[0].input[0] = "scaled"
        model.graph.node.insert(0, onnx.helper.make_node("Div", ["images", "top"], ["scaled"]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(255), "top"))

    assert_right(edited(MODEL.save_onnx(tmp_path / "m.onnx", True, 1), divide_first))


def test_an_audit_s_record_gives_the_range_and_the_names(tmp_path, opened):
    (images, labels), signed = with_bright_background()
    signed.as_keras().save(path := tmp_path / "m.keras")
    data = (images, np.array(["dark", "light"])[labels])
    assert opened(path, data).predictor.accuracy(images, labels) == 1
    opened(path, data, input_range="unit", classes="dark,light")  # A trial that fits worse.
    save_image(tmp_path / "dark.png", images[0])
    moved = path.rename(tmp_path / "moved.keras")
    assert shortcut_tools.predict(moved, tmp_path / "dark.png")[0].labels == ("dark",)
    Linear(signed.shape, 2 * signed.kernel, signed.bias).as_keras().save(moved)
    with pytest.raises(UserError, match="Give --input_range"):
        shortcut_tools.predict(moved, tmp_path / "dark.png")


def test_a_model_in_memory_has_a_record_too(opened, assert_right):
    opened(model := MODEL.as_keras("softmax"))
    assert_right(model)


def test_labelled_images_overrule_a_configuration_that_is_plainly_wrong(tmp_path, opened):
    data, signed = with_bright_background()
    path = signed.save_onnx(tmp_path / "m.onnx")
    beside(path, "preprocessor_config.json", {"do_rescale": True, "do_normalize": False})
    model = opened(path, data)
    assert model.input_range != "unit" and model.predictor.accuracy(*data) == 1
    assert any("its configuration states" in note for note in model.dataset.notes)


def test_a_flag_in_an_audit_that_contradicts_the_model_is_asked_about(
    tmp_path, opened, assert_right
):
    path = MODEL.save_onnx(tmp_path / "m.onnx")
    beside(path, "preprocessor_config.json", {"do_rescale": True, "do_normalize": False})
    opened(path, input_range="signed")
    with pytest.raises(UserError, match="states --input_range=unit, but was audited"):
        assert_right(path)


def test_a_folder_as_optimum_writes_it(tmp_path, assert_right, opened):
    path = edited(MODEL.save_onnx(tmp_path / "model.onnx", True, "N", 0.5, 0.5), open_axes)
    scaling = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    beside(path, "preprocessor_config.json", scaling | {"size": {"height": 8, "width": 8}})
    beside(path, "config.json", {"model_type": "vit", "num_channels": 3} | ID2LABEL)
    assert_right(tmp_path, NAMES)
    larger = IMAGES.repeat(2, 1).repeat(2, 2)
    model = opened(path, (larger, NAMES[LABELS]))
    assert model.dataset.image_shape == (8, 8, 3) and model.predictor.classes == tuple(NAMES)
    assert model.doubt is None and opened(path).doubt is None  # Numbered classes work too.


def test_open_axes_without_telling_names_are_read_from_the_convolution(tmp_path, opened):
    def as_convolution(model):
        open_axes(model, "nabc")
        kernel = onnx.numpy_helper.to_array(model.graph.initializer[0]).T.reshape(3, 3, 8, 8)
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(kernel, "kernel"))
        convolution = onnx.helper.make_node("Conv", ["images", "kernel", "bias"], ["map"])
        model.graph.node[0].CopyFrom(convolution)
        model.graph.node[1].CopyFrom(onnx.helper.make_node("Flatten", ["map"], ["logits"]))

    path = edited(MODEL.save_onnx(tmp_path / "m.onnx", True), as_convolution)
    model = opened(path, (IMAGES[..., :1], LABELS), input_range="unit")
    assert model.dataset.image_shape == (8, 8, 3)
    np.testing.assert_allclose(model.predictor.probabilities(MIXED), EXPECTED, atol=1e-3)


def test_a_file_as_ultralytics_writes_it(tmp_path, assert_right):
    path = edited(MODEL.save_onnx(tmp_path / "best.onnx", True), open_axes)
    metadata = {"author": "Ultralytics", "imgsz": "[8, 8]", "names": "{0: 'a', 1: 'b', 2: 'a'}"}
    assert_right(with_metadata(path, task="classify", **metadata), ["a", "b", "a (2)"])
    with pytest.raises(UserError, match="'detect'"):
        assert_right(with_metadata(path, task="detect", **metadata))


def test_names_in_metadata_are_never_run(tmp_path, assert_right):
    code = f"[open({str(tmp_path / 'ran')!r}, 'w')]"
    with pytest.raises(UserError, match="`names`"):
        assert_right(with_metadata(MODEL.save_onnx(tmp_path / "m.onnx"), names=code))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "config", [{"image_mean": [0, 0], "image_std": [1, 0]}, {"id2label": "ab"}]
)
def test_a_damaged_configuration_is_named(tmp_path, assert_right, config):
    beside(path := MODEL.save_onnx(tmp_path / "m.onnx"), "config.json", config)
    with pytest.raises(UserError, match=r"config\.json cannot be read"):
        assert_right(path)


@pytest.mark.parametrize("text", ["// notes", "[1, 2]", '{"size": "large", "crop_size": 3}'])
def test_another_program_s_configuration_says_nothing(tmp_path, assert_right, text):
    path = edited(MODEL.save_onnx(tmp_path / "m.onnx", True), open_axes)
    (tmp_path / "config.json").write_text(text)
    assert_right(path, input_range="unit")


def test_the_fingerprint_covers_external_weights_and_the_stated_scaling(tmp_path, opened):
    external = {"save_as_external_data": True, "location": "m.onnx.data", "size_threshold": 0}
    path = edited(MODEL.save_onnx(tmp_path / "m.onnx"), lambda model: None, **external)
    found = [opened(path, input_range="unit").fingerprint]
    weights = tmp_path / "m.onnx.data"
    (2 * np.fromfile(weights, np.float32)).tofile(weights)
    found.append(opened(path, input_range="unit").fingerprint)
    for deviation in (0.9, 0.8):
        beside(path, "preprocessor_config.json", {"image_mean": 0, "image_std": deviation})
        found.append(opened(path, input_range="config").fingerprint)
    assert len(set(found)) == 4


def test_tokens_are_not_taken_for_an_ensemble_s_scores(assert_right):
    tokens = keras.Sequential([keras.Input((8, 8, 3)), layers.Reshape((64, 3))])
    for model in (tokens, lambda images: images.reshape(-1, 64, 3)):
        with pytest.raises(UserError, match=r"\[batch, classes\]"):
            assert_right(model, input_range="unit")
