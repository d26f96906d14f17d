"""`AuditResult.images`: its rows, its measures outside the sample, and its weights."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scenes import planted
from sklearn.utils.class_weight import compute_sample_weight
from tinted import tinted

import shortcut_tools
from shortcut_core import from_arrays
from shortcut_core.audit.data import DataAudit, audit_data
from shortcut_core.config.data import DataConfig
from shortcut_core.data.loading import load_dataset
from shortcut_core.methods.fix.diagnosis import pool_of
from shortcut_core.methods.fix.plan import Knowledge, make_plan
from shortcut_core.methods.fix.suspects import KindSuspect, plain_features
from shortcut_core.methods.guidance import Guidance
from shortcut_tools.auditing.groups import find_grouping
from shortcut_tools.auditing.settings import AuditSettings

IMAGES, LABELS, COLUMNS = tinted(400, 0.9, 0)
IS_RED = COLUMNS["tint"] == "red"


def audit(data, **settings):
    return shortcut_tools.audit(data, **{"cues": "color", "out": False} | settings)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return audit((IMAGES, LABELS), sample_images=100, out=tmp_path_factory.mktemp("audit"))


def test_rows_have_the_order_of_the_arrays_also_outside_the_sample(result):
    images = result.images
    assert set(images["split"]) == {"train", "validation", "test"}
    assert images["index"].tolist() == images.index.tolist() == list(range(400))
    assert images["label"].tolist() == list(map(str, LABELS))
    assert images["conflicting"].tolist() == (LABELS != IS_RED).tolist()
    assert (images["color.mean_warmth"] > 0).tolist() == IS_RED.tolist()
    carrier = int(result.findings[0].classes[0])
    assert images["has_color"].tolist() == (carrier == IS_RED).tolist()


def test_the_weights_balance_the_true_groups(result):
    expected = compute_sample_weight("balanced", 2 * LABELS + IS_RED)
    np.testing.assert_allclose(result.images["weight"], expected, rtol=1e-5)
    np.testing.assert_allclose(compute_sample_weight("balanced", result.images["group"]), expected)
    assert result.results["weights"]["cue"] == "color" and "balance" in result.weighting


def test_the_file_and_a_resumed_audit_have_the_same_table(result):
    stored = pd.read_csv(result.folder / "findings.csv", dtype={"label": str})
    assert list(stored) == list(result.images)
    assert list(stored)[:4] == ["path", "label", "split", "copies"]
    for name in ("path", "label", "condition", "has_color", "group"):
        assert stored[name].tolist() == result.images[name].tolist()
    np.testing.assert_allclose(stored["weight"], result.images["weight"], rtol=1e-4)
    again = audit((IMAGES, LABELS), sample_images=100, out=result.folder)
    pd.testing.assert_frame_equal(again.images, result.images)
    assert again.findings == result.findings == result.data_findings and not result.model_findings
    assert [f.sentence for f in again.findings] == [
        f["sentence"] for f in again.results["findings"]
    ]


def test_the_conditions_are_those_of_fix_and_a_leaked_image_keeps_its_row():
    test_images, test_labels, test_columns = tinted(60, 0.5, 1)
    test = np.concatenate([IMAGES[:1], test_images]), np.r_[LABELS[0], test_labels]
    data = from_arrays(IMAGES, LABELS, test=test)
    images = audit(data).images
    dataset = load_dataset(DataConfig(), data)
    fixs = audit_data(dataset, None, only=("train", "validation"), cues=["color"])
    pool = pool_of(SimpleNamespace(dataset=dataset, guidance=Guidance(), seed=0), fixs, None)
    conditions = make_plan(pool, fixs, Knowledge(has_encoder=False)).lead.conditions
    rows = images.set_index("path").loc[fixs.everything.names]
    assert rows["group"].tolist() == conditions.groups.tolist()
    np.testing.assert_allclose(rows["weight"], conditions.weights, rtol=1e-5)
    held_out = images[images["given_split"] == "test"]
    assert held_out["index"].tolist() == list(range(61)) and "left out" in held_out["path"].iloc[0]
    expected = (test_columns["tint"] == "red") != test_labels
    assert held_out["conflicting"].tolist()[1:] == expected.tolist()


@pytest.mark.parametrize(("agreeing", "reason"), [(0.5, "no shortcut"), (1.0, "too few images")])
def test_weights_are_1_unless_images_show_a_shortcut(agreeing, reason):
    found = audit(tinted(200, agreeing, 0)[:2])
    assert (found.images["weight"] == 1).all() and reason in found.weighting
    assert found.images["condition"].nunique() == (2 if agreeing == 1 else 0)


def test_a_cue_that_is_the_class_does_not_upweight_wrong_labels():
    images, labels, _ = planted("color", (100, 100), share=1)
    assert (audit((images, labels ^ (np.arange(200) % 100 < 8))).images["weight"] == 1).all()


def test_a_named_column_gives_the_conditions_and_stays_text():
    sites = np.where(np.arange(400) % 7 < 2, "=north", "south")
    found = audit(from_arrays(IMAGES, LABELS, {"site": sites}, classes=["=a", "b"]), groups="site")
    expected = compute_sample_weight("balanced", 2 * LABELS + (sites == "south"))
    np.testing.assert_allclose(found.images["weight"], expected, rtol=1e-5)
    assert found.images["label"][0] == "=a"
    assert pd.read_csv(found.folder / "findings.csv")["label"][0] == "'=a"


def test_copies_and_images_beyond_a_limit_have_rows_too(tmp_path):
    order = np.r_[np.arange(400), np.arange(20)]
    np.savez(tmp_path / "data.npz", images=IMAGES[order], labels=LABELS[order])
    images = audit(tmp_path / "data.npz", max_train_images=250).images
    used = images["split"].notna().to_numpy()
    assert len(images) == 420 and 250 < used.sum() < 420 and images["weight"].notna().all()
    assert images["conflicting"][used].tolist() == (LABELS != IS_RED)[order][used].tolist()


def test_without_measure_all_there_are_no_weights_to_misuse():
    images = audit((IMAGES, LABELS), sample_images=100, measure_all=False).images
    assert "weight" not in images and images["has_color"].notna().sum() == 100


def test_clusters_that_the_audit_did_not_report_give_no_conditions(monkeypatch):
    """A search of more images may take the classes for kinds, and its mistakes for rare groups."""
    data = audit_data(load_dataset(DataConfig(), from_arrays(IMAGES, LABELS)), None, cues=["color"])
    kinds = SimpleNamespace(name="cluster", is_shown_by_images=True)
    monkeypatch.setattr(KindSuspect, "find", lambda *_, **__: kinds)
    monkeypatch.setattr(DataAudit, "cluster", SimpleNamespace(is_found=False))
    grouping = find_grouping(data, AuditSettings(), SimpleNamespace(pooled=plain_features), None)
    assert (grouping.suspect.name, grouping.is_balanced) == ("color", True)
