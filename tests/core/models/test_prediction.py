"""`predict` takes a model in any form."""

import csv
import io
import json

import numpy as np
import pytest
from model_files import Linear, dots
from PIL import Image
from scipy.special import softmax

import shortcut_tools
from helpers import save_image
from shortcut_core import UserError
from shortcut_core.runs.export import write_classifier
from shortcut_tools.cli import main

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
    main(["predict", f"--model={write(model, tmp_path / name)}", "--classes=z,y,x", str(photos)])
    printed = capsys.readouterr()
    rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert [row["label"] for row in rows] == ["z", "y", "x"]
    np.testing.assert_allclose([float(row["probability"]) for row in rows], EXPECTED, atol=1e-4)
    assert f"Guessed --input_range={input_range}" in printed.err


def test_a_function_without_names_gives_numbers(photos, capsys):
    found = shortcut_tools.predict(MODEL, photos, input_range="byte")
    assert [one.labels for one in found] == [("0",), ("1",), ("2",)]
    np.testing.assert_allclose([one.probabilities[0] for one in found], EXPECTED, atol=1e-4)
    assert "--classes" in capsys.readouterr().err


def test_too_few_names_are_refused(photos):
    with pytest.raises(UserError, match="3 outputs, and --classes names 2"):
        shortcut_tools.predict(MODEL, photos, classes="a,b")


def test_a_dark_deep_image_is_read_as_in_training(tmp_path):
    dark_or_bright = Linear((8, 8, 1), np.ones((64, 1)) * [-1, 1], np.array([32.0, -32.0]))
    (tmp_path / "models").mkdir()
    write_classifier(tmp_path / "models/m", dark_or_bright.as_keras(), ["dark", "bright"])
    results = {"data": {"grey_ranges": {"16-bit": [0, 4095]}}}
    (tmp_path / "results.json").write_text(json.dumps(results))
    Image.fromarray(np.full((8, 8), 250, np.uint16)).save(tmp_path / "scan.png")
    for model in ("models/m", "models/m/saved_model"):
        [found] = shortcut_tools.predict(tmp_path / model, tmp_path / "scan.png")
        assert found.labels == ("dark",)
    [found] = shortcut_tools.predict(tmp_path / "models/m", tmp_path / "scan.png", white_level=255)
    assert found.labels == ("bright",)
