import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from tinted import save_backbone, tinted_data

import shortcut_tools
from helpers import slow
from shortcut_core.base.rows import ComputedRows
from shortcut_core.config.presets import resolve
from shortcut_core.data.dataset import Split
from shortcut_core.methods.estimator.plain import best_ridge
from shortcut_core.methods.head import fit_head
from shortcut_tools.settings import TrainSettings, with_method_configs


def clouds(noise):
    rng, labels = np.random.default_rng(0), np.arange(150) % 3
    features = rng.normal(size=(150, 40)) + 4 * np.eye(3, 40)[labels]
    labels = np.where(rng.random(150) < noise, rng.integers(3, size=150), labels)
    return features, Split(features, labels, np.arange(150, dtype=np.uint64), {})


def test_the_head_is_scikit_learns():
    features, split = clouds(0.3)
    head = fit_head(features, split.labels, np.ones(150), 0.01, 3)
    reference = LogisticRegression(C=1 / (2 * 0.01 * 150), tol=1e-8).fit(features, split.labels)
    np.testing.assert_allclose(head.weights, reference.coef_.T, atol=5e-3)


def test_features_read_in_parts_give_the_same_head(monkeypatch):
    monkeypatch.setattr("shortcut_core.methods.head._STREAMED_ROWS", 64)
    features, split = clouds(0.3)
    weights = np.random.default_rng(0).random(150)
    whole, streamed = (
        fit_head(rows, split.labels, weights, 0.01, 3)
        for rows in (features, ComputedRows(features.shape, lambda asked: features[asked]))
    )
    np.testing.assert_allclose(streamed.logits(features), whole.logits(features), atol=1e-6)


def test_wrong_labels_call_for_a_stronger_ridge():
    clean, noisy = (
        best_ridge(x, split.labels, split.sources, 3, 0) for x, split in map(clouds, (0, 0.4))
    )
    assert noisy > 10 * clean


@slow
def test_train_and_fix_have_one_baseline(tmp_path):
    backbone, data = save_backbone(tmp_path / "pixels.keras"), tinted_data(0.5)
    settings = {"backbone": backbone, "input_range": "unit", "strategy": "single"}
    trained = shortcut_tools.train(data, out=tmp_path / "train", **settings)
    fixed = shortcut_tools.fix(data, out=tmp_path / "fix", sample_images=20, **settings)
    for ours, theirs in zip(
        *(r.load_model("baseline").weights for r in (trained, fixed)), strict=True
    ):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())
    assert list(tmp_path.glob("train/stages/logistic-*"))
    assert trained.models["baseline"]["accuracy"] == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(("given", "head"), [({}, "logistic"), ({"epochs": 3}, "trained")])
def test_a_training_setting_is_never_ignored(given, head):
    assert (
        resolve(with_method_configs(TrainSettings), {"backbone": "resnet18", **given}).baseline_head
        == head
    )
