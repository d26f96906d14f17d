"""The examples in docs/examples run. A new Cue or Repair reaches every verb from its own file."""

import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from tinted import SIDE, save_backbone, tinted

from helpers import ROOT, save_image
from shortcut_core.base.files import read_json
from shortcut_core.cues.registry import CUES
from shortcut_core.methods.registry import METHODS


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example file as the command, in a folder that holds a backbone of bare pixels."""

    def run_example(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *words])
        with mock.patch.dict(CUES), mock.patch.dict(METHODS):
            runpy.run_path(str(ROOT / "docs/examples" / name), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    save_backbone(tmp_path / "pixels.keras")
    return run_example


def results_of(run, name, verb, *words):
    run(name, verb, *words, "--backbone=pixels.keras", f"--out={verb}")
    return read_json(Path(verb, "results.json"))


def grey_stripes(count, seed):
    """Images whose class only their stripes tell, and their labels."""
    images, labels, _ = tinted(count, 0.5, seed)
    return images[..., [1, 1, 1]], labels


def benchmark(run, name, folder, task, methods, *more):
    """The entries' figures on one task, with stripes standing in for PACS."""
    animals = ("dog", "elephant", "giraffe", "horse")
    for seed, style in enumerate(("photo", "cartoon")):
        for index, image in enumerate(grey_stripes(4 * 116, seed)[0]):
            save_image(folder / f"pacs/{style}/{animals[index % 4]}/{index}.png", image)
    flags = ("--data_dir=pacs", f"--tasks={task}", f"--methods={methods}", f"--image_size={SIDE}")
    return results_of(run, name, "benchmark", *flags, *more, "--seeds=1")["tasks"][task]["methods"]


def save_photos(folder, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        save_image(folder / f"photos/{label}/{index}.png", image)


def test_a_new_cue_is_listed_found_repaired_and_benchmarked(run, tmp_path, capsys):
    run("side_light.py", "list", "cues", "tasks")
    assert {"side_light", "side_light_95", "side_light_100"} <= {*capsys.readouterr().out.split()}
    assert "side_light" not in CUES

    images, labels = grey_stripes(600, 0)
    light = 40 * labels[:, None, None, None] * np.linspace(-1, 1, SIDE)[:, None]
    save_photos(tmp_path, np.uint8(np.clip(images + light, 0, 255)), labels)
    findings = results_of(run, "side_light.py", "audit", "photos")["findings"]
    assert {f["cue"]: f["status"] for f in findings}["side_light"] == "found"

    fixed = results_of(run, "side_light.py", "fix", "photos", "--remove=side_light")
    assert "side_light" in fixed["repair"]["removed"]
    reliance = [model["reliance"]["side_light"]["status"] for model in fixed["models"].values()]
    assert reliance == ["found", "clear"]

    scores = benchmark(run, "side_light.py", tmp_path, "side_light_100", "baseline,fix+remove")
    baseline, fix = (entry["worst_group_accuracy"] for entry in scores.values())
    assert fix > baseline + 0.2


def test_a_new_repair_is_listed_judged_and_benchmarked(run, tmp_path, capsys):
    run("projection.py", "list", "methods")
    assert "projection" in capsys.readouterr().out.split()
    assert "projection" not in METHODS

    save_photos(tmp_path, *tinted(400, 1.0, 0)[:2])
    search = results_of(run, "projection.py", "fix", "photos", "--remove=color")["repair"]["search"]
    scores = {best["method"]: best["score"] for best in search["best"]}
    assert scores["projection"] > search["plain"]["score"] + 0.2

    entries = benchmark(
        run, "projection.py", tmp_path, "tint_100", "baseline,projection", "--remove=color,exposure"
    )
    baseline, projection = (entry["worst_group_accuracy"] for entry in entries.values())
    assert projection > baseline + 0.2


def test_the_audit_s_weights_help_a_plain_keras_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(ROOT / "docs/examples/sample_weights.py"))
    assert example["audit"].findings[0].cue == "color"
    assert example["weighted"] > example["plain"] + 0.1
    assert list(tmp_path.iterdir()) == []


def test_the_estimator_repairs_a_head_on_another_library_s_embeddings():
    example = runpy.run_path(str(ROOT / "docs/examples/embeddings.py"))
    assert example["repaired"] > example["plain"] + 0.2
