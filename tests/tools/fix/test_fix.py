"""`shortcut fix` from end to end, on small images whose tint gives their class away."""

import json
import re
import shlex
import subprocess
import sys
import time

import keras
import numpy as np
import pytest
from model_files import Linear
from scipy.ndimage import gaussian_filter
from shapes import GREEN, RED, shapes
from tinted import QUICK, SIDE, save_backbone, tinted, tinted_data

import shortcut_tools
from helpers import ROOT, save_image, slow
from shortcut_core import from_arrays
from shortcut_core.base.errors import UserError
from shortcut_core.encoders.backbone_types import Backbone, BackboneModels, TextTower
from shortcut_tools import cli
from shortcut_tools.fixing.own_model import load_own_model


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
    return frozen(tinted_data(1.0), remove="color")


def test_a_named_cue_is_removed_though_every_image_has_it(refitted):
    before, after = worst_groups(refitted)
    assert before < 0.4 and after > 0.85
    assert refitted.results["repair"]["approach"] == "head"
    assert "color" in refitted.results["repair"]["removed"]
    statuses = [model["reliance"]["color"]["status"] for model in refitted.models.values()]
    assert statuses == ["found", "clear"]
    assert (refitted.results["verdict"], refitted.results["repair"]["evidence"]) == (
        "repaired",
        "user",
    )
    assert "Use models/fixed: on the " in refitted.results["finding"]


def test_with_no_evidence_it_keeps_the_baseline_and_asks(frozen, refitted):
    data = tinted_data(1.0)
    result = frozen(data, min_group_size=3)
    results, test = result.results, data.splits["test"]
    assert results["verdict"] == "undecided" and result.models["fixed"] == result.models["baseline"]
    assert results["finding"].endswith("Is the color part of what defines the classes?")
    assert exported_accuracy(result, "alternative", test) == refitted.models["fixed"]["accuracy"]
    yes, no = (shlex.split(line) for line in result.summary.splitlines() if "shortcut fix" in line)
    assert yes[-1].startswith("--allow=color") and no[-1] == "--remove=color"
    for words in (yes, no):
        assert "--min_group_size=3" in words and any("--backbone=" in word for word in words)
    card = json.loads((result.folder / "models/fixed/model_card.json").read_text())
    assert card["verdict"] == card["warning"] == results["finding"]


def test_real_images_are_evidence_and_all_of_them_serve_the_proof(frozen):
    images, labels, columns = tinted(400, 0.96, 0)
    results = frozen((images, labels), baseline_head="logistic").results
    proof = results["proof"]
    assert results["repair"]["evidence"] == "images" and proof["gain"] > 0.05
    assert results["verdict"] == ("repaired" if proof["interval"][0] > 0 else "likely_repaired")
    assert proof["against"]["after"]["images"] == np.sum((columns["tint"] == "red") != labels)
    assert proof["cross_validated"] == results["data"]["splits"]["train"]
    assert len(re.split(r"[.?] (?=[A-Z])", results["finding"])) <= 3


