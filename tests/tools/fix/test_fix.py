"""`shortcut fix` from end to end, on small images whose tint gives their class away."""

import json
import subprocess
import sys
import time

import keras
import numpy as np
import pytest
from model_files import Linear
from shapes import GREEN, RED, shapes
from tinted import QUICK, SIDE, save_backbone, tinted, tinted_data

import shortcut_tools
from helpers import ROOT, save_image
from shortcut_core import from_arrays
from shortcut_core.base.errors import UserError
from shortcut_tools import cli
from shortcut_tools.fix.own_model import load_own_model


def worst_groups(result):
    return [result.models[name]["worst_group_accuracy"] for name in ("baseline", "fixed")]


def exported_accuracy(result, name, split):
    logits = result.load_model(name)(split.images[:] / np.float32(255), training=False)
    return np.mean(np.argmax(logits, 1) == split.labels)


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    """Runs `fix` over a frozen backbone."""
    folder = tmp_path_factory.mktemp("frozen")
    settings = {k: v for k, v in QUICK.items() if k != "network"}
    settings |= {"backbone": save_backbone(folder / "pixels.keras"), "input_range": "unit"}

    def run(data, **more):
        return shortcut_tools.fix(data, out=tmp_path_factory.mktemp("run"), **settings | more)

    return run


@pytest.fixture(scope="module")
def refitted(frozen):
    return frozen(tinted_data(1.0))


def test_a_head_is_repaired_when_every_image_has_the_cue(refitted):
    before, after = worst_groups(refitted)
    assert before < 0.4 and after > 0.85
    assert refitted.results["repair"]["approach"] == "head"
    assert "color" in refitted.results["repair"]["removed"]
    statuses = [model["reliance"]["color"]["status"] for model in refitted.models.values()]
    assert statuses == ["found", "clear"]
    assert refitted.summary.startswith("The repair cut the model's reliance on the color")


def test_the_inferred_groups_are_the_true_ones(refitted):
    for metrics in refitted.models.values():
        inferred = metrics["real_groups"]["by_class"]
        sides = [side for own in inferred.values() for side in own.values()]
        assert sorted(side["accuracy"] for side in sides) == pytest.approx(
            sorted(metrics["group_accuracy"].values()), abs=0.06
        )
    assert "real held-out images that go against it" in refitted.summary


def test_predict_marks_images_unlike_any_in_training(refitted, tmp_path):
    usual = tinted(100, 1.0, 7)[0]
    noise = np.random.default_rng(0).integers(256, size=usual[0].shape, dtype=np.uint8)
    for index, image in enumerate([np.zeros_like(noise), noise, *usual]):
        save_image(tmp_path / f"{index:03}.png", image)
    found = shortcut_tools.predict(refitted.folder / "models/fixed", tmp_path, mark_unfamiliar=True)
    marks = [one.unfamiliar for one in found]
    assert marks[:2] == [True, True] and sum(marks[2:]) <= 3


def test_both_exports_score_as_reported(refitted):
    test = tinted_data(1.0).splits["test"]
    for name, metrics in refitted.models.items():
        assert exported_accuracy(refitted, name, test) == pytest.approx(metrics["accuracy"])


def test_other_test_images_change_nothing_in_the_repair(frozen, refitted):
    other = frozen(tinted_data(1.0, test_seed=9))
    assert other.results["repair"] == refitted.results["repair"]
    for ours, theirs in zip(
        *(r.load_model("fixed").weights for r in (other, refitted)), strict=True
    ):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


def test_streamed_features_and_a_sample_of_the_images_repair_as_well(frozen, refitted, monkeypatch):
    monkeypatch.setattr("shortcut_core.methods.last_layer._HELD_IMAGES", 150)
    result = frozen(tinted_data(1.0), repair_images=200)
    before, after = worst_groups(result)
    assert before == pytest.approx(worst_groups(refitted)[0], abs=0.03) and after > 0.8
    assert not list(result.folder.rglob("features.npy"))


def test_with_no_shortcut_the_fixed_model_is_the_baseline(frozen):
    result = frozen(tinted_data(0.5))
    assert result.results["repair"]["approach"] == "none"
    assert result.models["fixed"] == result.models["baseline"]
    assert result.summary.startswith("No repair was made")


