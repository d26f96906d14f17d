"""The parts of a repair, each against a reference or a case whose answer is known."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax
from tinted import tinted_data

from helpers import save_image
from shortcut_core.audit.data import audit_data
from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.cues.finding import Finding
from shortcut_core.data.dataset import Split
from shortcut_tools.repair import head_search, steady_head
from shortcut_tools.repair.approaches import judged_cost, real_images_judge
from shortcut_tools.repair.examples import read_examples
from shortcut_tools.repair.exceptions import Weighted, from_cue_alone, weigh
from shortcut_tools.repair.reliance import SwapTrial, judged
from shortcut_tools.repair.scoring import expected_accuracies
from shortcut_tools.repair.settings import RepairConfig
from shortcut_tools.repair.steady_head import Swapped, fit_head, movement
from shortcut_tools.repair.targets import allowed_cost, choose_targets
from shortcut_tools.repair.verdict import verdict


@pytest.mark.parametrize("seed", range(4))
def test_the_head_minimises_its_stated_loss(seed, monkeypatch):
    monkeypatch.setattr(steady_head, "_TOLERANCE", 1e-14)
    rng = np.random.default_rng(seed)
    x, labels, weights = rng.normal(size=(30, 4)), np.arange(30) % 3, rng.random(30) + 0.1
    swapped = Swapped(np.arange(12), rng.integers(3, size=12), rng.normal(size=(12, 4)))
    moved, axes = np.linalg.eigh(movement(x, labels, [swapped]))
    head = fit_head(x @ axes, labels, weights, 0.02 * moved + 0.05, 3)

    def loss(w, bias):
        errors = -np.log(softmax(x @ w + bias, 1)[np.arange(30), labels])
        moves = (swapped.features - x[:12]) @ w
        shared = [
            np.square(moves[classes == classes[row]].mean(0)).sum()
            for classes in (swapped.donor_labels, labels[:12])
            for row in range(12)
        ]
        steady = np.square(moves).sum(1).mean() + steady_head.SYSTEMATIC * np.mean(shared)
        return np.average(errors, weights=weights) + 0.02 * steady + 0.05 * np.square(w).sum()

    step, shift = 1e-4 * rng.normal(size=(4, 3)), 1e-4 * rng.normal(size=3)
    ahead, behind = (loss(axes @ head.weights + s * step, head.bias + s * shift) for s in (1, -1))
    assert ahead == pytest.approx(behind, abs=1e-7)


def test_expected_accuracy_is_the_accuracy_of_normal_margins():
    groups = np.repeat([0, 1, 2], [20000, 20000, 2])
    leads = np.random.default_rng(0).normal(np.array([1.0, -0.5, -9])[groups], 2)
    counted = [np.mean(leads[groups == group] > 0) for group in (0, 1)]
    np.testing.assert_allclose(expected_accuracies(leads, groups), counted, atol=0.01)


@pytest.mark.parametrize("sampled", [1.0, 0.25])
def test_the_weights_make_the_cue_tell_nothing(sampled):
    rng = np.random.default_rng(0)
    labels = np.arange(8000) % 2
    conflicts, measured = rng.random(8000) < 0.1, rng.random(8000) < sampled
    scores = np.where(measured, labels ^ conflicts, np.nan)[:, None]
    weights, is_exception = from_cue_alone(scores, labels)
    np.testing.assert_array_equal(is_exception, conflicts & measured)
    assert weights[is_exception].sum() / weights.sum() == pytest.approx(0.5, abs=0.06)


def test_a_plain_heads_mistake_shows_an_exception_that_the_measure_missed():
    rng = np.random.default_rng(0)
    labels, conflicts = np.arange(1000) % 2, rng.random(1000) < 0.05
    cue = (labels ^ conflicts)[:, None]
    scores, features = cue + rng.normal(0, 0.5, (1000, 1)), cue + rng.normal(0, 0.5, (1000, 30))
    alone, helped = (from_cue_alone(scores, labels, given)[1] for given in (None, features))
    assert np.sum(helped != conflicts) < np.sum(alone != conflicts) / 2


def two_feature_problem():
    """Of eight features, one tells the class roughly and one is a cue. Each is given twice."""
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    x = rng.normal(size=(300, 8)).astype(np.float32)
    x[:, 0] += 3 * labels
    x[:, 1] += 12 * labels
    moved = x[:100].copy()
    moved[:, 1] += 6 * (1 - 2 * labels[:100])  # The swap carries only half of the cue.
    x, moved = np.repeat(x, 2, axis=1), np.repeat(moved, 2, axis=1)
    split = Split(x, labels, np.arange(300, dtype=np.uint64), {})
    data = Weighted(split, np.ones(300), labels, labels, 0)
    return x, data, [Swapped(np.arange(100), 1 - labels[:100], moved)]


@pytest.mark.parametrize("most_features", [768, 10])
def test_the_search_drops_a_cue_that_a_swap_only_half_moves(monkeypatch, most_features):
    monkeypatch.setattr(head_search, "_MOST_FEATURES", most_features)
    x, data, swaps = two_feature_problem()
    head = head_search.search_heads(x, data, swaps, 2, 1.0, 0).head
    # With the cue reversed, a head that leans on it scores far below a half.
    x[:, 2:4] += 12 * (1 - 2 * data.train.labels[:, None])
    assert np.mean(head.logits(x).argmax(1) == data.train.labels) > 0.6


def test_the_search_keeps_within_its_cost():
    x, data, swaps = two_feature_problem()
    free, held = (head_search.search_heads(x, data, swaps, 2, cost, 0) for cost in (1.0, 0.001))
    assert max(c.accuracy for c in free.chosen) < free.plain.accuracy - 0.001
    assert min(c.accuracy for c in held.chosen) >= held.plain.accuracy - 0.001


def test_real_exceptions_overrule_a_swap_that_takes_the_subject_along():
    x, data, _ = two_feature_problem()
    labels, is_exception = data.train.labels, np.arange(300) < 16
    x[:, 0:2] += 2 * labels[:, None]
    x[is_exception, 2:4] += 12 * (1 - 2 * labels[is_exception, None])
    moved = x[100:200].copy()
    moved[:, :4] = x[101:201, :4]  # The donor's subject comes with its cue.
    swaps = [Swapped(np.arange(100, 200), 1 - labels[100:200], moved)]
    data = Weighted(
        data.train, np.where(is_exception, 18.0, 1), 2 * labels + is_exception, None, 16
    )
    by_swaps, by_real = (
        np.mean(search.head.logits(x).argmax(1) == labels)
        for real in (False, True)
        for search in [head_search.search_heads(x, data, swaps, 2, 1.0, 0, real)]
    )
    assert by_swaps < 0.9 < 0.97 < by_real


def test_real_images_judge_only_a_background_with_exceptions():
    data = two_feature_problem()[1]
    few, many = (dataclasses.replace(data, exceptions=count) for count in (3, 15))
    background, frame = detection("background", 0.9), detection("frame", 0.95)
    assert real_images_judge(many, [background])
    assert not real_images_judge(few, [background])
    assert not real_images_judge(many, [background, frame])
    assert judged_cost(many, RepairConfig(), 0.25) == pytest.approx(0.06)
    assert judged_cost(many, RepairConfig(max_cost=25), 0.25) == 0.25


def detection(cue, strength, explained_by=None, swap=True):
    rule = SimpleNamespace(label=0, contrast=SimpleNamespace(difference=strength))
    finding = Finding(cue, "data", "found", "", strength, explained_by=explained_by)
    return SimpleNamespace(finding=finding, rules=(rule,), swap=swap or None)


FOUND = [
    detection("file", 1.0, swap=False),
    detection("frame", 0.95),
    detection("overlay", 0.6),
    detection("color", 0.3),
    detection("exposure", 0.9, "frame"),
    detection("background", 0.9, "frame"),
    detection("quality", 0.6, "frame"),
]


@pytest.mark.parametrize(
    ("config", "is_followed", "removed"),
    [
        ({}, None, ["frame", "overlay", "exposure", "background"]),
        ({}, lambda _: False, ["frame", "exposure"]),
        ({"allow": "frame"}, None, ["overlay"]),
        ({"remove": "color"}, None, ["color"]),
    ],
)
def test_targets_and_a_reason_for_every_other_finding(config, is_followed, removed):
    audit = SimpleNamespace(detections=FOUND)
    plan = choose_targets(audit, RepairConfig(**config), (), is_followed)
    assert plan.cues == removed
    assert {*plan.left} == {d.finding.cue for d in FOUND} - {*removed}


def test_a_doubtful_cue_is_worth_half_a_point():
    assert allowed_cost([detection("color", 0.55)], 2) == 0.005
    assert allowed_cost([detection("color", 1.0)], 2) > 0.2


@pytest.fixture(scope="module")
def audited():
    data = tinted_data(0.95)
    audit = audit_data(data, None, only=("train", "validation"), cues=["color"])
    return data, audit, audit.detections[0]


@pytest.mark.parametrize("looks_at", ["tint", "stripes"])
def test_reliance_is_found_only_in_a_model_that_follows_the_cue(audited, looks_at):
    data, _, color = audited

    def logits(images):
        grey = images.mean(3)
        lead = grey[:, 3:7, 3:7:2].mean((1, 2)) - grey[:, 3:7:2, 3:7].mean((1, 2))
        if looks_at == "tint":
            lead = images[..., 0].mean((1, 2)) - images[..., 2].mean((1, 2))
        return np.column_stack([-lead, lead])

    trial = SwapTrial(color, 400, data.splits["test"], 100, 0)
    reliance = trial.measure(SimpleNamespace(logits=logits))
    assert reliance.status == ("found" if looks_at == "tint" else "clear")
    assert reliance.strength == pytest.approx(float(looks_at == "tint"), abs=0.05)


def test_a_few_images_clear_nothing():
    assert judged(np.ones(5, bool), np.ones(5, bool)).status == "not_checked"


def write_marks(tmp_path, data, rows, header='"path","label","color"'):
    lines = [header]
    for split, index, label, mark in rows:
        path = save_image(tmp_path / f"{split}{index}.png", data.splits[split].images[:][index])
        lines.append(f'"{path}","{label}","{mark}"')
    (tmp_path / "marks.csv").write_text("\n".join(lines))
    return str(tmp_path / "marks.csv")


def test_marks_stress_the_exceptions_and_never_use_a_test_image(audited, tmp_path):
    data, audit, color = audited
    carrier = color.rules[0].label
    rows = [("train", carrier, carrier, "No"), ("train", 2 + carrier, carrier, "yes")]
    path = write_marks(tmp_path, data, [*rows, ("test", 0, 0, "no")])
    examples = read_examples(path, data, DataConfig())
    assert examples.marks["color"].tolist() == [0, 1]
    weighted = weigh(data, audit, [color], (), examples)
    assert len(weighted.train) == 400
    assert weighted.weights.argmax() == carrier and weighted.weights[2 + carrier] < 1


@pytest.mark.parametrize(
    ("row", "message"),
    [(("train", 0, "cow", "no"), "the class 'cow'"), (("train", 0, 0, "maybe"), "holds 'maybe'")],
)
def test_bad_marks_are_named(audited, tmp_path, row, message):
    with pytest.raises(UserError, match=message):
        read_examples(write_marks(tmp_path, audited[0], [row]), audited[0], DataConfig())


def scored(accuracy, lost, validation=None):
    reliance = judged(np.ones(200, bool), np.arange(200) >= lost)
    return {
        "accuracy": accuracy,
        "accuracy_interval": [accuracy - 0.02, accuracy + 0.02],
        "validation_accuracy": validation or accuracy,
        "reliance": {"overlay": vars(reliance)},
    }


@pytest.mark.parametrize(
    ("before", "after", "opening"),
    [
        (scored(0.6, 150), scored(0.9, 2), "The repair cut the model's reliance"),
        (scored(0.6, 150), scored(0.8, 60), "Not fully repaired: the model still follows"),
        (scored(0.9, 150), scored(0.7, 2), "The repair lowered the accuracy"),
        (scored(0.2, 150), scored(0.24, 2, 0.86), "The fixed model falls from 86.0%"),
        (scored(0.9, 2), scored(0.9, 2), "The model was refitted against the cues found, but no"),
    ],
)
def test_the_verdict_opens_with_the_worst_news(before, after, opening):
    decision = {"approach": "head", "removed": ["overlay"], "left": {}, "groups": [], "examples": 0}
    text = verdict({"baseline": before, "fixed": after}, decision, (), "test")
    assert text.startswith(opening)
    if opening.startswith("Not"):
        assert "collect images" in text.split(". ")[0] and "The repair cut" not in text
