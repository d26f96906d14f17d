import csv
import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pytest
from model_files import Linear
from scenes import CLASSES, planted, write_folders

import shortcut_tools
from helpers import ROOT, bars, pretrained, python, slow
from shortcut_core import UserError, from_arrays
from shortcut_core.audit.outcome import Audit
from shortcut_core.cues.registry import CUES
from shortcut_core.report.finding import Finding
from shortcut_tools.auditing import first_look, run
from shortcut_tools.cli import main
from stand_in_backbone import stand_in_backbone


@pytest.fixture(scope="module")
def framed(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("framed"), *planted("frame")[:2])


def follows_the_frame(images):
    edge = images[:, 0].mean((1, 2)) / images.max(initial=1e-6)
    return 5 * np.column_stack([0.1 - edge, edge - 0.1])


def statuses(result, scope):
    findings = reversed(result.results["findings"])
    return {f["cue"]: f["status"] for f in findings if f["scope"] == scope}


def test_an_audit_writes_every_cue_and_a_row_for_every_image(framed, tmp_path):
    result = shortcut_tools.audit(framed, follows_the_frame, out=tmp_path, swaps=50)
    findings = result.results["findings"]
    assert (findings[0]["cue"], findings[0]["scope"]) == ("frame", "model")
    assert set(statuses(result, "data")) == set(statuses(result, "model")) == {*CUES, "duplicates"}
    assert all(0 <= f["interval"][0] <= f["strength"] <= f["interval"][1] <= 1 for f in findings)
    assert result.summary.startswith("The model relies on the frame")
    assert result.results["held_out"]["status"] == "not_checked"
    with (tmp_path / "findings.csv").open() as file:
        rows = list(csv.DictReader(file))
    marked = {row["path"] for row in rows if row["has_frame"] == "1"}
    assert len(rows) == 120
    assert marked == {str(framed / "marked" / f"{index}.png") for index in range(54)}


@pytest.mark.parametrize("has_frames", [True, False])
def test_a_long_audit_reports_a_strong_finding_early(has_frames, tmp_path, monkeypatch, capsys):
    images, labels = bars(520, classes=2, size=16)
    images[:] = images[np.random.default_rng(0).permutation(520)]
    images[(labels == 1) & has_frames, :, :2] = 0
    pages, audit = [], run._audit

    def after_the_first_look(*arguments):
        pages.extend(page.read_text() for page in tmp_path.glob("run/report.html"))
        return audit(*arguments)

    monkeypatch.setattr("shortcut_core.encoders.opening.open_backbone", stand_in_backbone)
    monkeypatch.setattr("shortcut_tools.auditing.first_look._FEWEST_PIXELS", 0)
    monkeypatch.setattr(run, "_audit", after_the_first_look)
    settings = {"backbone": "mine", "cues": "frame", "cache_dir": tmp_path / "cache"}
    result = shortcut_tools.audit((images, labels), out=tmp_path / "run", **settings)
    assert ("First verdict, from 120 images" in capsys.readouterr().err) == has_frames
    assert ["First verdict" in page for page in pages] == [True] * has_frames
    assert (result.findings[0].status == "found") == has_frames
    assert "First verdict" not in (tmp_path / "run/report.html").read_text()


