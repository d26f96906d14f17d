"""`shortcut train`, `predict`, `inspect` and `list`."""

import base64
import csv
import io
import json
import re

import numpy as np
import pytest

import shortcut_tools
from helpers import ROOT, bars, save_image
from shortcut_core.methods import registry
from shortcut_core.report.plots import line_charts
from shortcut_tools.cli import main
from shortcut_tools.registry import all_methods

CLASSES = ["=1+1", "猫", "狗"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    images, labels = bars(150)
    labels[::10] = 1  # Some labels are wrong, so that the model makes mistakes.
    for n, (image, label) in enumerate(zip(images, labels, strict=True)):
        save_image(folder / "photos" / CLASSES[label] / f"{n}.png", image)
    flags = ["--preset=smoke", "--epochs=6", "--methods=baseline,divine_plus,blind"]
    main(["train", str(folder / "photos"), f"--out={folder}/run", *flags])
    return folder


def test_methods_of_both_papers_train_side_by_side_and_none_pays_for_the_search(folder):
    results = json.loads((folder / "run/results.json").read_text())
    assert list(results["models"]) == ["baseline", "divine_plus", "blind"]
    assert results["models"]["baseline"]["accuracy"] > 0.8
    assert {path.name for path in folder.glob("run/models/*")} == set(results["models"])
    assert not list(folder.glob("run/stages/round*")) and not list(folder.rglob("maps-*"))


def test_predictions_csv_holds_the_answers_behind_the_figures(folder):
    results = json.loads((folder / "run/results.json").read_text())
    with (folder / "run/predictions.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["model"] == "baseline"]
    tested = [row for row in rows if row["split"] == "test"]
    assert len(rows) - len(tested) == results["data"]["splits"]["validation"]
    classes = [name.replace("=", "'=") for name in results["data"]["classes"]]
    confusion = [
        [
            sum((row["label"], row["answer"]) == (label, answer) for row in tested)
            for answer in classes
        ]
        for label in classes
    ]
    assert confusion == results["models"]["baseline"]["confusion"]
    [found] = shortcut_tools.predict(folder / "run/models/baseline", tested[0]["path"], top=3)
    expected = [float(tested[0][f"probability of {label}"]) for label in found.labels]
    assert found.probabilities == pytest.approx(expected, abs=1e-5)


@pytest.mark.draws
def test_names_in_any_script_stay_text_in_sheets_and_charts(folder):
    page = (folder / "run/report.html").read_text(encoding="utf-8")
    assert re.search('<th scope="col">猫 as ', page) and "Confusion matrix of blind" in page
    chart = line_charts("", "step", {"loss": {"猫<b>": ([0, 1], [1, 2])}})
    assert ">猫&lt;b&gt;</text>" in base64.b64decode(chart.source.split(",")[1]).decode()


def test_predict_gives_the_top_classes_in_order(folder, capsys):
    main(["predict", f"--model={folder}/run/models/blind", "--top=2", str(folder / "photos/狗")])
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == ["path", "label", "probability", "label_2", "probability_2"]
    assert len(rows) == 45
    assert all(row[1] != row[3] and float(row[2]) >= float(row[4]) for row in rows)


def test_inspect_and_list_print_what_their_functions_give(folder, capsys):
    main(["inspect", str(folder / "photos")])
    assert json.loads(capsys.readouterr().out) == shortcut_tools.inspect(folder / "photos")
    main(["list", "methods"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(all_methods())
    assert "dinov2_small" in shortcut_tools.list("backbones")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train", "needs the data"),
        ("train mnist --methods=magic", "no 'magic'"),
        ("train mnist --top=2", "does not take --top"),
        ("inspect mnist --epochs=2", "does not take --epochs"),
        ("predict --model=x --backbone=resnet18 a.png", "does not take --backbone"),
        ("list fruit", "no list of 'fruit'"),
        ("--seed=1", "Give a verb"),
    ],
)
def test_a_verb_refuses_what_means_nothing_to_it(words, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    assert cause in capsys.readouterr().err


def test_each_verb_has_its_own_help(capsys):
    main(["predict", "--help"])
    printed = capsys.readouterr().out
    assert "--top=" in printed and "--epochs=" not in printed


def test_the_manual_s_new_method_runs(tmp_path, monkeypatch):
    page = (ROOT / "docs/guides/extending.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(example.splitlines()) < 40
    for n, (image, label) in enumerate(zip(*bars(), strict=True)):
        save_image(tmp_path / f"photos/{label}/{n}.png", image)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "METHODS", dict(registry.METHODS))
    exec(example.replace('"photos/",', '"photos/", preset="smoke",'), names := {})
    baseline, own = (names["result"].load_model(name) for name in ("baseline", "smoothed"))
    assert not np.allclose(baseline.get_weights()[0], own.get_weights()[0])
