"""Whole runs, through the Python API and the command line."""

import json
import math
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

import diffdiv_tf
from diffdiv_tf import conditions, counterfactuals, scoring
from diffdiv_tf.cli import main
from diffdiv_tf.wcst import split_by_cues
from helpers import bars, rendered, save_image, shallow_denoiser, slow, smooth_network
from shortcut_core import UserError, from_arrays
from shortcut_core.data.loading import load_dataset
from shortcut_core.runs import export
from shortcut_core.training.network import stacked

QUICK = {"preset": "smoke", "strategy": "single"}
pytestmark = [
    pytest.mark.saved_models,
    pytest.mark.usefixtures("without_saved_models", "shallow_unet"),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """CelebA's layout, with brightness for Pale_Skin and a bar's place for Oval_Face."""
    root = tmp_path_factory.mktemp("celeba")
    images, oval = bars(320, classes=2, size=16, channels=3)
    pale = np.arange(320) // 2 % 2
    lines = ["320", "Male Oval_Face Pale_Skin "]
    for n, image in enumerate(images):
        save_image(root / f"img_align_celeba/{n:06}.jpg", image // 3 + 170 * pale[n])
        lines.append(f"{n:06}.jpg -1 {2 * oval[n] - 1:2} {2 * pale[n] - 1:2}")
    (root / "list_attr_celeba.txt").write_text("\n".join(lines))
    write = export.write_saved_model

    def only_one(folder, *arguments):
        """Tracing a SavedModel is slow, and the others are made in the same way."""
        return write(folder, *arguments) if "-diffusion" in folder.parent.name else folder.mkdir()

    with shallow_denoiser(), pytest.MonkeyPatch.context() as patch:
        for module in (export, counterfactuals):
            patch.setattr(module, "write_saved_model", only_one)
        return diffdiv_tf.train(
            "celeba", data_dir=root, out=tmp_path_factory.mktemp("run"), members=2, **QUICK
        )


def test_celeba_runs_every_condition_and_analysis(run, tmp_path):
    assert list(run.models) == ["baseline", "ood", "diffusion", "selected"]
    assert run.models["baseline"]["validation_accuracy"] > 0.9
    assert (
        run.models["ood"]["objective_values"]["div"]
        < run.models["baseline"]["objective_values"]["div"]
    )
    seed = run.results["seeds"][0]
    assert seed["fidelity"]["chosen"] in (10, 20)
    assert all(0 <= row["off_diagonal_fraction"] <= 1 for row in seed["fidelity"]["snapshots"])
    page = rendered(run.folder / "report.html", tmp_path)
    assert f'<p id="finding">{run.results["finding"]}</p>' in page
    assert (page.count('src="data:image/svg'), page.count('<table class="sheet"')) == (4, 2)


def test_the_exported_ensembles_agree_with_one_another(run):
    images = bars(5, size=16, channels=3)[0]
    logits = run.load_model("diffusion")(images / 255).numpy()
    loaded = tf.saved_model.load(str(run.folder / "models/diffusion/saved_model"))
    served = loaded.signatures["serving_default"](images=images)
    np.testing.assert_allclose(served["member_probabilities"], softmax(logits, 2), atol=1e-5)


def test_a_handful_of_examples_selects_the_members_that_get_them_right(tmp_path):
    """Member n always answers class n % 3, and the examples are all of class b."""
    members = [smooth_network((12, 12, 1), 3) for _ in range(5)]
    for n, member in enumerate(members):
        member.layers[-1].bias.assign(20 * np.eye(3)[n % 3])
    export.write_classifier(tmp_path / "all", stacked(members), "abc")
    images = bars(4)[0]
    for n, image in enumerate(images):
        save_image(tmp_path / f"few/b/{n}.png", image)
    result = diffdiv_tf.select(tmp_path / "all", tmp_path / "few", keep=2)
    assert result.results["members"] == [1, 4]
    expected = np.stack([members[n](images / 255) for n in (1, 4)], 1)
    chosen = keras.saving.load_model(tmp_path / "chosen/model.keras")
    np.testing.assert_allclose(chosen(images / 255), expected, atol=1e-5)
    with pytest.raises(UserError, match="exists"):
        diffdiv_tf.select(tmp_path / "all", tmp_path / "few")


@slow
def test_cues_with_groups_and_seeds_that_select_different_numbers_of_members(tmp_path, monkeypatch):
    selections = iter([[2], [0, 3]])
    monkeypatch.setattr(scoring, "select_as_in_paper", lambda *_: next(selections))
    images, labels = bars(320, classes=2)
    data = from_arrays(images, labels, {"side": np.arange(320) // 2 % 2})
    settings = {"cues": "label,side", "groups": "side", "conditions": "baseline", "seeds": 2}
    result = diffdiv_tf.train(data, smooth_network, **QUICK, out=tmp_path, **settings)
    assert result.models["selected"]["members"] == 1.5
    assert len(result.models["baseline"]["groups"]) == 4
    assert result.models["baseline"]["worst_group_accuracy"] > 0.9
    images = bars(5, size=16)[0] / 255
    np.testing.assert_allclose(
        result.load_model("selected")(images),
        result.load_model("baseline")(images)[:, 2:3],
        atol=1e-5,
    )


@slow
def test_data_without_cues_gives_diversity_and_groups_and_one_diffusion_model_serves_a_sweep(
    tmp_path,
):
    images, labels = bars(size=16)
    np.savez(tmp_path / "bars.npz", images=images, labels=labels, place=np.arange(120) % 2)
    flags = [
        f"--dataset={tmp_path}/bars.npz",
        "--preset=smoke",
        "--strategy=single",
        "--members=2",
        "--fidelity=5",
        "--fidelities=2",
        "--keep_fidelities",
        "--min_group_size=2",
        f"--out={tmp_path}/out",
    ]
    main(["sweep", "--over=gamma", "--values=0.01,20", "--objective=l2", *flags])
    runs = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    weak, strong = (run["models"]["diffusion"] for run in runs.values())
    assert strong["objective_values"]["l2"] < weak["objective_values"]["l2"]
    assert weak["worst_group_accuracy"] > 0.9
    assert len(list(tmp_path.glob("out/stages/diffusion_to_step_5-*"))) == 1
    results = json.loads((tmp_path / "out/gamma=20/results.json").read_text())
    fidelity = results["seeds"][0]["fidelity"]
    assert (fidelity["chosen"], [row["fidelity"] for row in fidelity["snapshots"]]) == (5, [2, 5])
    assert len(list(tmp_path.glob("out/stages/baseline-*"))) == 1
    with pytest.raises(UserError, match="--cues"):
        diffdiv_tf.train(from_arrays(images, labels), conditions="ood", out=tmp_path / "no")


def test_pretrained_members_share_a_body_and_differ_in_their_heads(tmp_path):
    (pretrained := smooth_network((16, 16, 1), 3)).save(tmp_path / "mine.keras")
    settings = {"pretrained": tmp_path / "mine.keras", "learning_rate": 1e-9, "members": 2}
    result = diffdiv_tf.train(
        bars(), **QUICK, conditions="baseline", out=tmp_path / "run", **settings
    )
    first, second = np.array(result.load_model("baseline").get_weights(), object).reshape(2, 4)
    np.testing.assert_allclose([first[0], second[0]], [pretrained.get_weights()[0]] * 2, atol=1e-6)
    assert not np.allclose(first[2], second[2], atol=1e-3)


def test_ood_share_counts_the_real_images(monkeypatch):
    monkeypatch.setattr(conditions, "train_ensemble", train_ensemble := mock.Mock())
    settings = diffdiv_tf.DiffDivSettings(cues="label,side", ood_share=0.3)
    data = from_arrays(*bars(320, classes=2), {"side": np.arange(320) // 2 % 2})
    dataset = split_by_cues(load_dataset(settings, data), settings)
    conditions.fit_ood(mock.Mock(dataset=dataset, config=lambda _: settings))
    unlabelled = train_ensemble.call_args.args[2]
    assert unlabelled.images.shape[0] == math.ceil(0.3 * len(dataset.splits["train"]))
