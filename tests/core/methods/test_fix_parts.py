"""The parts of a repair, each against a reference or a case whose answer is known."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax
from tinted import tinted_data

from helpers import save_image
from shortcut_core.audit.data import audit_data
from shortcut_core.audit.detection import Detection
from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.cues.cue import Precedence
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Split
from shortcut_core.evaluation.judge import Judge, Score, expected_accuracies, with_whole_cue
from shortcut_core.methods import head as heads
from shortcut_core.methods.fix import case as cases
from shortcut_core.methods.fix.conflicting import Weighted, from_cue_alone, weigh
from shortcut_core.methods.fix.contest import hold_contest, max_cost_of
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.fix.swapped import SwappedFeatures, SwappedImages
from shortcut_core.methods.fix.targets import allowed_cost, choose_targets
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.registry import REPAIRS
from shortcut_core.methods.repairs.consistency import SYSTEMATIC, movement
from shortcut_core.report.finding import Finding
from shortcut_tools.fix.examples import read_examples


@pytest.mark.parametrize("seed", range(4))
def test_the_head_minimises_its_stated_loss(seed, monkeypatch):
    monkeypatch.setattr(heads, "_TOLERANCE", 1e-14)
    rng = np.random.default_rng(seed)
    x, labels, weights = rng.normal(size=(30, 4)), np.arange(30) % 3, rng.random(30) + 0.1
    swapped = SwappedFeatures(np.arange(12), rng.integers(3, size=12), rng.normal(size=(12, 4)))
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
        penalty = np.square(moves).sum(1).mean() + SYSTEMATIC * np.mean(shared)
        return np.average(errors, weights=weights) + 0.02 * penalty + 0.05 * np.square(w).sum()

    step, shift = 1e-4 * rng.normal(size=(4, 3)), 1e-4 * rng.normal(size=3)
    ahead, behind = (loss(axes @ head.weights + s * step, head.bias + s * shift) for s in (1, -1))
    assert ahead == pytest.approx(behind, abs=1e-7)


def test_thinning_keeps_the_conflicting_images_the_examples_and_each_group_s_weight():
    labels, conflicts = np.arange(1004) % 2, np.arange(1004) % 100 < 2
    weights, groups = np.where(conflicts, 49.0, 1.0), 2 * labels + conflicts
    split = Split(np.arange(1004), labels, np.arange(1004, dtype=np.uint64), {})
    data = Weighted(split, weights, weights, groups, groups[:0], int(conflicts.sum()))
    thinned, chosen = data.thinned(200, 1000, seed=0)
    assert thinned.train.images[:].tolist() == [*chosen, *range(1000, 1004)] and len(chosen) == 200
    assert {*np.flatnonzero(conflicts[:1000])} <= {*chosen}
    shares = [np.bincount(d.groups, d.weights) / d.weights.sum() for d in (data, thinned)]
    np.testing.assert_allclose(*shares, atol=0.005)


def test_expected_accuracy_is_the_accuracy_of_normal_margins():
    groups = np.repeat([0, 1, 2], [20000, 20000, 2])
    leads = np.random.default_rng(0).normal(np.array([1.0, -0.5, -9])[groups], 2)
    counted = [np.mean(leads[groups == group] > 0) for group in (0, 1)]
    np.testing.assert_allclose(expected_accuracies(leads, groups), counted, atol=0.01)


def test_a_class_s_mean_loss_to_a_swap_counts_twice_and_a_gain_once():
    before, labels = np.array([3.0, 5, 2, 2]), np.array([0, 0, 4, 4])
    after = with_whole_cue(before + np.array([-1, -3, 2, 0]), before, labels)
    np.testing.assert_allclose(after, [0, 0, 4, 2])


@pytest.mark.parametrize("sampled", [1.0, 0.25])
def test_the_weights_make_the_cue_tell_nothing(sampled):
    rng = np.random.default_rng(0)
    labels = np.arange(8000) % 2
    conflicts, measured = rng.random(8000) < 0.1, rng.random(8000) < sampled
    scores = np.where(measured, labels ^ conflicts, np.nan)[:, None]
    weights, flagged = from_cue_alone(scores, labels)
    np.testing.assert_array_equal(flagged, conflicts & measured)
    assert weights[flagged].sum() / weights.sum() == pytest.approx(0.5, abs=0.06)


def test_a_plain_heads_mistake_shows_a_conflicting_image_that_the_measure_missed():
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
    data = Weighted(split, np.ones(300), np.ones(300), labels, labels, 0)
    return x, data, SwappedImages(np.arange(100), 1 - labels[:100], moved)


def case_of(data, swapped, cues=("color",), is_asked=False, **config):
    """A Case whose images are their own features."""
    dataset = SimpleNamespace(classes="ab")
    trial = SimpleNamespace(
        seed=0,
        dataset=dataset,
        network=SimpleNamespace(encoder=None),
        config=lambda _: RepairConfig(**config),
    )
    targets = [detection(cue, 1 - 0.01 * index) for index, cue in enumerate(cues)]
    case = cases.Case(trial, None, targets, data, False, is_asked, None)
    vars(case).update(
        swapped_images=[swapped], layer=SimpleNamespace(features=lambda rows: rows[:])
    )
    return case


def contest(case):
    """The outcome, and the winning head."""
    tried = [repair for repair in REPAIRS if not repair.obstacle(case)]
    outcome = hold_contest(case, [(r.name, one) for r in tried for one in r.propose(case)])
    return outcome, outcome["head"] and Head(*map(np.array, outcome["head"]))


@pytest.mark.parametrize("most_features", [768, 10])
def test_the_winner_drops_a_cue_that_a_swap_only_half_moves(monkeypatch, most_features):
    monkeypatch.setattr(cases, "_MOST_FEATURES", most_features)
    x, data, swapped = two_feature_problem()
    outcome, head = contest(case_of(data, swapped, is_asked=True))
    assert outcome["chosen"][0]["method"] == "consistency"
    # With the cue reversed, a head that leans on it scores far below a half.
    x[:, 2:4] += 12 * (1 - 2 * data.train.labels[:, None])
    assert np.mean(head.logits(x).argmax(1) == data.train.labels) > 0.6


def test_the_winner_keeps_within_its_cost():
    _, data, swapped = two_feature_problem()
    free, held = (contest(case_of(data, swapped, max_cost=cost))[0] for cost in (100, 0.1))
    assert max(one["cost"] for one in free["chosen"]) > 0.001
    assert all(one["cost"] <= 0.001 for one in held["chosen"])


def test_the_baseline_wins_a_tie_and_a_lead_that_chance_could_give():
    baseline, judge = Score(0.9, 0.5, 0), Judge(np.zeros(1), [], 0.05, 0.02)
    assert judge.ranking([Score(0.9, 0.51, 0), Score(0.7, 0.9, 0.2)], baseline) == []
    assert dataclasses.replace(judge, least_gain=0).ranking([baseline], baseline) == []
    assert judge.ranking([Score(0.9, 0.51, 0), baseline, Score(0.9, 0.6, 0)], baseline) == [2, 0]


def test_real_conflicting_images_overrule_a_swap_that_takes_the_subject_along():
    x, data, _ = two_feature_problem()
    labels, conflicts = data.train.labels, np.arange(300) < 16
    x[:, 0:2] += 2 * labels[:, None]
    x[conflicts, 2:4] += 12 * (1 - 2 * labels[conflicts, None])
    moved = x[100:200].copy()
    moved[:, :4] = x[101:201, :4]  # The donor's subject comes with its cue.
    swapped = SwappedImages(np.arange(100, 200), 1 - labels[100:200], moved)
    weights = np.where(conflicts, 18.0, 1)
    data = Weighted(data.train, weights, weights, 2 * labels + conflicts, None, 16)
    by_swaps, by_real = (
        np.mean(
            contest(case_of(data, swapped, [cue], max_cost=100))[1].logits(x).argmax(1) == labels
        )
        for cue in ("frame", "background")
    )
    assert by_swaps < 0.9 < 0.97 < by_real


def test_real_images_judge_only_if_there_are_enough_and_the_main_swap_moves_the_subject():
    _, data, swapped = two_feature_problem()
    few, many = (dataclasses.replace(data, conflicting=count) for count in (3, 15))
    assert case_of(many, swapped, ["background"]).real_images_judge
    assert not case_of(few, swapped, ["background"]).real_images_judge
    assert not case_of(many, swapped, ["frame", "background"]).real_images_judge
    for cue, judges in (("frame", True), ("background", False)):
        targets = [detection("words", 0.9, swap=False), detection(cue, 0.85)]
        case = dataclasses.replace(case_of(many, swapped, [cue]), targets=targets)
        assert case.swaps_can_judge == judges != case.real_images_judge
    assert max_cost_of(case_of(many, swapped, ["background"])) == pytest.approx(0.06)
    assert max_cost_of(case_of(many, swapped, ["background"], max_cost=25)) == 0.25


def detection(cue, strength, explained_by=None, swap=True):
    rule = SimpleNamespace(label=0, contrast=SimpleNamespace(difference=strength))
    finding = Finding(cue, "data", "found", "", strength, explained_by=explained_by)
    reading = SimpleNamespace(swap=swap or None, phrase=None)
    return Detection(CUES[cue], finding, reading, None, None, (rule,), None, None)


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


def test_a_phrase_that_is_the_class_is_left_with_its_effects_but_not_with_another_family():
    found = [detection("color", 0.8, "words")]
    for phrase, cause in (("an older person", "words"), ("a woman", "words"), ("a man", None)):
        one = detection("words", 0.9, cause, swap=False)
        one.reading.phrase = phrase
        found.insert(0, dataclasses.replace(one, precedence=Precedence.STYLE))
    plan = choose_targets(
        SimpleNamespace(detections=found),
        RepairConfig(),
        why_class=lambda one: "It is the class." if one.reading.phrase == "a man" else None,
    )
    assert plan.phrases == ["an older person"] and [*plan.left] == ["color"]


def test_a_doubtful_cue_is_worth_half_a_point():
    assert allowed_cost([detection("color", 0.55)], 2) == 0.005
    assert allowed_cost([detection("color", 1.0)], 2) > 0.2


@pytest.fixture(scope="module")
def audited():
    data = tinted_data(0.95)
    audit = audit_data(data, None, only=("train", "validation"), cues=["color"])
    return data, audit, audit.detections[0]


def write_marks(tmp_path, data, rows, header='"path","label","color"'):
    lines = [header]
    for split, index, label, mark in rows:
        path = save_image(tmp_path / f"{split}{index}.png", data.splits[split].images[:][index])
        lines.append(f'"{path}","{label}","{mark}"')
    (tmp_path / "marks.csv").write_text("\n".join(lines))
    return str(tmp_path / "marks.csv")


def test_marks_stress_the_conflicting_images_and_never_use_a_test_image(audited, tmp_path):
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
