"""`shortcut export`, from a run folder to a file that runs without TensorFlow or this project."""

import json
import shutil
from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import layers

import shortcut_tools
from helpers import bars, python, save_image
from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.arrays import from_arrays
from shortcut_core.data.images.reading import read_original
from shortcut_core.models import familiarity
from shortcut_core.models.crops import Crop
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.models.loaders.loading import open_model
from shortcut_core.models.loaders.user_model import load_user_model
from shortcut_core.models.portable import rounding
from shortcut_core.models.portable.conversion import convert
from shortcut_core.models.portable.predictor import PortablePredictor
from shortcut_core.models.portable.snippet import snippet
from shortcut_core.models.threshold import Threshold
from shortcut_core.monitoring.recording import KnownConditions, record_training
from shortcut_core.runs import cli
from shortcut_core.runs.model_ranges import trained_grey_ranges
from shortcut_tools.exporting.api import export, export_verb
from shortcut_tools.exporting.groups import inferred_groups

pytest.importorskip("tf2onnx")
pytest.importorskip("ai_edge_litert")

IMAGES, LABELS = bars(200, classes=2, channels=3)
CLASSES = ("good", "r\u00e9ject")
THRESHOLD = Threshold(CLASSES[1], 0.25)
WITHOUT_US = """
import sys
for name in "tensorflow keras scipy onnx shortcut_core shortcut_tools".split():
    sys.modules[name] = None
for program in sys.argv[1:]:
    exec(program)
    print(json.dumps(probabilities[0].tolist()))
"""


def network(shape, classes):
    images = keras.Input(shape)
    hidden = layers.Dense(16, "tanh")(layers.Flatten()(images))
    return keras.Model(images, layers.Dense(classes)(hidden))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run's model, with a threshold. Its data is a table with a column `site`."""
    root = tmp_path_factory.mktemp("export")
    rows = ["path,label,site"]
    for n, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        save_image(root / f"{n}.png", image)
        rows.append(f"{n}.png,{CLASSES[label]},{'ab'[n // 2 % 2]}")
    (root / "data.csv").write_text("\n".join(rows), encoding="utf-8")
    settings = {"preset": "smoke", "epochs": 4, "split_by": "none", "test_fraction": 0.3}
    keras.utils.set_random_seed(0)
    shortcut_tools.train(root / "data.csv", network, out=root / "run", **settings)
    THRESHOLD.save(root / "run/models/baseline")
    return root / "run/models/baseline"


@pytest.fixture(scope="module")
def exported(folder):
    return [export(folder, format="tflite", int8=True), export(folder, format="onnx")]


def test_a_runs_model_is_scored_on_its_held_out_groups(folder, exported):
    sizes = json.loads((folder.parents[1] / "results.json").read_text())["data"]["splits"]
    assert [file.path for file in exported] == [folder / "model.int8.tflite", folder / "model.onnx"]
    for file in exported:
        groups = {score.group: score for score in file.groups}
        assert groups["all images"].images == sizes["test"] + sizes["validation"]
        assert groups["good, site=a"].file_accuracy > 0.9
        assert {"good", "good, site=b", f"{CLASSES[1]}, site=a"} < set(groups)
        assert (file.classes, file.threshold) == (CLASSES, THRESHOLD)
        assert file.size == file.path.stat().st_size and file.seconds > 0
        assert len(repr(file)) < len(str(file.path)) + 60


