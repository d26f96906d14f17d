"""DIVINE over a backbone's patches."""

import numpy as np
import pytest
from scipy.special import softmax
from tinted import tinted_data

import shortcut_tools
from divine_tf.patches import greyed_out, patch_dominance
from helpers import finite_differences, slow
from shortcut_core.encoders import opening
from stand_in_backbone import stand_in_backbone


def test_dominance_is_the_slope_of_the_log_odds_in_each_patch_s_share():
    rng = np.random.default_rng(0)
    grid, readout, bias = rng.normal(size=(2, 5, 4)), rng.normal(size=(4, 3)), rng.normal(size=3)
    kept, labels = np.array([[1.0, 1, 0, 1, 1], [1, 0, 1, 1, 0]]), np.array([2, 0])

    def logits(shares):
        return np.einsum("bp,bpd->bd", shares, grid) / shares.sum(1)[:, None] @ readout + bias

    def log_odds(shares):
        own = softmax(logits(shares), 1)[[0, 1], labels]
        return np.log(own / (1 - own)).sum()

    found = patch_dominance(grid, kept, logits(kept), readout, labels)
    np.testing.assert_allclose(found, finite_differences(log_odds, kept), atol=1e-6)


def test_a_hidden_patch_covers_its_own_pixels():
    images = greyed_out(np.zeros((1, 4, 6, 1), np.uint8), np.array([[[True, False], [True, True]]]))
    assert np.argwhere(images[0, ..., 0]).tolist() == [[r, c] for r in (0, 1) for c in (3, 4, 5)]


@slow
def test_train_exports_it_and_shows_each_round(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "open_backbone", stand_in_backbone)
    data = tinted_data(0.5)
    result = shortcut_tools.train(
        data,
        backbone="stand_in",
        methods="divine_patches",
        strategy="single",
        out=tmp_path,
    )
    test = data.splits["test"]
    answers = np.argmax(result.load_model("divine_patches")(test.images[:] / np.float32(255)), 1)
    accuracy = result.models["divine_patches"]["accuracy"]
    assert accuracy > 0.8 and np.mean(answers == test.labels) == pytest.approx(accuracy)
    assert "round 3" in (tmp_path / "report.html").read_text()
