"""An export gives the answers that its run reports, and is made again if it is damaged."""

import csv
import dataclasses
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.initializers import Constant
from keras.layers import Dense, Rescaling
from scipy.special import softmax

import diffdiv_tf
import shortcut_tools
from helpers import bars, save_image, slow
from shortcut_core import UserError, from_arrays
from shortcut_core.base import files
from shortcut_core.encoders import int8_predictor
from shortcut_core.encoders.backbone_types import Backbone, BackboneModels
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.int8_predictor import Int8Predictor
from shortcut_core.methods import baselines
from shortcut_core.models.keras_predictor import KerasPredictor, on_backbone
from shortcut_core.models.threshold import Threshold, decide
from shortcut_core.runs.export import export_classifier
from shortcut_core.runtime.stages import Workspace

pytestmark = pytest.mark.saved_models

SMOKE = {"preset": "smoke", "strategy": "single"}


def wide_backbone(name, shape, *_):
    """LiteRT quantizes only kernels of over a thousand weights."""

    def build():
        images, start = keras.Input(shape), keras.initializers.HeNormal(seed=0)
        patches = keras.layers.Conv2D(32, 6, 6, kernel_initializer=start)(images)
        features = keras.layers.Dense(16, kernel_initializer=start)(keras.layers.Flatten()(patches))
        return BackboneModels(
            keras.Model(images, features, name="backbone"), keras.Model(images, [features, patches])
        )

    return Backbone(name, "wide", shape, build)


def faint_scans(folder):
    """Grey images that differ by a few levels, as the classes do."""
    rng = np.random.default_rng(0)
    layout = rng.integers(60, 200, (12, 12, 1))
    for index in range(120):
        image = layout + rng.integers(-3, 4, layout.shape)
        image[:3] += index % 2
        save_image(folder / "ab"[index % 2] / f"{index}.png", image)
    return folder