def test_a_published_method_competes_when_it_is_named(frozen):
    data = tinted_data(0.9, with_column=True)
    repair = frozen(data, groups="tint", repairs="dfr,group_dro", epochs=1).results["repair"]
    assert {one["method"] for one in repair["search"]["best"]} == {"dfr", "group_dro"}
    assert repair["method"] == max(repair["search"]["best"], key=lambda one: one["score"])["method"]


@pytest.mark.parametrize("counts", [(300, 10), (4, 4)])
def test_what_was_not_checked_is_not_called_clear(frozen, counts):
    images = tinted(2 * sum(counts), 0.5, 0)[0][::2]
    summary = frozen((images, np.repeat([0, 1], counts))).results["finding"]
    assert "too few images to check any cue" in summary and "no cue to remove" not in summary
    assert counts == (4, 4) or summary.startswith("The fixed model never ")


def test_a_model_that_still_follows_the_hue_is_not_called_repaired(tmp_path):
    """Nothing but the hue tells these classes, and the repair's swap moves only a part of it."""
    discs = (("disc", RED), ("disc", GREEN))
    data = from_arrays(
        *shapes(*discs, 100, side=16, noise=4, ground=93),
        test=shapes(*discs, 30, 1, side=16, noise=4, ground=93),
    )
    result = shortcut_tools.fix(data, out=tmp_path, **QUICK | {"remove": "color", "epochs": 20})
    pairs = [
        shapes((discs[0][0], color), discs[1], 50, 2, side=16, noise=4, ground=93)[0][:50]
        for color in (RED, GREEN)
    ]
    red, green = (np.argmax(result.load_model("fixed")(x / np.float32(255)), 1) for x in pairs)
    assert np.mean(red != green) > 0.8
    assert result.models["fixed"]["reliance"]["color"]["status"] == "found"
    assert "still follows the color" in result.summary and "The repair cut" not in result.summary


def test_an_allowed_cue_stays_and_the_report_says_what_that_costs(
    frozen, refitted, tmp_path, capsys
):
    result = frozen(tinted_data(1.0), allow="color,exposure,background")
    assert result.results["repair"]["left"]["color"] == "It is in --allow."
    assert result.summary.startswith("The fixed model falls from")
    assert "still followed: the color" in result.summary
    assert "Then run `shortcut fix DATA --examples=FOLDER`" in result.summary
    image = save_image(tmp_path / "one.png", tinted(2, 1.0, 0)[0][0])
    for run, is_repeated in ((result, True), (refitted, False)):
        capsys.readouterr()
        shortcut_tools.predict(run.folder / "models/fixed", image)
        assert ("says: The fixed model falls from" in capsys.readouterr().err) == is_repeated


@pytest.mark.parametrize("level", ["groups", "examples"])
def test_groups_or_examples_repair_what_no_swap_is_allowed_to(frozen, level):
    allow = "color,exposure,background"
    if level == "groups":
        result = frozen(tinted_data(0.95, with_column=True), allow=allow, groups="tint")
    else:
        result = frozen(tinted_data(1.0), allow=allow, examples=tinted(20, 0.0, 5)[:2])
    before, after = worst_groups(result)
    assert result.results["repair"]["removed"] == []
    assert after > max(0.7, before + 0.1)


def test_marks_from_the_audit_s_page_lead_the_repair(frozen, tmp_path):
    data, rows = tinted_data(1.0), ["path,label,color"]
    train = data.splits["train"]
    for n, (image, label) in enumerate(zip(train.images[:8], train.labels, strict=False)):
        path = save_image(tmp_path / f"{n}.png", image)
        rows.append(f"{path},{data.classes[label]},{'yes' if label else 'no'}")
    (tmp_path / "marks.csv").write_text("\n".join(rows))
    repair = frozen(data, examples=tmp_path / "marks.csv").results["repair"]
    assert (repair["examples"], repair["approach"]) == (8, "head")
    assert "color" in repair["removed"]


def test_a_users_model_is_the_baseline_and_is_repaired(tmp_path):
    data = tinted_data(1.0)
    train, test = data.splits["train"], data.splits["test"]
    original = Linear.fit(train.images[:], train.labels)
    original.as_keras("softmax").save(tmp_path / "mine.keras")
    settings = {k: v for k, v in QUICK.items() if k != "network"} | {"epochs": 40}
    result = shortcut_tools.fix(data, tmp_path / "mine.keras", out=tmp_path / "run", **settings)
    own_accuracy = np.mean(original(test.images[:]).argmax(1) == test.labels)
    assert result.models["baseline"]["accuracy"] == pytest.approx(own_accuracy)
    before, after = worst_groups(result)
    assert before < 0.2 and after > 0.7
    assert exported_accuracy(result, "fixed", test) == pytest.approx(
        result.models["fixed"]["accuracy"]
    )