@slow
def test_a_texture_that_is_the_class_is_not_removed(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    noise = [gaussian_filter(rng.normal(size=(24, 24)), (1.5, 0.8)[label]) for label in labels]
    images = np.uint8([np.clip(128 + 40 * one / one.std(), 0, 255) for one in noise])[..., None]
    result = shortcut_tools.fix((images, labels), out=tmp_path, **QUICK | {"epochs": 2})
    assert result.results["verdict"] == "undecided"
    assert result.models["fixed"] == result.models["baseline"]


@pytest.mark.parametrize("share", [pytest.param(0.95, marks=slow), 1.0])
def test_a_small_mark_on_grey_images_is_removed_by_default(share, tmp_path):
    def scans(count, share, seed):
        """A faint bar is the class. The token comes with a brighter exposure."""
        rng, labels = np.random.default_rng(seed), np.arange(count) % 2
        is_marked = np.where(rng.random(count) < share, labels, 1 - labels) == 1
        images = gaussian_filter(rng.normal(110, 25, (count, 40, 40)), (0, 1, 1))
        images[labels == 1, 18:22, 8:32] += 7
        for image in (images[index] for index in np.flatnonzero(is_marked)):
            top, left = rng.choice([2, 30]), rng.integers(2, 30)
            image[top : top + 8, left : left + 8] = 255 * (np.indices((8, 8)).min(0) % 3 == 0)
        return np.uint8(np.clip(images, 0, 255))[..., None], labels, {"token": is_marked}

    inputs = keras.Input((40, 40, 1))
    means = keras.layers.Flatten()(keras.layers.AveragePooling2D(4)(inputs))
    peak = keras.layers.GlobalMaxPooling2D()(inputs)
    keras.Model(inputs, keras.layers.Concatenate()([means, peak])).save(tmp_path / "body.keras")
    data = from_arrays(*scans(300, share, 0)[:2], test=scans(200, 0.5, 1))
    settings = {"backbone": tmp_path / "body.keras", "input_range": "unit", "proof_images": 30}
    result = shortcut_tools.fix(data, out=tmp_path / "run", strategy="single", **settings)
    assert result.results["repair"]["evidence"] == "mark"
    before, after = worst_groups(result)
    assert before < 0.3 and after > 0.7


def test_with_a_text_encoder_the_class_names_are_evidence(frozen, monkeypatch):
    """The encoder's features are a few means of the pixels, and two words name the stripes."""
    stripes = np.zeros((2, SIDE, SIDE, 3))
    stripes[0, 3:7:2, 3:7], stripes[1, 3:7, 3:7:2] = 1, 1
    tint = np.broadcast_to([0.05, 0, -0.05], (1, SIDE, SIDE, 3))
    rest = np.random.default_rng(0).normal(0, 0.1, (13, SIDE, SIDE, 3))
    kernel = np.vstack([stripes, tint, rest]).reshape(16, -1).T

    def build():
        images, dense = keras.Input((SIDE, SIDE, 3)), keras.layers.Dense(16)
        features = dense(keras.layers.Flatten()(images))
        dense.set_weights([kernel, -0.47 * kernel.sum(0)])
        return BackboneModels(
            keras.Model(images, features), keras.Model(images, [features, images])
        )

    def encode(sentences):
        words = [text.split()[-1] if text else "" for text in sentences]
        return np.eye(16, dtype=np.float32)[[{"rows": 0, "columns": 1}.get(w, 15) for w in words]]

    backbone = Backbone(
        "words", "words", (SIDE, SIDE, 3), build, TextTower("text", lambda: encode, 1, 0)
    )
    monkeypatch.setattr("shortcut_core.encoders.opening.open_backbone", lambda *_: backbone)
    named, unnamed = (
        frozen(tinted_data(1.0), class_names=names, repairs="class_names")
        for names in ("0=rows,1=columns", "0=first,1=second")
    )
    repair = named.results["repair"]
    assert (repair["evidence"], repair["method"]) == ("names", "class_names")
    assert worst_groups(named)[1] > 0.8 and unnamed.results["verdict"] == "undecided"


def test_the_inferred_groups_are_the_true_ones(refitted):
    for metrics in refitted.models.values():
        inferred = metrics["real_groups"]["by_class"]
        sides = [side for own in inferred.values() for side in own.values()]
        assert sorted(side["accuracy"] for side in sides) == pytest.approx(
            sorted(metrics["group_accuracy"].values()), abs=0.06
        )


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
    other = frozen(tinted_data(1.0, test_seed=9), remove="color")
    assert other.results["repair"] == refitted.results["repair"]
    for ours, theirs in zip(
        *(r.load_model("fixed").weights for r in (other, refitted)), strict=True
    ):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


@slow
def test_streamed_features_and_a_sample_of_the_images_repair_as_well(frozen, refitted, monkeypatch):
    monkeypatch.setattr("shortcut_core.methods.last_layer._IMAGES_IN_MEMORY", 150)
    result = frozen(tinted_data(1.0), repair_images=200, remove="color")
    before, after = worst_groups(result)
    assert before == pytest.approx(worst_groups(refitted)[0], abs=0.03) and after > 0.8
    assert not list(result.folder.rglob("features.npy"))


def test_with_no_shortcut_the_fixed_model_is_the_baseline(frozen):
    result = frozen(tinted_data(0.5))
    assert result.results["repair"]["approach"] == "none"
    assert result.models["fixed"] == result.models["baseline"]
    assert result.results["verdict"] == "no_shortcut"
    assert result.summary.startswith("No shortcut was found")


@slow
def test_a_published_method_competes_when_it_is_named(frozen):
    data = tinted_data(0.9, with_column=True)
    repair = frozen(data, groups="tint", repairs="dfr,group_dro", epochs=1).results["repair"]
    assert {one["method"] for one in repair["search"]["best"]} == {"dfr", "group_dro"}
    assert repair["method"] == max(repair["search"]["best"], key=lambda one: one["score"])["method"]


@pytest.mark.parametrize("counts", [(300, 10), (4, 4)])
def test_what_was_not_checked_is_not_called_clear(frozen, counts):
    images = tinted(2 * sum(counts), 0.5, 0)[0][::2]
    results = frozen((images, np.repeat([0, 1], counts))).results
    assert results["verdict"] == "undecided"
    assert "too few images to check any cue" in results["finding"]
    assert counts == (4, 4) or "It never gets '1' right" in results["finding"]


@slow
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
    assert result.results["verdict"] in ("not_repaired", "partly_repaired")


@slow
def test_an_allowed_cue_stays_and_the_report_says_what_that_costs(
    frozen, refitted, tmp_path, capsys
):
    result = frozen(tinted_data(1.0), allow="color,exposure,background")
    assert result.results["repair"]["left"]["color"] == "It is in --allow."
    assert result.results["verdict"] == "not_repaired"
    assert "with care: it falls from 100% on validation images" in result.results["finding"]
    image = save_image(tmp_path / "one.png", tinted(2, 1.0, 0)[0][0])
    for run, is_repeated in ((result, True), (refitted, False)):
        capsys.readouterr()
        shortcut_tools.predict(run.folder / "models/fixed", image)
        assert ("it falls from" in capsys.readouterr().err) == is_repeated


@pytest.mark.parametrize("level", ["groups", "examples"])
def test_groups_or_examples_repair_what_no_swap_is_allowed_to(frozen, level):
    allow = "color,exposure,background"
    if level == "groups":
        result = frozen(tinted_data(0.95, with_column=True), allow=allow, groups="tint")
    else:
        result = frozen(tinted_data(1.0), allow=allow, examples=tinted(20, 0.0, 5)[:2])
        # The baseline is judged as it is: it never saw the examples, and gets them all wrong.
        assert result.results["repair"]["search"]["plain"]["score"] < 0.6
    before, after = worst_groups(result)
    assert "color" not in result.results["repair"]["removed"]
    assert after > max(0.7, before + 0.1)


@slow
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
    settings = {k: v for k, v in QUICK.items() if k != "network"} | {
        "epochs": 40,
        "remove": "color",
    }
    result = shortcut_tools.fix(data, tmp_path / "mine.keras", out=tmp_path / "run", **settings)
    own_accuracy = np.mean(original(test.images[:]).argmax(1) == test.labels)
    assert result.models["baseline"]["accuracy"] == pytest.approx(own_accuracy)
    before, after = worst_groups(result)
    assert before < 0.2 and after > 0.7
    assert exported_accuracy(result, "fixed", test) == pytest.approx(
        result.models["fixed"]["accuracy"]
    )


@slow
def test_a_model_that_cannot_be_trained_is_compared_with_new_ones(frozen):
    data = tinted_data(1.0)
    original = Linear.fit(data.splits["train"].images[:], data.splits["train"].labels)
    result = frozen(data, model=lambda images: original(np.rint(255 * images)), remove="color")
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
    monkeypatch.setitem(load_own_model.__globals__, "SMALL_FLOPS", 0)
    data = tinted_data(1.0)
    model = Linear.fit(data.splits["train"].images[:], data.splits["train"].labels).as_keras()
    result = shortcut_tools.fix(data, model, out=tmp_path, strategy="single", remove="color")
    assert result.results["repair"]["approach"] == "head"
    assert worst_groups(result)[1] > 0.85
    assert exported_accuracy(result, "fixed", data.splits["test"]) > 0.85


@slow
def test_a_killed_fix_resumes_to_the_same_figures(tmp_path, capsys, optimized):
    for split, part in {"train": tinted(300, 1.0, 0), "test": tinted(100, 0.5, 1)}.items():
        for index, (image, label) in enumerate(zip(*part[:2], strict=True)):
            save_image(tmp_path / "data" / split / ["<b>", "=down"][label] / f"{index}.png", image)
    flags = [
        f"--{name}={value}" for name, value in (QUICK | {"epochs": 16, "remove": "color"}).items()
    ]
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
