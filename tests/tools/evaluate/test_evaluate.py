"""`shortcut evaluate` and `predict`, on two small exports of which one follows a tint."""

import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from model_files import Linear
from tinted import tinted

from helpers import save_image
from shortcut_core import UserError, from_arrays
from shortcut_core.config.settings import Settings
from shortcut_core.data.dataset import Split
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.models.threshold import Threshold
from shortcut_core.monitoring.recording import KnownConditions, record_training
from shortcut_core.runs import cli, export
from shortcut_core.runs.prediction import PredictConfig, predict_files
from shortcut_core.runtime.devices import open_devices
from shortcut_core.runtime.stages import Workspace
from shortcut_tools.evaluating.api import VERB, evaluate

CLASSES = ("across", "<down>")
FAIR = Linear.fit(*tinted(1000, 0.5, 3)[:2])
TINTED = Linear.fit(*tinted(300, 1.0, 3)[:2])
USUAL, MIXED = tinted(60, 0.95, 4), tinted(80, 0.5, 5)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, devices = tmp_path_factory.mktemp("run"), open_devices(Settings(strategy="single"))
    data = from_arrays(*tinted(300, 0.95, 0), validation=tinted(200, 0.95, 1), classes=CLASSES)
    conditions = KnownConditions.from_columns(Split.joined(list(data.splits.values())), ["tint"])
    record = record_training(KerasPredictor(FAIR.as_keras(), CLASSES, devices), data, conditions)
    workspace = Workspace(folder, folder / "stages", devices)
    for name, model in {"tinted": TINTED, "fair": FAIR}.items():
        export.export_classifier(workspace, name, name, model.as_keras, data, record)
    return folder / "models"


def save(folder, images, labels=None):
    names = [""] * len(images) if labels is None else np.array(["across", "<down>"])[labels]
    return [
        save_image(folder / name / f"{n:03}.png", image)
        for n, (image, name) in enumerate(zip(images, names, strict=True))
    ]


def command(*words):
    cli.main(cli.Command("shortcut", "", {"evaluate": VERB}), ["evaluate", *map(str, words)])


def right(model, images, labels):
    return model(images).argmax(1) == labels


def test_two_models_are_compared_in_each_group_of_a_manifest(models, tmp_path, capsys):
    images, labels, columns = MIXED
    names = np.array(CLASSES)[labels]
    table = pd.DataFrame({"path": save(tmp_path, images), "label": names, **columns})
    table.to_csv(tmp_path / "new.csv", index=False)
    result = evaluate(tmp_path / "new.csv", [models / "tinted", models / "fair"], out=False)
    before, after = right(TINTED, images, labels), right(FAIR, images, labels)
    assert [m["accuracy"] for m in result.models.values()] == [before.mean(), after.mean()]
    expected = table.assign(right=before).groupby(["label", "tint"])["right"].mean()
    groups = result.groups.query("model == 'tinted'").set_index(["class", "condition"])
    assert groups["accuracy"].to_dict() == expected.to_dict()
    [comparison] = result.results["comparisons"]
    assert comparison["accuracy"]["interval"][0] > 0
    assert f"fair is {100 * (after.mean() - before.mean()):.0f} points ahead" in result.summary
    worst = result.models["tinted"]["worst_images"]
    assert len(worst) == 12 and set(worst) <= set(map(str, table["path"][~before]))
    assert len(result.images) == 160 and len(repr(result)) < 700
    page = result.report.read_text()
    assert "&lt;down&gt;" in page and "<down>" not in page


def test_without_a_column_the_conditions_are_inferred(models):
    images, labels, columns = MIXED
    result = evaluate((images, labels), models / "tinted", out=False)
    assert list(result.images["inferred_condition"]) == [
        f"have tint {tint!r}" for tint in columns["tint"].tolist()
    ]
    assert result.models["tinted"]["worst_group_accuracy"] == 0
    assert [c.cue for c in result.changes["tinted"] if c.status == "found"] == ["conditions"]


