"""The parts of a repair, each against a reference or a case whose answer is known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from tinted import tinted_data

from helpers import save_image
from shortcut_core.audit.data import audit_data
from shortcut_core.base.errors import UserError
from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.config.data import DataConfig
from shortcut_core.config.thresholds import EDITS_COUNT_AS
from shortcut_core.cues.cue import Precedence
from shortcut_core.cues.registry import CUES
from shortcut_core.evaluation.gain import mean_group_gain
from shortcut_core.evaluation.judge import Score, expected_accuracies, judge, with_whole_cue
from shortcut_core.methods import head as heads
from shortcut_core.methods.estimator.case import FeatureCase, SwappedFeatures
from shortcut_core.methods.estimator.selection import CrossValidation, Entry, Rule
from shortcut_core.methods.fix import plan as plans
from shortcut_core.methods.fix.diagnosis import pool_of
from shortcut_core.methods.fix.plan import Knowledge, make_plan
from shortcut_core.methods.guidance import Guidance
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.repair import Candidate
from shortcut_core.methods.repairs import adjustment
from shortcut_core.methods.repairs.consistency import SYSTEMATIC, movement
from shortcut_core.methods.repairs.self_training import posteriors
from shortcut_tools.fixing.examples import read_examples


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


def test_the_best_mixture_is_weighted_logistic_regression(monkeypatch):
    monkeypatch.setattr(adjustment, "_MIXING_PENALTY", 1e-9)
    rng = np.random.default_rng(0)
    inputs, weights = rng.normal(size=(300, 2)), rng.random(300)
    labels = (inputs @ [1, -0.5] + rng.logistic(size=300) > 0.3).astype(int)
    scores = inputs.T[:, :, None] * [0, 1]
    factors, bias = adjustment.best_mixture(scores, one_hot(labels, 2) * weights[:, None])
    reference = LogisticRegression(C=1e9).fit(inputs, labels, weights)
    np.testing.assert_allclose(factors, reference.coef_[0], atol=2e-3)
    assert bias[1] - bias[0] == pytest.approx(reference.intercept_[0], abs=2e-3)


def test_posteriors_find_each_condition_s_share_of_the_classes():
    rng, codes = np.random.default_rng(0), np.arange(6000) % 2
    labels = rng.random(6000) < np.array([0.2, 0.7])[codes]
    logits = (3 * rng.normal(3 * labels - 1.5))[:, None] * [0, 1]  # The true log-likelihood ratio.
    shares = np.bincount(codes, posteriors(logits, codes)[:, 1]) / 3000
    np.testing.assert_allclose(shares, [0.2, 0.7], atol=0.02)


def test_expected_accuracy_is_the_accuracy_of_normal_margins():
    groups = np.repeat([0, 1], 20000)
    leads = np.random.default_rng(0).normal(np.array([1.0, -0.5])[groups], 2)
    counted = [np.mean(leads[groups == group] > 0) for group in (0, 1)]
    np.testing.assert_allclose(expected_accuracies(leads, groups, 3), [*counted, 0.5], atol=0.01)


def test_a_class_s_mean_loss_to_a_swap_counts_twice_and_a_gain_once():
    before, labels = np.array([3.0, 5, 2, 2]), np.array([0, 0, 4, 4])
    after = with_whole_cue(before + np.array([-1, -3, 2, 0]), before, labels)
    np.testing.assert_allclose(after, [0, 0, 4, 2])


def test_an_empty_group_is_scored_by_the_prior_and_by_edits():
    labels = np.arange(200) % 2
    conditions, right, wrong = Conditions.known(labels, labels, 2), np.ones(200), -np.ones(200)
    assert judge(right, conditions).score == pytest.approx((1 + 0.5) / 2)
    assert judge(right, conditions, is_blind=True).score == pytest.approx(1)
    fooled = judge(right, conditions, [(wrong, np.arange(200))]).score
    assert fooled == pytest.approx((1 + 0.5 / (1 + EDITS_COUNT_AS)) / 2)


@pytest.mark.parametrize(
    ("rule", "score", "winner"),
    [
        (Rule(2), Score(0.8, 0.8), 1),
        (Rule(2), Score(0.9, 0.551), 0),  # A tie.
        (Rule(2, max_cost=0.05), Score(0.8, 0.8), 0),
        (
            Rule(2, may_be_class=True),
            Score(0.6, 0.6),
            0,
        ),  # Little is left of the class without the cue.
        (Rule(2), Score(0.6, 0.6), 1),
        (Rule(2, keeps_baseline=False), Score(0.5, 0.5), 1),
    ],
)
def test_when_a_candidate_replaces_the_baseline(rule, score, winner):
    assert rule.choose([Score(0.9, 0.55), score]) == winner


def test_no_answer_comes_from_a_model_that_saw_its_source():
    """A candidate that remembers the sources it saw would be perfect if it had."""
    sources, rng = np.arange(240) // 4, np.random.default_rng(0)
    labels, features = rng.integers(2, size=60)[sources], one_hot(sources, 60)
    case = FeatureCase(features, Conditions.known(np.zeros(240), labels, 2), sources)

    def remember(known):
        return Head(features[known].T @ one_hot(labels[known], 2), np.array([0.1, 0]))

    folds = CrossValidation(case, [Entry("memory", Candidate({}, remember))] * 2)
    assert folds.scores()[1].accuracy == pytest.approx(np.mean(labels == 0))
    assert not folds.procedure_answers(Rule(2)).any()


@pytest.mark.parametrize("copies", [1, 5])
def test_the_gain_s_interval_holds_the_truth_with_small_groups(copies):
    rng, groups = np.random.default_rng(0), np.repeat(range(4), [120, 8, 8, 120])
    chances = np.array([[0.98, 0.3, 0.4, 0.97], [0.88, 0.7, 0.75, 0.9]])
    sources, holds = np.repeat(np.arange(len(groups)), copies), 0
    for _ in range(300):
        ease = np.where(
            rng.random(len(groups)) < 0.5, rng.random(len(groups)), rng.random((2, 256))
        )
        gain = mean_group_gain(*(ease < chances[:, groups])[:, sources], groups[sources], sources)
        holds += gain.low <= np.diff(chances.mean(1))[0] <= gain.high
    assert 0.93 <= holds / 300 < 1


def planned(data, examples=None, **known):
    audit = audit_data(data, None, only=("train", "validation"), cues=["color"])
    trial = SimpleNamespace(dataset=data, guidance=Guidance(examples=examples), seed=0)
    return make_plan(pool_of(trial, audit, None), audit, Knowledge(has_encoder=False, **known))


def by_stripes(images):
    grey = images[:].mean(-1)
    return np.column_stack([grey[:, 3:7:2, 3:7].mean((1, 2)), grey[:, 3:7, 3:7:2].mean((1, 2))])


def by_tint(images):
    return images[:].mean((1, 2))[:, [2, 0]]


@pytest.mark.parametrize(
    ("agreeing", "known", "evidence", "undecided"),
    [
        (1.0, {}, [], ["color"]),
        (0.95, {}, ["images"], []),
        (1.0, {"remove": ["color"]}, ["user"], []),
        (1.0, {"by_names": by_stripes}, ["names"], []),
        (1.0, {"by_names": by_tint}, [], []),
        (0.95, {"allow": ["color"]}, [], []),
        (0.5, {}, [], []),
    ],
)
def test_a_cue_is_a_target_only_on_evidence(agreeing, known, evidence, undecided):
    plan = planned(tinted_data(agreeing), **known)
    assert [target.evidence for target in plan.targets] == evidence
    assert [suspect.name for suspect in plan.undecided] == undecided
    assert ("color" in plan.left) == (agreeing > 0.5 and not evidence)


@pytest.mark.parametrize(
    ("precedence", "evidence"),
    [(Precedence.FIXED_MARK, "mark"), (Precedence.VARYING_MARK, None)],
)
def test_only_a_mark_that_is_always_the_same_counts_as_added(precedence, evidence, monkeypatch):
    monkeypatch.setattr(plans, "_swap_moves", lambda *_: True)
    reading = SimpleNamespace(phrase=None, embedding=None)
    detection = SimpleNamespace(precedence=precedence, reading=reading)
    suspect = SimpleNamespace(detections=[detection], is_shown_by_images=False)
    assert plans._evidence(suspect, Knowledge(), None) == evidence


@pytest.mark.parametrize(
    ("moves_baseline", "is_head", "misleads", "evidence"),
    [
        (True, True, True, "images"),
        (False, True, True, None),
        (True, True, False, None),
        (True, False, False, "images"),
    ],
)
def test_a_detail_of_undecided_kinds_is_undecided_too(
    moves_baseline, is_head, misleads, evidence, monkeypatch
):
    monkeypatch.setattr(plans, "_swap_moves", lambda *_: moves_baseline)
    reading = SimpleNamespace(phrase=None, embedding=None)
    detection = SimpleNamespace(precedence=None, reading=reading)
    suspect = SimpleNamespace(name="color", detections=[detection], is_shown_by_images=True)
    suspect.misleads_linear_head, kinds = misleads, SimpleNamespace(is_shown_by_images=False)
    assert plans._evidence(suspect, Knowledge(baseline_is_head=is_head), kinds) == evidence


@pytest.mark.parametrize(
    ("precedence", "sorts_alike", "are_shown"),
    [(Precedence.STYLE, False, False), (Precedence.STYLE, True, True), (None, False, True)],
)
def test_a_separate_attribute_leaves_the_kinds_undecided(precedence, sorts_alike, are_shown):
    kinds = SimpleNamespace(is_shown_by_images=True, sorts_like=lambda _: sorts_alike)
    rival = SimpleNamespace(detections=[SimpleNamespace(precedence=precedence)])
    assert plans._kinds_are_shortcut(kinds, [rival]) == are_shown


@pytest.mark.parametrize(
    ("evidence", "strength", "is_edited"),
    [("names", 0.8, False), ("names", 0.88, True), ("user", 0.8, True)],
)
def test_no_weaker_cue_stands_in_for_one_that_has_no_swap(evidence, strength, is_edited):
    def target(strength, swap):
        finding = SimpleNamespace(strength=strength, interval=(strength - 0.05, strength + 0.05))
        detection = SimpleNamespace(finding=finding, cue=CUES["color"], swap=swap)
        return plans.Target(SimpleNamespace(detections=[detection]), evidence)

    targets = [target(0.9, swap=None), target(strength, swap=object())]
    assert bool(plans.edited_cues_of(targets, trains_whole=False)) == is_edited


def test_real_images_allow_no_edit_for_a_last_layer():
    [target] = planned(tinted_data(0.95)).targets
    assert not target.edited_cues(trains_whole=False) and target.edited_cues(trains_whole=True)


def test_every_image_gets_its_true_condition_though_the_audit_saw_a_sample():
    data = tinted_data(0.9, with_column=True)
    audit = audit_data(data, None, only=("train", "validation"), cues=["color"], images=100)
    trial = SimpleNamespace(dataset=data, guidance=Guidance(), seed=0)
    plan = make_plan(pool_of(trial, audit, None), audit, Knowledge(has_encoder=False))
    is_red = audit.pool.attributes["tint"] == "red"
    np.testing.assert_array_equal(plan.lead.conditions.is_conflicting, is_red != audit.pool.labels)


def write_marks(tmp_path, data, rows, header='"path","label","color"'):
    lines = [header]
    for split, index, label, mark in rows:
        path = save_image(tmp_path / f"{split}{index}.png", data.splits[split].images[:][index])
        lines.append(f'"{path}","{label}","{mark}"')
    (tmp_path / "marks.csv").write_text("\n".join(lines))
    return str(tmp_path / "marks.csv")


def test_marks_overrule_the_measures_and_never_use_a_test_image(tmp_path):
    data = tinted_data(1.0)
    carrier = planned(data).lead.detections[0].rules[0].label
    rows = [("train", carrier, carrier, "No"), ("train", 2 + carrier, carrier, "yes")]
    path = write_marks(tmp_path, data, [*rows, ("test", 0, 0, "no")])
    examples = read_examples(path, data, DataConfig())
    assert examples.marks["color"].tolist() == [0, 1]
    [target] = planned(data, examples, marked=["color"]).targets
    assert target.evidence == "user"
    assert np.flatnonzero(target.suspect.conditions.is_conflicting).tolist() == [carrier]


@pytest.mark.parametrize(
    ("row", "message"),
    [(("train", 0, "cow", "no"), "the class 'cow'"), (("train", 0, 0, "maybe"), "holds 'maybe'")],
)
def test_bad_marks_are_named(tmp_path, row, message):
    data = tinted_data(0.95)
    with pytest.raises(UserError, match=message):
        read_examples(write_marks(tmp_path, data, [row]), data, DataConfig())