def test_a_first_verdict_takes_more_images_for_the_cues_that_could_lead(tmp_path, monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(520) % 2
    images = rng.integers(60, 160, (520, 16, 16, 1), np.uint8).repeat(3, 3)
    images[(labels == 1) & (rng.random(520) < 0.5), :, :2] = 0
    looks, cached_audit = [], first_look.cached_audit

    def recorded(*arguments, **keywords):
        looks.append((keywords["images"], keywords["cues"]))
        return cached_audit(*arguments, **keywords)

    monkeypatch.setattr("shortcut_core.encoders.opening.open_backbone", stand_in_backbone)
    monkeypatch.setattr(first_look, "_FEWEST_PIXELS", 0)
    monkeypatch.setattr(first_look, "cached_audit", recorded)
    settings = {"backbone": "mine", "cues": "frame,color", "cache_dir": tmp_path / "cache"}
    shortcut_tools.audit((images, labels), out=tmp_path / "run", **settings)
    assert looks == [(120, ["frame", "color"]), (240, ["frame"])]


@pytest.mark.parametrize(
    ("name", "strength", "first"),
    [("a", 0.8, "words"), ("b", 0.8, "words"), ("c", 0.8, "cluster"), ("a", 0.3, "cluster")],
)
def test_a_strong_phrase_for_a_class_of_the_clusters_is_named_before_them(name, strength, first):
    clusters = Finding("cluster", "data", "found", "", 1.0, classes=("a", "b"), headline="kinds")
    phrase = Finding("words", "data", "found", "", strength, classes=(name,), phrase="on snow")
    findings = (dataclasses.replace(clusters, counts={"a": [9, 0], "b": [1, 8]}), phrase)
    named = [finding.cue for finding in Audit(SimpleNamespace(findings=findings)).main_findings]
    assert named[0] == first and sorted(named) == ["cluster", "words"]


def test_fail_above_sets_the_exit_status(framed, tmp_path):
    command = ["audit", str(framed), "--cues=frame,exposure", f"--out={tmp_path}"]
    with pytest.raises(SystemExit) as stopped:
        main([*command, "--fail_above=0.5"])
    assert stopped.value.code == 3
    main([*command, "--fail_above=0.95"])
    main([*command, "--fail_above=0", "--allow=frame"])


@pytest.mark.parametrize(
    ("count", "cues", "status"),
    [(12, "", 3), (120, "color", 3), (120, "color,exposure", 3), (120, "exposure", 0)],
)
def test_what_could_not_be_checked_does_not_pass(count, cues, status, tmp_path):
    grey = bars(count, classes=2)
    assert shortcut_tools.audit(grey, cues=cues, fail_above=1, out=tmp_path).exit_status == status


def test_a_misread_model_gets_no_verdict_and_does_not_pass(framed, tmp_path):
    def reversed_outputs(images):
        return follows_the_frame(images)[:, ::-1]

    settings = {"cues": "frame,color", "fail_above": 1, "out": tmp_path}
    result = shortcut_tools.audit(framed, reversed_outputs, **settings)
    assert set(statuses(result, "model").values()) == {"not_checked"}
    assert "no verdict" in result.results["finding"] and "--classes=plain,marked" in result.summary
    assert result.exit_status == 3


def test_a_model_is_scored_by_class_on_the_users_own_split(tmp_path):
    images, labels = bars(300, classes=2)
    unseen = bars(200, classes=2, seed=1)[0][::2]
    data = from_arrays(images, labels, validation=(unseen, np.arange(100) < 5))
    model = Linear.fit(images, labels).as_keras()
    held_out = shortcut_tools.audit(data, model, cues="exposure", out=tmp_path).results["held_out"]
    assert (held_out["split"], held_out["balanced_accuracy"]) == ("validation", 0.5)


def test_a_patient_in_two_splits_is_reported_and_never_named(framed, tmp_path):
    with (tmp_path / "data.csv").open("w") as file:
        print("path,label,split,patient_id,Patient Name", file=file)
        for index in range(120):
            label, split = CLASSES[index // 60], "test" if index % 5 == 0 else "train"
            path = framed / label / f"{index}.png"
            print(
                path,
                label,
                split,
                f"SECRET{index // 10}",
                f"SECRET {index // 10}",
                sep=",",
                file=file,
            )
    out = tmp_path / "out"
    result = shortcut_tools.audit(
        tmp_path / "data.csv", follows_the_frame, cues="attribute", out=out
    )
    found = [f["sentence"] for f in result.results["findings"] if f["status"] == "found"]
    assert sum("12 values of patient_id" in sentence for sentence in found) == 1
    for name in ("report.html", "results.json", "findings.csv"):
        assert "secret" not in (out / name).read_text().lower()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cues": "logo"}, "no cue 'logo'"),
        ({"fail_above": 50}, "from 0 to 1"),
        ({"epochs": 3}, "no setting 'epochs'"),
        ({"classes": "a,b"}, "Give --model"),
        ({"model": "missing.onnx"}, "does not exist"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(framed, tmp_path, settings, words):
    with pytest.raises(UserError, match=words):
        shortcut_tools.audit(framed, out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_the_verb_keeps_its_name_and_its_help_needs_no_tensorflow():
    program = (
        "import sys, shortcut_core.audit.data, shortcut_tools.cli as cli, shortcut_tools;"
        "cli.main(['audit', '--help']); cli.main(['list', 'cues']);"
        "assert callable(shortcut_tools.audit) and 'tensorflow' not in sys.modules"
    )
    printed = python("-c", program, cwd=ROOT).stdout
    assert "--fail_above" in printed and "--epochs" not in printed and "overlay  " in printed


@slow
def test_photographs_are_audited_with_a_pretrained_backbone(tmp_path):
    pretrained("resnet18")
    images, labels, _ = planted("background", (30, 30))
    settings = {"image_size": 96, "cues": "background,concept", "language_model": "none"}
    shortcut_tools.audit((images, labels), out=tmp_path, **settings)
    results = json.loads((tmp_path / "results.json").read_text())
    first = results["findings"][0]
    assert (results["backbone"], first["cue"], first["status"]) == (
        "resnet18",
        "background",
        "found",
    )
