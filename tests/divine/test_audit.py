import keras
import numpy as np
import pytest
from model_files import Linear, dots

import divine_tf
import shortcut_tools
from helpers import bars, save_image
from shortcut_core import UserError, from_arrays
from shortcut_core.data.images.interventions import plant_patch


def linear_model(images, labels, scale, offset, activation):
    """Least squares on inputs of another range than the project's."""
    flat = (images.reshape(len(images), -1) / 255) * scale + offset
    centred = flat - flat.mean(0)
    targets = 10 * np.eye(3)[labels]
    kernel = np.linalg.solve(centred.T @ centred + scale**2 * np.eye(144), centred.T @ targets)
    dense = keras.layers.Dense(3, activation)
    model = keras.Sequential([keras.Input((12, 12, 1)), keras.layers.Flatten(), dense])
    model.set_weights([kernel, -flat.mean(0) @ kernel])
    return model


@pytest.mark.parametrize(
    ("corner", "scale", "offset", "activation"),
    [((0, 0), 1, 0, None), ((5, 7), 255, 0, "softmax"), ((10, 3), 2, -1, "softmax")],
)
def test_a_planted_patch_comes_first_and_draws_a_warning(
    tmp_path, corner, scale, offset, activation
):
    images, labels = bars(300)
    planted = plant_patch(images[np.random.default_rng(0).permutation(300)], labels, corner)
    linear_model(planted, labels, scale, offset, activation).save(tmp_path / "model.keras")
    settings = {"corruptions": False, "out": tmp_path / "audit"}
    results = divine_tf.audit(tmp_path / "model.keras", (planted, labels), **settings).results
    first = results["regions"][0]
    # Three classes need only the patch's top row, which two windows hold.
    assert first["top"] in (corner[0] - 1, corner[0]) and first["left"] == corner[1]
    assert "shortcut" in results["warnings"][0]
    page = (tmp_path / "audit" / "report.html").read_text(encoding="utf-8")
    assert "dominance map" in page and "<code>region</code> in the data" in page
    curves = results["models"]["audited"]
    assert curves["dominant_removed_accuracy"]["3"] < curves["random_removed_accuracy"]["3"] - 0.3


def test_an_honest_model_draws_none_and_is_left_as_it_was(tmp_path):
    images, labels = bars(300)
    model = linear_model(images, labels, 255, 0, "softmax")
    result = divine_tf.audit(model, (images, labels), corruption_images=6, out=tmp_path)
    assert result.results["warnings"] == []
    assert result.results["input_range"] == "byte"
    assert result.models["audited"]["clean_accuracy"] == 1
    np.testing.assert_allclose(np.sum(model(images[:4]), 1), 1, rtol=1e-5)


def test_a_failing_group_is_named(tmp_path):
    images, labels = bars(300)
    model = linear_model(images, labels, 1, 0, None)
    place = np.where(np.arange(300) < 30, "indoors", "outdoors")
    test = (
        np.where((place == "indoors")[:, None, None, None], images[::-1], images),
        labels,
        {"place": place},
    )
    data = from_arrays(*bars(90, seed=1), {"place": place[:90]}, test=test)
    [warning] = divine_tf.audit(model, data, corruptions=False, out=tmp_path).results["warnings"]
    assert "place=indoors" in warning


def test_a_model_file_that_carries_code_is_refused(tmp_path):
    marker = str(tmp_path / "ran")
    layer = keras.layers.Lambda(lambda x: (open(marker, "w").close(), x)[1], output_shape=(3,))
    keras.Sequential([keras.Input((3,)), layer]).save(tmp_path / "code.keras")
    (tmp_path / "ran").unlink(missing_ok=True)
    with pytest.raises(UserError, match="safely"):
        divine_tf.audit(tmp_path / "code.keras", bars(), out=tmp_path / "audit")
    assert not (tmp_path / "ran").exists()


def test_a_model_with_no_gradient_is_refused_here_and_audited_without_maps_there(tmp_path):
    data = bars(90)
    inputs = keras.Input((12, 12, 1))
    model = keras.Model(inputs, Linear.fit(*data).as_keras()(keras.ops.stop_gradient(inputs)))
    with pytest.raises(UserError, match="no gradient"):
        divine_tf.audit(model, data, out=tmp_path / "divine")
    result = shortcut_tools.audit(data, model, cues="exposure", out=tmp_path / "shortcut")
    assert result.model_findings and "dominance" not in result.report.read_text(encoding="utf-8")


def audited(model, data, tmp_path):
    return divine_tf.audit(model.as_keras(), data, corruptions=False, out=tmp_path)


def test_folders_numbered_past_nine_are_read_in_keras_s_order(tmp_path):
    names, (images, labels) = sorted(map(str, range(12))), dots(240, 12)
    for n, (image, label) in enumerate(zip(images, labels, strict=True)):
        save_image(tmp_path / "data" / names[label] / f"{n}.png", image)
    model = Linear.fit(images, labels)
    result = audited(model, tmp_path / "data", tmp_path / "a")
    assert result.models["audited"]["clean_accuracy"] == 1
    shuffled = Linear(model.shape, model.kernel[:, ::-1], model.bias[::-1])
    result = audited(shuffled, tmp_path / "data", tmp_path / "b")
    assert "probably misread" in result.summary and "No shortcut" not in result.summary


def test_a_split_carved_from_the_training_images_is_not_called_held_out(tmp_path):
    images, labels = bars(300)
    result = audited(Linear.fit(images, labels), (images, labels), tmp_path)
    assert result.results["held_out"]["status"] == "not_checked"
    assert "not checked" in result.summary and "held-out" not in result.summary


@pytest.mark.parametrize(("count", "warns"), [(150, True), (6, False)])
def test_a_gap_on_the_users_own_split_draws_a_warning_if_it_is_sure(tmp_path, count, warns):
    images, labels = bars(300)
    unseen, true = bars(count, seed=1)
    wrong = np.where(np.arange(count) % 6 < 2, (true + 1) % 3, true)
    data = from_arrays(images, labels, validation=(unseen, wrong))
    results = audited(Linear.fit(images, labels), data, tmp_path).results
    assert results["held_out"] == {"status": "checked", "split": "validation"}
    assert results["models"]["audited"]["balanced_accuracy"] <= 0.8
    assert any("falls from 100%" in warning for warning in results["warnings"]) == warns


def test_a_rare_class_makes_no_perfect_model_a_guess_and_hides_no_guess(tmp_path):
    images, labels = bars(2000, classes=2)
    model = Linear.fit(images, labels)
    kept = (labels == 0) | (np.arange(2000) < 20)
    data = (images[kept], labels[kept])
    assert audited(model, data, tmp_path / "perfect").results["warnings"] == []
    majority = Linear(model.shape, model.kernel / 1000, np.float32([5, 0]))
    stated = {"classes": "0,1", "input_range": "unit", "corruptions": False}
    results = divine_tf.audit(majority.as_keras(), data, out=tmp_path / "guess", **stated).results
    assert results["models"]["audited"]["training_accuracy"] == 0.5
    assert "no better than guessing" in results["warnings"][0]
