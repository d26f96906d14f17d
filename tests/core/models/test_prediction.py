"""`predict` takes a model in any form."""

import csv
import io
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from model_files import Linear, dots
from PIL import Image
from scipy.special import softmax

import shortcut_tools
from helpers import save_image
from shortcut_core import UserError
from shortcut_core.config.settings import Settings
from shortcut_core.runs.export import export_classifier
from shortcut_core.runtime.devices import open_devices
from shortcut_tools.cli import main

pytestmark = pytest.mark.saved_models

IMAGES, LABELS = dots(60, 3, channels=3)
MODEL = Linear.fit(IMAGES, LABELS)
OF_BYTES = Linear(MODEL.shape, MODEL.kernel / 255, MODEL.bias)
EXPECTED = softmax(MODEL(IMAGES[:3]), 1).max(1)


@pytest.fixture
def photos(tmp_path):
    for n in range(3):
        save_image(tmp_path / "photos" / f"{n}.png", IMAGES[n])
    (tmp_path / "photos/notes.csv").write_text("not an image")
    return tmp_path / "photos"


def write(model, path):
    if path.suffix == ".onnx":
        model.save_onnx(path)
    elif path.suffix:
        model.as_keras("softmax").save(path)
    else:
        model.as_keras().export(path, verbose=False)
    return path


@pytest.mark.parametrize(("input_range", "model"), [("unit", MODEL), ("byte", OF_BYTES)])
@pytest.mark.parametrize("name", ["m.keras", "m.h5", "m.onnx", "saved"])
def test_a_file_of_any_form_and_range(tmp_path, photos, capsys, name, input_range, model):
    flags = ["--classes=z,y,x", f"--input_range={input_range}"]
    main(["predict", f"--model={write(model, tmp_path / name)}", *flags, str(photos)])
    printed = capsys.readouterr()
    rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert [row["label"] for row in rows] == ["z", "y", "x"]
    np.testing.assert_allclose([float(row["probability"]) for row in rows], EXPECTED, atol=1e-4)


def test_a_function_without_names_gives_numbers(photos, capsys):
    found = shortcut_tools.predict(MODEL, photos, input_range="byte")
    assert [one.labels for one in found] == [("0",), ("1",), ("2",)]
    np.testing.assert_allclose([one.probabilities[0] for one in found], EXPECTED, atol=1e-4)
    assert "--classes" in capsys.readouterr().err


def test_too_few_names_are_refused(photos):
    with pytest.raises(UserError, match="3 outputs, and --classes names 2"):
        shortcut_tools.predict(MODEL, photos, classes="a,b", input_range="byte")


def scan(path, level):
    Image.fromarray(np.full((8, 8), level, np.uint16)).save(path)
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run folder with a model that tells dark 12-bit images from bright ones."""
    folder = tmp_path_factory.mktemp("run")
    model = Linear((8, 8, 1), np.ones((64, 1)) * [-1, 1], np.array([32.0, -32.0]))
    dataset = SimpleNamespace(classes=["dark", "bright"], grey_ranges={"16-bit": [0, 4095]})
    workspace = SimpleNamespace(folder=folder, devices=open_devices(Settings(strategy="single")))
    export_classifier(workspace, "m", "key", model.as_keras, dataset)
    return folder


@pytest.fixture
def copied(run, tmp_path):
    return shutil.copytree(run / "models/m", tmp_path / "elsewhere")


@pytest.mark.parametrize("part", ["", "saved_model"])
def test_a_copied_model_reads_deep_images_as_in_training(copied, tmp_path, part):
    [found] = shortcut_tools.predict(copied / part, scan(tmp_path / "scan.png", 250))
    assert found.labels == ("dark",)


def test_white_level_overrides_the_range_of_training(copied, tmp_path):
    [found] = shortcut_tools.predict(copied, scan(tmp_path / "scan.png", 250), white_level=255)
    assert found.labels == ("bright",)


def test_a_file_with_more_bits_than_in_training_is_refused(copied, tmp_path):
    [found] = shortcut_tools.predict(copied, scan(tmp_path / "scan.png", 20000))
    assert "outside the model's range of 0 to 4095; give --white_level" in found.problem


def test_a_model_with_no_record_has_the_range_of_its_run(run, tmp_path):
    model = shutil.copytree(run, tmp_path / "run") / "models/m"
    (model / "grey_ranges.json").unlink()
    results = {"format_version": 1, "data": {"grey_ranges": {"16-bit": [0, 4095]}}}
    (tmp_path / "run/results.json").write_text(json.dumps(results))
    [found] = shortcut_tools.predict(model, scan(tmp_path / "scan.png", 250))
    assert found.labels == ("dark",)


@pytest.mark.parametrize("content", ["", "[1]", '{"16-bit": [5, 5]}', '{"16-bit": "ab"}'])
def test_a_damaged_record_is_refused(copied, tmp_path, content):
    (copied / "grey_ranges.json").write_text(content)
    with pytest.raises(UserError, match=r"grey_ranges\.json is damaged"):
        shortcut_tools.predict(copied, scan(tmp_path / "scan.png", 250))


def alone_and_together(model, paths):
    """The model's predictions, which must be the same either way."""
    settings = {"classes": "a,b", "input_range": "byte"}
    together = shortcut_tools.predict(model, paths, **settings)
    assert together == [shortcut_tools.predict(model, path, **settings)[0] for path in paths]
    return together


def test_a_model_that_saw_no_deep_image_gets_each_by_its_own_values(tmp_path):
    def brightness(images):
        bright = images.mean((1, 2, 3)) / 255
        return np.stack([1 - bright, bright], 1)

    paths = [scan(tmp_path / f"{level}.png", level) for level in (250, 3276, 49151, 257 * 51)]
    doubtful, *clear = alone_and_together(brightness, paths)
    assert "--white_level" in doubtful.problem
    assert [found.labels[0] for found in clear] == ["b", "b", "a"]
    np.testing.assert_allclose([f.probabilities[0] for f in clear], [0.8, 0.75, 0.8], atol=0.005)


@pytest.fixture
def mixed(tmp_path):
    shapes = [(10, 12), (20, 20, 3), (10, 12), (300, 200, 3)]
    return [save_image(tmp_path / f"{n}.png", np.full(shape, 99)) for n, shape in enumerate(shapes)]


def test_open_axes_take_each_file_s_own_shape(mixed):
    def size(images):
        return np.tile([images[0].size, 1e3], (len(images), 1)) / (images[0].size + 1e3)

    found = alone_and_together(size, mixed)
    sizes = np.array([10 * 12, 20 * 20 * 3, 10 * 12, 224 * 224 * 3])
    expected = np.maximum(sizes, 1e3) / (sizes + 1e3)
    np.testing.assert_allclose([one.probabilities[0] for one in found], expected, atol=1e-4)


def test_a_function_that_needs_color_photographs_gets_them(mixed):
    def of_photographs(images):
        return images.reshape(len(images), 224 * 224 * 3)[:, :2] * [0.0, 1.0]

    assert [found.labels for found in alone_and_together(of_photographs, mixed)] == [("b",)] * 4