def test_a_model_that_cannot_be_trained_is_compared_with_new_ones(frozen):
    data = tinted_data(1.0)
    original = Linear.fit(data.splits["train"].images[:], data.splits["train"].labels)
    result = frozen(data, model=lambda images: original(np.rint(255 * images)))
    test = data.splits["test"]
    right = original(test.images[:]).argmax(1) == test.labels
    assert result.models["original"]["accuracy"] == pytest.approx(right.mean())
    assert result.models["original"]["reliance"]["color"]["status"] == "found"
    assert worst_groups(result)[1] > 0.85 and "Your model cannot be trained" in result.summary
    assert sorted(path.name for path in (result.folder / "models").iterdir()) == [
        "baseline",
        "fixed",
    ]


def test_a_large_model_keeps_its_features(tmp_path, monkeypatch):
    monkeypatch.setitem(load_own_model.__globals__, "_SMALL_FLOPS", 0)
    data = tinted_data(1.0)
    model = Linear.fit(data.splits["train"].images[:], data.splits["train"].labels).as_keras()
    result = shortcut_tools.fix(data, model, out=tmp_path, strategy="single")
    assert result.results["repair"]["approach"] == "head"
    assert worst_groups(result)[1] > 0.85
    assert exported_accuracy(result, "fixed", data.splits["test"]) > 0.85


def test_a_killed_fix_resumes_to_the_same_figures(tmp_path, capsys):
    for split, part in {"train": tinted(300, 1.0, 0), "test": tinted(100, 0.5, 1)}.items():
        for index, (image, label) in enumerate(zip(*part[:2], strict=True)):
            save_image(tmp_path / "data" / split / ["<b>", "=down"][label] / f"{index}.png", image)
    flags = [f"--{name}={value}" for name, value in (QUICK | {"epochs": 16}).items()]
    words = ["fix", str(tmp_path / "data"), *flags, "--checkpoint_seconds=0"]
    command = [
        sys.executable,
        ROOT / "scripts/shortcut_main.py",
        *words,
        f"--out={tmp_path}/killed",
    ]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not list(tmp_path.glob("killed/stages/fixed-*/check*")):
            time.sleep(0.005)
        process.kill()
    assert process.returncode != 0 and not (tmp_path / "killed/models/fixed").exists()
    results = []
    for name in ("killed", "unbroken"):
        cli.main([*words, f"--out={tmp_path / name}"])
        results.append(json.loads((tmp_path / name / "results.json").read_text()) | {"cost": None})
    assert results[0] == results[1]
    assert results[0]["repair"]["approach"] == "network"
    assert (
        results[0]["models"]["fixed"]["accuracy"]
        > results[0]["models"]["baseline"]["accuracy"] + 0.25
    )
    assert results[0]["finding"] in capsys.readouterr().out
    assert "<b>" not in (tmp_path / "killed/report.html").read_text()


def constant_model():
    images = keras.Input((SIDE, SIDE, 3))
    dense = keras.layers.Dense(2, kernel_initializer="zeros")
    return keras.Model(images, dense(keras.layers.Flatten()(images)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"remove": "logo"}, "no cue 'logo'"),
        ({"repairs": "magic"}, "--repairs has no 'magic'"),
        ({"remove": "color", "allow": "color"}, "both --remove and --allow"),
        ({"remove": "duplicates"}, "No training removes duplicates"),
        ({"remove": "concept"}, "needs a frozen --backbone"),
        ({"groups": "tint"}, "which the training images lack"),
        ({"examples": "nowhere"}, "--examples cannot be used: nowhere is neither"),
        ({"examples": tinted(200, 0.5, 2)[:2]}, "is a validation or test image"),
        ({"model": "any.keras", "network": "tiny_cnn"}, "Leave out --pretrained and --network"),
    ],
)
def test_mistakes_are_told_before_any_work(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        shortcut_tools.fix(tinted_data(1.0), out=tmp_path / "run", strategy="single", **settings)
    assert not (tmp_path / "run").exists()


def test_a_model_that_only_guesses_is_not_repaired(tmp_path):
    with pytest.raises(UserError, match="guess"):
        shortcut_tools.fix(tinted_data(1.0), constant_model(), out=tmp_path, strategy="single")
