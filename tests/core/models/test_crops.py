"""A model is shown the centre crop that its configuration states."""

import json

import numpy as np
import pytest
import tensorflow as tf
from model_files import Linear
from PIL import Image
from scipy.special import softmax

import shortcut_tools
from helpers import save_image, slow
from shortcut_core import UserError, from_arrays
from shortcut_core.config.settings import Settings
from shortcut_core.models.loaders.loading import open_model

pytestmark = pytest.mark.saved_models

onnx = pytest.importorskip("onnx", reason="needs the onnx extra")

RNG = np.random.default_rng(0)
MODEL = Linear((8, 8, 3), np.float32(RNG.normal(0, 0.3, (192, 2))), np.zeros(2, np.float32))
PHOTOS = RNG.integers(256, size=(40, 20, 35, 3), dtype=np.uint8)
TIMM = {"input_size": [3, 8, 8], "mean": [0] * 3, "std": [1] * 3, "interpolation": "bicubic"}
PROCESSOR = {"do_normalize": False, "resample": 3}
SQUARE = {"height": 8, "width": 8}

# What each library makes of an image of 20x35: its size (width first), and the crop's corner.
STATED = {
    "timm": ({"pretrained_cfg": TIMM | {"crop_pct": 0.7}}, (19, 11), (6, 2)),
    "timm, whole height": ({"pretrained_cfg": TIMM | {"crop_pct": 1.0}}, (14, 8), (3, 0)),
    "timm, squash": (TIMM | {"crop_pct": 0.8, "crop_mode": "squash"}, (10, 10), (1, 1)),
    "timm, border": (TIMM | {"crop_pct": 0.8, "crop_mode": "border"}, (10, 5), (1, -1)),
    "CLIP": (
        PROCESSOR | {"do_center_crop": True, "size": {"shortest_edge": 11}, "crop_size": SQUARE},
        (19, 11),
        (5, 1),
    ),
    "DeiT": (
        PROCESSOR | {"feature_extractor_type": "DeiTFeatureExtractor", "size": 10, "crop_size": 8},
        (10, 10),
        (1, 1),
    ),
    "ConvNeXt": (PROCESSOR | {"crop_pct": 0.8, "size": {"shortest_edge": 8}}, (17, 10), (4, 1)),
    "no crop": (
        {"do_normalize": False, "do_center_crop": False, "size": SQUARE, "crop_size": 6},
        (8, 8),
        (0, 0),
    ),
    "Ultralytics": (None, (14, 8), (3, 0)),
}


def deployed(name, photos=PHOTOS):
    _, size, (left, top) = STATED[name]
    resample = Image.BILINEAR if name in ("no crop", "Ultralytics") else Image.BICUBIC
    box = (left, top, left + 8, top + 8)
    return np.stack([Image.fromarray(photo).resize(size, resample).crop(box) for photo in photos])


def saved(name, folder):
    path = MODEL.save_onnx(folder / "model.onnx", channels_first=True)
    if config := STATED[name][0]:
        (folder / "config.json").write_text(json.dumps(config))
    else:
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {"author": "Ultralytics", "imgsz": "[8, 8]"})
        onnx.save(model, path)
    return path


def class_folders(folder, name):
    logits = MODEL(deployed(name))
    labels = np.array(["a", "b"])[np.int32(np.diff(logits)[:, 0] > np.median(np.diff(logits)))]
    return [save_image(folder / labels[n] / f"{n}.png", photo) for n, photo in enumerate(PHOTOS)]


@pytest.mark.parametrize("name", STATED)
def test_predict_gives_the_answers_of_the_deployed_model(name, tmp_path):
    paths = class_folders(tmp_path / "photos", name)[:6]
    found = shortcut_tools.predict(saved(name, tmp_path), paths, classes="a,b", top=2)
    chances = [one.probabilities[one.labels.index("a")] for one in found]
    np.testing.assert_allclose(chances, softmax(MODEL(deployed(name)), 1)[:6, 0], atol=1e-4)


@pytest.mark.parametrize("from_files", [True, False])
def test_an_audit_sees_the_crops(from_files, tmp_path, one_cpu):
    class_folders(tmp_path / "photos", "timm")
    given = None if from_files else from_arrays(PHOTOS, np.arange(40) % 2)
    settings = Settings(dataset=str(tmp_path / "photos"))
    opened = open_model(saved("timm", tmp_path), settings, one_cpu, given)
    seen = {
        image.tobytes() for split in opened.dataset.splits.values() for image in split.images[:]
    }
    assert seen == {image.tobytes() for image in deployed("timm")}


@pytest.mark.parametrize("name", [name for name in STATED if name.startswith(("timm", "CLIP"))])
def test_a_saved_model_crops_as_predict_does(name, tmp_path):
    from shortcut_core.models.loaders.descriptions import describe
    from shortcut_core.runs.serving import fit_images

    served = fit_images(tf.constant(PHOTOS), (8, 8, 3), describe(saved(name, tmp_path)).crop)
    assert np.abs(served.numpy() - np.int32(deployed(name))).mean() < 0.5


@slow
def test_a_model_that_was_trained_on_the_crops_is_exported_with_them(tmp_path):
    paths = class_folders(tmp_path / "photos", "timm")
    settings = {"preset": "smoke", "strategy": "single", "classes": "a,b", "input_range": "unit"}
    model, out = saved("timm", tmp_path), tmp_path / "run"
    result = shortcut_tools.fix(tmp_path / "photos", model, out=out, **settings)
    expected = softmax(result.load_model("fixed")(deployed("timm") / 255), 1)
    found = shortcut_tools.predict(out / "models/fixed", paths)
    np.testing.assert_allclose([one.probabilities[0] for one in found], expected.max(1), atol=1e-5)
    served = tf.saved_model.load(out / "models/fixed/saved_model")
    contents = tf.constant([path.read_bytes() for path in paths])
    answers = served.signatures["from_bytes"](contents=contents)["probabilities"]
    np.testing.assert_allclose(answers, expected, atol=2e-3)


def test_a_crop_that_makes_no_sense_is_named(tmp_path):
    path = saved("timm", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(TIMM | {"crop_pct": 1e-4}))
    with pytest.raises(UserError, match=r"config\.json cannot be read"):
        shortcut_tools.predict(path, save_image(tmp_path / "one.png", PHOTOS[0]))
