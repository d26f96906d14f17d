"""What the release of format version 1 stored must go on opening, predicting and resuming."""

import csv
import io
import json
import os
import subprocess
import tarfile

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import diffdiv_tf
import divine_tf
from diffdiv_tf.cli import main as diffdiv_main
from divine_tf.cli import main as divine_main
from helpers import ROOT, python
from released.released_runs import INTERRUPTED, MANIFEST, RUNS

RELEASE = "9c4b776"
TRAIN = {"divine": divine_tf.train, "diffdiv": diffdiv_tf.train}
MAIN = {"divine": divine_main, "diffdiv": diffdiv_main}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The working folder in which the released code ran, and each run's folder and results."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE} in the git history")
    source, work = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("work")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(source, filter="data")
    python(ROOT / "tests/released/released_runs.py", cwd=work, PYTHONPATH=os.fspath(source))
    folders = json.loads((work / "folders.json").read_text())
    results = {k: json.loads((work / f / "results.json").read_text()) for k, f in folders.items()}
    return work, folders, results


@pytest.fixture
def released(written, monkeypatch):
    monkeypatch.chdir(written[0])
    return written[1:]


def assert_holds(now, before, path=""):
    """Every key that `before` has is in `now`, with the same value."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert key in now, f"{path}.{key} is gone"
            if key == "worst_group_accuracy" and now[key] is None:
                continue  # A correction: groups of under ten images no longer count.
            assert_holds(now[key], value, f"{path}.{key}")
    elif isinstance(before, list):
        assert len(now) == len(before), path
        for index, value in enumerate(before):
            assert_holds(now[index], value, f"{path}.{index}")
    elif isinstance(before, float):
        assert now == pytest.approx(before, abs=1e-4), path
    else:
        assert now == before, path


def assert_same_results(now, before):
    assert set(before) <= set(now)
    assert set(before["cost"]) <= set(now["cost"])
    assert_holds(now, {key: before[key] for key in before if key not in ("cost", "finding")})


@pytest.mark.parametrize("command", RUNS)
def test_a_released_model_predicts_what_its_saved_model_serves(released, command, capsys):
    model = f"{released[0][command]}/models/baseline"
    paths = [f"images/{number}.png" for number in range(6)]
    MAIN[command](["predict", f"--model={model}", *paths])
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    saved = tf.saved_model.load(f"{model}/saved_model")
    images = np.stack([np.asarray(Image.open(path)) for path in paths])
    served = saved.signatures["serving_default"](images=images)["probabilities"].numpy()
    assert list(rows[0]) == ["path", "label", "probability"]
    assert [row["label"] for row in rows] == [("high", "low")[n] for n in served.argmax(1)]
    assert [float(row["probability"]) for row in rows] == pytest.approx(served.max(1), abs=1e-5)


@pytest.mark.parametrize("command", RUNS)
def test_the_same_call_finds_a_released_run_and_trains_nothing(released, command):
    folders, results = released
    result = TRAIN[command](MANIFEST, **RUNS[command])
    assert str(result.folder) == folders[command]
    assert "steps" not in result.results["cost"]["seconds"]
    assert_same_results(result.results, results[command])


@pytest.mark.parametrize("command", RUNS)
def test_a_new_run_gives_the_released_figures(released, command, tmp_path):
    result = TRAIN[command](MANIFEST, **RUNS[command], out=tmp_path)
    assert_same_results(result.results, released[1][command])


def test_an_interrupted_released_run_goes_on_from_its_checkpoint(written, released):
    assert list(written[0].glob("interrupted/stages/baseline-*/checkpoint.npz"))
    result = divine_tf.train(MANIFEST, **INTERRUPTED, out="interrupted")
    assert_same_results(result.results, released[1]["unbroken"])
