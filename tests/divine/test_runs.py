"""Whole runs, through the Python API and the command line."""

import csv
import io
import json
from unittest import mock

import keras
import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import divine_tf
from divine_tf.cli import main
from helpers import bars, python, rendered, save_image, slow
from shortcut_core import UserError, from_arrays
from shortcut_core.runs import export

pytestmark = pytest.mark.saved_models

CLASSES = ["<script>document.write('pw'+'ned')</script>", "=1+1", "$\\bad{$"]
QUICK = {"preset": "smoke", "corruptions": False, "rounds": 1, "strategy": "single"}


def own_network(shape, classes):
    body = [
        keras.layers.Flatten(),
        keras.layers.Dropout(0.1),
        keras.layers.Dense(classes, "softmax"),
    ]
    return keras.Sequential(
        [keras.Input(shape), keras.layers.Conv2D(4, 3, activation="relu"), *body]
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    images, labels = bars(240)
    data = from_arrays(images, labels, {"side": np.arange(240) % 2}, classes=CLASSES)
    settings = {"methods": "divine,jacobian,random,ensemble", "ensemble_size": 2, "rounds": 2}
    settings |= {"preset": "smoke", "epochs": 5, "min_group_size": 5, "corruption_images": 4}
    settings |= {"strategy": "single", "out": tmp_path_factory.mktemp("run")}
    write = export.write_saved_model

    def only_those_served(folder, *arguments):
        """Tracing a SavedModel is slow, and the others are made in the same way."""
        is_served = any(f"-{name}" in folder.parent.name for name in ("divine", "ensemble"))
        return write(folder, *arguments) if is_served else folder.mkdir()

    with mock.patch.object(export, "write_saved_model", only_those_served):
        return divine_tf.train(data, own_network, **settings), data, settings


def test_every_method_learns_and_is_scored(run):
    models = run[0].models
    assert list(models) == ["baseline", "divine", "jacobian", "random", "ensemble"]
    for metrics in models.values():
        assert min(metrics["clean_accuracy"], metrics["worst_group_accuracy"]) > 0.9
        accuracies = [metrics["clean_accuracy"], *metrics["suppressed_accuracy"].values()]
        assert metrics["mean_accuracy"] == pytest.approx(np.mean(accuracies))
        assert metrics["own_gradient_accuracy"] == min(metrics["own_gradient_by_ranking"].values())
        assert len(metrics["error_by_corruption"]) == 15
    kernels = {run[0].load_model(name).get_weights()[0].tobytes() for name in list(models)[:4]}
    assert len(kernels) == 4
    assert list((run[0].folder / "tensorboard").glob("divine-*/events.*"))


def test_the_saved_model_matches_in_a_process_with_tensorflow_alone(run, tmp_path):
    result, images = run[0], bars(7, seed=5)[0]
    np.save(tmp_path / "images.npy", images)
    python(
        "-c",
        "import sys, numpy as np, tensorflow as tf\n"
        "for name in ('divine', 'ensemble'):\n"
        "    model = tf.saved_model.load(f'{sys.argv[1]}/models/{name}/saved_model')\n"
        "    serve = model.signatures['serving_default']\n"
        "    served = serve(images=np.load(f'{sys.argv[2]}/images.npy'))\n"
        "    np.savez(f'{sys.argv[2]}/{name}.npz', **served)",
        result.folder,
        tmp_path,
        PYTHONPATH="",
    )
    trained = own_network((12, 12, 1), 3)
    with np.load(next(result.folder.glob("stages/divine-*/weights.npz"))) as weights:
        trained.set_weights([weights[str(index)] for index in range(4)])
    served = np.load(tmp_path / "divine.npz")["probabilities"]
    np.testing.assert_allclose(served, trained(images / 255), atol=1e-5)
    np.testing.assert_allclose(
        served, softmax(result.load_model("divine")(images / 255), 1), atol=1e-5
    )
    members = softmax(result.load_model("ensemble")(images / 255), 2)
    np.testing.assert_allclose(
        np.load(tmp_path / "ensemble.npz")["member_probabilities"], members, atol=1e-5
    )
    np.testing.assert_allclose(
        np.load(tmp_path / "ensemble.npz")["probabilities"], members.mean(1), atol=1e-5
    )


def test_the_report_opens_with_the_finding_and_keeps_text_as_text(run, tmp_path):
    page = rendered(run[0].folder / "report.html", tmp_path)
    assert f'<p id="finding">{run[0].results["finding"]}</p>' in page
    assert (page.count('src="data:image/svg'), page.count('<table class="sheet"')) == (2, 3)
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_predict_labels_files_and_names_those_it_cannot_read(run, tmp_path, capsys):
    paths = [save_image(tmp_path / f"{n}.png", image) for n, image in enumerate(bars(3, seed=9)[0])]
    (broken := tmp_path / "broken.png").write_text("no")
    with pytest.raises(SystemExit):
        main(["predict", f"--model={run[0].folder}/models/divine", str(broken), *map(str, paths)])
    printed = capsys.readouterr()
    rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert [row["path"] for row in rows] == list(map(str, paths))
    assert [row["label"] for row in rows] == [CLASSES[0], "'=1+1", CLASSES[2]]
    assert "broken.png" in printed.err


def test_the_same_call_resumes_and_any_other_is_refused(run):
    result, data, settings = run
    again = divine_tf.train(data, own_network, **settings)
    assert again.models == result.models
    assert "steps" not in again.results["cost"]["seconds"]
    before = (result.folder / "results.json").read_bytes()
    with pytest.raises(UserError, match="--epochs=5, not 6"):
        divine_tf.train(data, own_network, **settings | {"epochs": 6})
    with pytest.raises(UserError, match="different data"):
        divine_tf.train(bars(240), own_network, **settings)
    with pytest.raises(UserError, match="different network"):
        divine_tf.train(data, **settings)
    assert (result.folder / "results.json").read_bytes() == before


@slow
def test_seeds_give_means_and_student_intervals(tmp_path, without_saved_models):
    result = divine_tf.train(
        bars(), own_network, **QUICK, methods="baseline", seeds=2, out=tmp_path
    )
    values = [seed["models"]["baseline"]["calibration_error"] for seed in result.results["seeds"]]
    assert len(set(values)) == 2
    assert result.models["baseline"]["calibration_error"] == pytest.approx(np.mean(values))
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert result.results["intervals"]["baseline"]["calibration_error"] == pytest.approx(expected)


@slow
def test_a_sweep_over_p_trains_the_baseline_once(tmp_path, capsys, without_saved_models):
    np.savez(tmp_path / "bars.npz", **dict(zip(("images", "labels"), bars(), strict=True)))
    flags = [f"--dataset={tmp_path}/bars.npz", "--preset=smoke", "--nocorruptions", "--rounds=1"]
    flags += ["--strategy=single"]
    main(["sweep", "--over=suppress_percent", "--values=1,10", f"--out={tmp_path}/out", *flags])
    assert "suppress_percent=" in capsys.readouterr().out
    runs = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    assert list(runs) == ["1", "10"]
    # After one round, the maps are the baseline's D at its dominant pixels, and 0 elsewhere.
    parts = runs["10"]["models"]["baseline"]["dominance"]
    assert parts["own"] > parts["maps"] == pytest.approx(parts["product"], rel=1e-3)
    assert len(list(tmp_path.glob("out/stages/baseline-*"))) == 1
    assert len(list(tmp_path.glob("out/stages/divine-*"))) == 2


def test_training_starts_from_a_pretrained_model_and_gives_it_a_new_head(
    tmp_path, without_saved_models
):
    (pretrained := own_network((10, 10, 3), 7)).save(tmp_path / "other.keras")
    settings = {
        "pretrained": tmp_path / "other.keras",
        "learning_rate": 1e-9,
        "methods": "baseline",
        "out": tmp_path / "run",
    }
    model = divine_tf.train(bars(), **QUICK, **settings).load_model("baseline")
    assert (model.input_shape, model.output_shape) == ((None, 10, 10, 3), (None, 3))
    np.testing.assert_allclose(model.get_weights()[0], pretrained.get_weights()[0], atol=1e-6)


@slow
def test_the_augmix_method_trains_another_model_than_the_baseline(tmp_path, without_saved_models):
    pytest.importorskip("keras_cv", reason="needs the cv extra")
    result = divine_tf.train(bars(), own_network, **QUICK, methods="augmix", out=tmp_path)
    baseline, augmix = (result.load_model(name).get_weights()[0] for name in result.models)
    assert not np.allclose(baseline, augmix)