def reported(result, model):
    with (result.folder / "predictions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["model"] == model]
    chances = [[float(v) for k, v in row.items() if k.startswith("probability of")] for row in rows]
    return rows, np.array(chances)


def test_a_run_in_int8_reports_what_each_form_of_its_export_answers(tmp_path, monkeypatch):
    pytest.importorskip("ai_edge_litert", reason="needs the hub extra")
    counts, compute = {True: 0, False: 0}, Encoder._compute

    def counting(encoder, images, kind):
        counts[encoder.in_int8] += len(images)
        return compute(encoder, images, kind)

    monkeypatch.setattr(Encoder, "_compute", counting)
    monkeypatch.setattr("shortcut_core.encoders.opening.open_backbone", wide_backbone)
    settings = {"backbone": "dinov2_small", "encoder_precision": "int8", "split_by": "none"}
    settings |= {"out": tmp_path / "run", "cache_dir": tmp_path / "cache", "strategy": "single"}
    result = shortcut_tools.train(faint_scans(tmp_path / "scans"), **settings)
    (rows, chances), export = reported(result, "baseline"), result.folder / "models/baseline"
    paths = [row["path"] for row in rows]
    # Each image is encoded once, but for the validation images, which compare the two precisions.
    sizes = result.results["data"]["splits"]
    assert counts == {True: 120 - sizes["test"], False: len(rows)}
    found = shortcut_tools.predict(export, paths, encoder_precision="float32")
    np.testing.assert_allclose([one.probabilities[0] for one in found], chances.max(1), atol=2e-4)
    assert [one.labels[0] for one in found] == [row["answer"] for row in rows]
    served = tf.saved_model.load(export / "saved_model")
    answers = served.signatures["from_bytes"](contents=tf.stack(list(map(tf.io.read_file, paths))))
    np.testing.assert_allclose(answers["probabilities"], chances, atol=2e-4)

    quick = shortcut_tools.predict(export, paths)
    assert [one.labels for one in quick] == [one.labels for one in found]
    record = files.read_json(export / "int8.json")
    files.write_json(export / "int8.json", record | {"margin": 0})  # Nothing is run again.
    assert record["margin"] > 0 and shortcut_tools.predict(export, paths) != found
    model = result.load_model("baseline")
    model.get_layer("head").layers[-1].bias.assign([0, 99])
    model.save(export / "model.keras")  # The int8 form is of another model now, and is ignored.
    changed, exact = (
        shortcut_tools.predict(export, paths, top=2, encoder_precision=precision)
        for precision in ("auto", "float32")
    )
    assert changed == exact


@pytest.mark.parametrize("threshold", [None, Threshold("b", 0.1)])
def test_int8_never_changes_a_label_by_an_error_within_its_margin(threshold, one_cpu, monkeypatch):
    images, margin = np.random.default_rng(0).integers(256, size=(400, 1, 1, 3), dtype=np.uint8), 1
    given, head = keras.Input((1, 1, 3)), keras.Sequential([keras.Input((3,)), Rescaling(9.0)])
    backbone = keras.Model(given, keras.layers.Flatten()(given), name="backbone")
    exact = KerasPredictor(on_backbone(backbone, head), "abc", one_cpu)

    def noisy(batch):
        errors = np.random.default_rng(1).uniform(-0.5, 0.5, (len(batch["images"]), 3))
        return {"pooled": np.float32(batch["images"][:, 0, 0] / 255 + margin * errors / 9)}

    monkeypatch.setattr(int8_predictor, "int8_forward", lambda *_: noisy)
    careful, careless, truth = (
        model.logits(images)
        for model in (*(Int8Predictor(exact, None, m, threshold) for m in (margin, 0)), exact)
    )
    labels = [decide(softmax(one, 1), "abc", threshold) for one in (careful, careless, truth)]
    assert np.all(labels[0] == labels[2]) and np.any(labels[1] != labels[2])
    assert np.mean(np.all(careful == truth, 1)) < 0.6  # The others ran in int8 alone.


def test_models_on_one_backbone_share_its_weights_and_each_works_when_copied(workspace, tmp_path):
    given, dataset = keras.Input((12, 12, 1)), from_arrays(*bars())
    wide = keras.layers.Dense(2000)(keras.layers.Flatten()(given))
    backbone = keras.Model(given, wide, name="backbone")
    backbone.trainable = False
    models = {
        name: on_backbone(backbone, keras.Sequential([keras.Input((2000,)), keras.layers.Dense(3)]))
        for name in ("first", "second")
    }
    for name, model in models.items():
        export_classifier(workspace, name, name, lambda model=model: model, dataset)
    stored = [sorted(tmp_path.glob(f"models/{name}/*/variables/*.data*")) for name in models]
    assert [one.samefile(other) for one, other in zip(*stored, strict=True)] == [True, False]
    copy = shutil.copytree(tmp_path / "models/second", tmp_path / "copy")
    shutil.rmtree(tmp_path / "models")
    images = bars(4)[0]
    served = tf.saved_model.load(copy / "saved_model")
    answers = served.signatures["serving_default"](images=images)["probabilities"]
    np.testing.assert_allclose(answers, softmax(models["second"](images / 255), 1), atol=1e-5)


def test_a_head_that_a_neighbouring_run_exported_is_copied_unless_either_differs(
    one_cpu, tmp_path, monkeypatch
):
    dataset, written = from_arrays(*bars()), []
    encoder = Encoder(wide_backbone("wide", dataset.image_shape), one_cpu, tmp_path / "cache")

    def write_saved_model(folder, *_):
        written.append(folder)
        folder.mkdir()
        (folder / "saved_model.pb").write_text(str(len(written)))

    def export(run, bias=0.0, scale=1.0):
        start = {
            "kernel_initializer": "ones",
            "bias_initializer": Constant(bias),
        }
        head = keras.Sequential([keras.Input((16,)), Rescaling([scale] * 16), Dense(3, **start)])
        model, folder = on_backbone(encoder.models().pooled, head), tmp_path / "runs" / run
        workspace = Workspace(folder, folder / "stages", one_cpu)
        export_classifier(workspace, "fixed", run, lambda: model, dataset, encoder=encoder)
        stored, images = keras.saving.load_model(folder / "models/fixed/model.keras"), bars(4)[0]
        np.testing.assert_allclose(stored(images / 255), model(images / 255), atol=1e-4)
        assert (folder / "models/fixed/labels.json").is_file()
        return (folder / "models/fixed/saved_model/saved_model.pb").read_text()

    monkeypatch.setattr("shortcut_core.runs.export.write_saved_model", write_saved_model)
    assert [export("a"), export("b")] == ["1", "1"]
    assert [export("other bias", bias=1.0), export("other scale", scale=2.0)] == ["2", "3"]
    (tmp_path / "runs/a/models/fixed/model.keras").write_text("The user's own model.")
    assert export("c") == "1"  # From b.
    (tmp_path / "runs/b/models/fixed/.network").write_text("[]")
    shutil.rmtree(tmp_path / "runs/c/models/fixed/saved_model")
    assert export("d") == "4"


@slow
@pytest.mark.usefixtures("without_saved_models")
def test_an_ensemble_that_trains_in_bfloat16_is_scored_in_float32(tmp_path):
    settings = {"conditions": "baseline", "members": 2, "mixed_precision": "on", "epochs": 1}
    result = diffdiv_tf.train(
        faint_scans(tmp_path / "scans"), out=tmp_path / "run", **SMOKE | settings
    )
    rows, chances = reported(result, "baseline")
    found = shortcut_tools.predict(result.folder / "models/baseline", [r["path"] for r in rows])
    np.testing.assert_allclose([one.probabilities[0] for one in found], chances.max(1), atol=1e-5)


@pytest.mark.usefixtures("without_saved_models")
def test_an_export_that_answers_otherwise_than_its_run_is_not_written(tmp_path, monkeypatch):
    train = baselines.Trial.train

    def untrained_export(trial, *arguments, **keywords):
        fitted = train(trial, *arguments, **keywords)
        return dataclasses.replace(fitted, build=lambda: trial.network.build(0))

    monkeypatch.setattr(baselines.Trial, "train", untrained_export)
    with pytest.raises(UserError, match="differ from the run's"):
        shortcut_tools.train(bars(), out=tmp_path, epochs=10, **SMOKE)
    assert not (tmp_path / "models/baseline").exists() and not (tmp_path / "results.json").exists()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    images, labels = bars(classes=2)
    data, folder = (images, np.array(["rough", "smooth"])[labels]), tmp_path_factory.mktemp("run")
    shortcut_tools.train(data, out=folder, epochs=10, **SMOKE)
    return folder, lambda out: shortcut_tools.train(data, out=out, epochs=10, **SMOKE)


@pytest.mark.parametrize("part", ["labels.json", "model.keras", "saved_model/variables/*.data*"])
def test_the_same_command_makes_a_damaged_export_again(part, finished, tmp_path):
    export = shutil.copytree(finished[0], tmp_path / "run") / "models/baseline"
    [path] = export.glob(part)
    if part == "labels.json":
        path.unlink()
    else:
        path.write_bytes(bytes(path.stat().st_size))
    finished[1](tmp_path / "run")
    image = save_image(tmp_path / "rough.png", bars(1)[0][0])
    for form in (export, export / "saved_model"):
        assert shortcut_tools.predict(form, image)[0].labels == ("rough",)


def test_a_whole_export_is_left_alone(finished):
    path = finished[0] / "models/baseline/model.keras"
    before = path.stat()
    finished[1](finished[0])
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_an_export_without_its_labels_gives_no_numbers_in_their_place(finished, tmp_path):
    export = shutil.copytree(finished[0] / "models/baseline", tmp_path / "copy")
    (export / "labels.json").unlink()
    image = save_image(tmp_path / "rough.png", bars(1)[0][0])
    with pytest.raises(UserError, match=r"lost its labels\.json"):
        shortcut_tools.predict(export / "saved_model", image)
    assert shortcut_tools.predict(export, image, classes="rough,smooth")[0].labels == ("rough",)