def test_the_printed_programs_give_our_answers_with_only_the_runtime(folder, exported, tmp_path):
    blend = np.kron(IMAGES[0] // 2 + IMAGES[1] // 2, np.ones((3, 2, 1)))
    image = save_image(tmp_path / "image.jpg", blend)
    [ours] = shortcut_tools.predict(folder, image, top=2)
    expected = dict(zip(ours.labels, ours.probabilities, strict=True))
    label = CLASSES[expected[THRESHOLD.label] >= THRESHOLD.value]
    programs = [file.snippet for file in exported]
    lines = python("-c", WITHOUT_US, *programs, cwd=tmp_path, PYTHONUTF8="1").stdout.splitlines()
    for printed, probabilities, tolerance in zip(
        lines[::2], lines[1::2], (5e-3, 1e-5), strict=True
    ):
        assert printed.split()[0] == label
        assert json.loads(probabilities) == pytest.approx(
            [*map(expected.get, CLASSES)], abs=tolerance
        )


@pytest.mark.parametrize(
    "crop",
    [Crop((1.15, 1.15), resample=3), Crop((1.3, 1.1), "squash", rounds=False), Crop(mode="border")],
)
def test_the_printed_program_crops_as_training_did(exported, crop, tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(31, 52, 3))
    image = save_image(tmp_path / "image.jpg", pixels)
    monkeypatch.chdir(tmp_path)
    exec(snippet("onnx", str(exported[1].path), crop), names := {})
    np.testing.assert_array_equal(names["images"][0], crop.apply(read_original(image), (12, 12, 3)))


def test_a_file_on_its_own_opens_with_its_classes_and_threshold(
    folder, exported, tmp_path, one_cpu
):
    (tmp_path / "labels.json").write_text('["another", "model"]')
    data = DataConfig(dataset=str(folder.parents[2] / "data.csv"), split_by="none")
    assert load_user_model(folder, one_cpu).threshold_for("ab") == Threshold("b", THRESHOLD.value)
    for file in exported:
        copy = shutil.copy(file.path, tmp_path)
        opened = open_model(copy, data, one_cpu)
        assert (opened.predictor.classes, opened.threshold) == (CLASSES, THRESHOLD)
        direct = PortablePredictor(file.path.read_bytes()).probabilities(IMAGES[:4])
        np.testing.assert_allclose(opened.predictor.probabilities(IMAGES[:4]), direct, atol=1e-6)
        assert load_user_model(copy, one_cpu).threshold_for(CLASSES) == THRESHOLD
        [found] = shortcut_tools.predict(copy, folder.parents[2] / "1.png")
        assert found.labels == (CLASSES[1],)


def test_a_file_on_its_own_keeps_the_grey_levels_of_its_training_images(tmp_path):
    images, ranges = keras.Input((4, 4, 1)), {"16-bit": [100.0, 4000.0]}
    model = keras.Model(images, layers.Dense(2)(layers.Flatten()(images)))
    (path := tmp_path / "m.tflite").write_bytes(
        convert(model, "ab", format="tflite", grey_ranges=ranges)
    )
    assert {kind: list(own) for kind, own in trained_grey_ranges(path).items()} == ranges


def test_the_conditions_that_travel_with_a_model_make_groups(folder, tmp_path, one_cpu):
    is_dark = np.arange(len(IMAGES)) // 2 % 2
    images = np.where(is_dark[:, None, None, None], IMAGES // 3, IMAGES)
    data = from_arrays(images, LABELS)
    split = data.splits["train"]
    parts = {"train": split.take(np.arange(120)), "validation": split.take(np.arange(120, 200))}
    model = shutil.copy(folder / "model.keras", tmp_path)
    assert inferred_groups(model, split, CLASSES, one_cpu) == {}
    predictor = KerasPredictor(keras.saving.load_model(model), CLASSES, one_cpu)
    known = KnownConditions(split, is_dark, ["are bright", "are dark"])
    record_training(predictor, replace(data, splits=parts), known).save(tmp_path / familiarity.FILE)
    groups = inferred_groups(model, split, CLASSES, one_cpu)
    assert len(groups) == 4
    assert groups["good, images that are dark"].tolist() == list(range(2, 200, 4))


def test_a_damaged_or_foreign_tflite_file_is_refused(exported, tmp_path, one_cpu):
    content = exported[0].path.read_bytes()
    for damaged in (content[:-300], content[:8] + content[-300:]):
        (tmp_path / "m.tflite").write_bytes(damaged)
        with pytest.raises(UserError, match=r"m\.tflite cannot be loaded"):
            load_user_model(tmp_path / "m.tflite", one_cpu)


def test_a_file_that_loses_accuracy_is_not_written(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(rounding, "round_steps", lambda steps, _: -steps.astype(np.int8))
    command = cli.Command("shortcut", "", {"export": export_verb()})
    with pytest.raises(SystemExit, match="2"):
        cli.main(command, ["export", str(folder), "--int8", f"--out={tmp_path}"])
    printed = capsys.readouterr()
    assert "good, site=a" in printed.err and "Export it without --int8." in printed.err
    assert not printed.out and not list(tmp_path.iterdir())


def test_a_keras_model_of_bytes_and_probabilities_exports_with_arrays(folder):
    images = keras.Input(IMAGES.shape[1:])
    logits = keras.saving.load_model(folder / "model.keras")(layers.Rescaling(1 / 255)(images))
    model = keras.Model(images, layers.Softmax()(logits))
    settings = {"input_range": "byte", "split_by": "none"}
    file = export(model, (IMAGES, LABELS), class_names=["z", "a"], out=False, **settings)
    predictor = PortablePredictor((path := file.path).read_bytes())
    assert predictor.classes == ("z", "a") and "all images" in file.summary
    np.testing.assert_allclose(predictor.probabilities(IMAGES), model(IMAGES), atol=1e-5)
    del file
    assert not path.exists()


def test_mistakes_are_refused_before_any_work(folder, exported, tmp_path):
    alone = shutil.copy(folder / "model.keras", tmp_path / "mine.keras")
    (theirs := tmp_path / "theirs.onnx").write_bytes(b"theirs")
    moved = shutil.copytree(folder.parents[1], tmp_path / "run")
    config = (moved / "config.json").read_text()
    (moved / "config.json").write_text(config.replace("data.csv", "gone.csv"))
    for model, settings, message in (
        (alone, {}, "not in a run folder.*--dataset"),
        (moved / "models/baseline", {}, "gone.csv', is not found.*--dataset"),
        (exported[1].path, {}, "Keras models only"),
        (len, {}, "Keras models only"),
        (folder, {"out": theirs}, "not a file that export wrote"),
        (folder, {"out": "m.onnx", "format": "tflite"}, r"does not end in \.tflite"),
        (folder, {"format": "coreml"}, "Choose from tflite, onnx"),
    ):
        with pytest.raises(UserError, match=message):
            export(model, **settings)
    assert theirs.read_bytes() == b"theirs"
