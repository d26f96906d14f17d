import keras
import numpy as np
import pytest

import divine_tf
from helpers import bars
from shortcut_core import UserError, from_arrays
from shortcut_core.cues.interventions import plant_patch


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