def test_a_scheduled_check_of_a_plain_folder(models, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "usual/monday", USUAL[0][:30])
    save(tmp_path / "usual/tuesday", USUAL[0][30:])
    command("usual", f"--model={models / 'fair'}", "--fail_above=0")
    assert "No change from the training images" in capsys.readouterr().out
    save(tmp_path / "dim", USUAL[0] * 0.7)
    with pytest.raises(SystemExit, match="3"):
        command("dim", f"--model={models / 'fair'}", "--fail_above=0")
    assert "they are darker" in capsys.readouterr().out


def test_what_is_allowed_passes_and_what_is_not_checked_fails(models):
    def status(images, model, **more):
        result = evaluate(images, model, fail_above=0, out=False, **more)
        return result.drift, result.exit_status

    assert status(MIXED[0], models / "fair", allow="conditions") == ("found", 0)
    assert status(list(USUAL[0][:10]), models / "fair") == ("not_checked", 3)
    assert status(USUAL[0], FAIR, input_range="byte") == ("not_checked", 3)


def test_a_batch_may_lack_a_class_but_not_have_another(models, tmp_path):
    images, labels, _ = tinted(80, 0.95, 6)
    save(tmp_path, images[labels == 1], labels[labels == 1])
    result = evaluate(tmp_path, models / "fair", out=False)
    recall = right(FAIR, images, labels)[labels == 1].mean()
    assert result.models["fair"]["class_recall"] == {"across": None, "<down>": recall}
    assert result.drift == "clear"
    save(tmp_path / "sideways", images[:3])
    with pytest.raises(UserError, match="no class 'sideways'"):
        evaluate(tmp_path, models / "fair", out=False)


def test_a_table_without_labels_counts_its_subjects(models, tmp_path):
    paths = save(tmp_path, USUAL[0])
    table = pd.DataFrame({"file": paths, "patient_id": np.arange(60) // 20, "shift": "night"})
    table.to_csv(tmp_path / "new.csv", index=False)
    result = evaluate(tmp_path / "new.csv", models / "fair", out=False)
    assert (result.results["labelled"], result.drift) == (False, "not_checked")
    assert result.results["data"]["independent_images"] == 3


def test_labels_reveal_the_input_range_of_a_model_of_the_user_s(models):
    result = evaluate(MIXED, {"mine": FAIR, "export": models / "fair"}, out=False)
    assert result.results["comparisons"][0]["accuracy"]["difference"] == 0


@pytest.fixture
def cautious(models, tmp_path):
    Threshold("<down>", 1e-4).save(folder := shutil.copytree(models / "fair", tmp_path / "m"))
    return folder


def is_caught(images):
    return np.diff(FAIR(images))[:, 0] >= np.log(1e-4 / (1 - 1e-4))


def test_evaluate_applies_the_threshold(cautious):
    images, labels, _ = MIXED
    result, caught = evaluate(MIXED, cautious, out=False), is_caught(images)
    assert 0 < caught[labels == 0].mean() < 1
    assert result.models["m"]["accuracy"] == np.mean(caught == labels)
    assert f"catches {caught[labels == 1].mean():.0%} of '<down>'" in result.summary


def test_predict_applies_the_threshold_under_any_names(cautious, capsys):
    found = list(predict_files(cautious, MIXED[0], PredictConfig(classes="a,b", top=2)))
    expected = [("b", "a") if caught else ("a", "b") for caught in is_caught(MIXED[0])]
    assert [one.labels for one in found] == expected
    assert capsys.readouterr().err.count("labelled 'b' if") == 1


def test_predict_takes_images_in_any_form(tmp_path):
    config = PredictConfig(classes=CLASSES, input_range="byte", image_size=10)

    def answers(images):
        found = predict_files(FAIR, images, config)
        return [(one.labels, round(one.probabilities[0], 4)) for one in found]

    images = MIXED[0][:3]
    paths = save(tmp_path, images)
    expected = answers(paths)
    batches = tf.data.Dataset.from_tensor_slices((images, [0, 1, 0])).batch(2)
    for form in (images, images / 255, list(images), pd.DataFrame({"file": paths}), batches):
        assert answers(form) == expected
    assert answers(images[0]) == expected[:1]
    larger = images[0].repeat(3, 0).repeat(2, 1)
    assert answers([larger, images[1]]) == answers([save_image(paths[0], larger), paths[1]])
    with pytest.raises(UserError, match="Images must be numbers"):
        answers(images.transpose(0, 3, 1, 2))
