"""RepairedClassifier, on embeddings whose shortcut is known."""

import subprocess
import sys

import numpy as np
import pytest
from embeddings import biased, embedded, worst_group
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator

from helpers import ROOT, slow
from scripts.benchmarks.simulation import Collection, harm_summary, proof_summary, simulate
from shortcut_core.conditions.conditions import Conditions
from shortcut_core.conditions.ridge import standardized
from shortcut_core.cues.cue import Measure, Precedence, Reading
from shortcut_core.methods.estimator.case import FeatureCase, Unlabeled
from shortcut_core.methods.fix.asking import most_informative
from shortcut_core.methods.repairs.self_training import self_trained
from shortcut_tools import RepairedClassifier

FAINT = {"class_size": 1.8}


@slow
def test_it_passes_scikit_learn_s_checks():
    check_estimator(RepairedClassifier(), on_skip=None)


def test_it_imports_no_tensorflow():
    program = (
        "import sys, shortcut_tools; from embeddings import biased\n"
        "model = shortcut_tools.RepairedClassifier().fit(*biased(200, 0.9, 0)[:2])\n"
        "assert model.conditions_.any()\n"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    paths = f"import sys; sys.path[:0] = {[str(ROOT), str(ROOT / 'tests')]}\n"
    subprocess.run([sys.executable, "-c", paths + program], check=True)


@pytest.mark.parametrize("is_given", [True, False])
def test_it_repairs_with_given_conditions_and_with_found_ones(is_given):
    features, labels, conditions = biased(400, 0.95, 0, **FAINT)
    test, *truth = biased(2000, 0.5, 1, **FAINT)
    names, sites = np.array(["good", "bad"]), np.array(["Leeds", "York"])[conditions]
    model = RepairedClassifier().fit(features, names[labels], sites if is_given else None)
    plain = LogisticRegression().fit(features, labels).predict(test)
    repaired = worst_group(model.predict(test) == "bad", *truth)
    assert model.method_ != "baseline" and repaired > max(0.7, worst_group(plain, *truth) + 0.2)
    np.testing.assert_allclose(np.bincount(2 * labels + conditions, model.sample_weight_), 100)


def test_a_limit_on_the_cost_keeps_the_baseline():
    features, labels, conditions = biased(400, 0.95, 0, class_size=1.0)
    model = RepairedClassifier(max_cost=0.0).fit(features, labels, conditions)
    assert model.method_ == "baseline" or model.scores_[0]["accuracy"] > 0.9
    chosen = [one for one in model.scores_ if one["method"] == model.method_]
    assert min(one["cost"] for one in chosen) <= 0 < max(one["cost"] for one in model.scores_)


def test_a_condition_of_a_whole_class_changes_nothing():
    features, labels, conditions = biased(200, 1.0, 0)
    found, given = (RepairedClassifier().fit(features, labels, c) for c in (None, conditions))
    assert found.conditions_ is None and given.method_ == "baseline"
    np.testing.assert_array_equal(found.coef_, given.coef_)


@pytest.mark.parametrize("wrong", [np.zeros(5), np.zeros((60, 2))])
def test_conditions_of_the_wrong_shape_are_refused(wrong):
    with pytest.raises(ValueError, match=r"inconsistent|one value for each image"):
        RepairedClassifier().fit(*biased(60, 0.9, 0)[:2], wrong)


def collection_of(labels, conditions, **sizes):
    """Its one cue measures the condition's direction, with noise."""
    features = embedded(labels, conditions, 0, **sizes)
    values = features[:, [11]] + np.random.default_rng(0).normal(0, 2, (len(labels), 1))
    reading = Reading((Measure("tone", "are brighter", "are darker"),), values, Precedence.EXPOSURE)
    return Collection(features, labels, conditions, {"exposure": reading})


def test_over_many_draws_with_no_shortcut_it_does_no_harm():
    labels, halves = np.arange(1600) % 2, np.arange(1600) // 800
    forms = [
        (collection_of(labels, halves, **FAINT), np.full((2, 2), 60)),
        (collection_of(labels, labels, class_size=0), np.diag([120, 120])),
        (collection_of(labels, labels, class_size=0, condition_size=3), np.diag([120, 120])),
    ]
    draws = [(*form, wrong, seed) for form in forms for wrong in (0, 0.05) for seed in range(8)]
    summary = harm_summary([simulate(*draw) for draw in draws])
    assert summary["mean_loss"] <= 0.005 and summary["lose_over_3_points"] <= 0.025
    assert summary["called_repaired"] <= 0.05


@slow
def test_over_many_biased_draws_the_interval_holds_the_gain():
    collection = collection_of(np.arange(4000) % 2, np.arange(4000) // 2000, **FAINT)
    counts = np.array([[140, 10], [10, 140]])
    summary = proof_summary([simulate(collection, counts, 0, seed) for seed in range(12)])
    assert summary["gain_10_points"] >= 10 and summary["interval_holds"] >= 0.9
    assert summary["of_those_called_harmful"] == 0


@pytest.mark.parametrize("first_share", [0.5, 0.2])
def test_asked_labels_and_unlabelled_images_undo_a_whole_class_s_condition(first_share):
    rng = np.random.default_rng(0)
    train, labels, _ = biased(300, 1.0, 0, class_size=2.5)
    hidden, codes = (rng.random(200) > first_share).astype(int), np.arange(200) % 2
    test, *truth = biased(1000, 0.5, 2, class_size=2.5)
    features = standardized(np.vstack([train, embedded(hidden, codes, 1, class_size=2.5), test]))
    train, waiting, test = np.split(features, [300, 500])

    def case_with(asked):
        rest = np.setdiff1d(np.arange(200), asked)
        known = [np.concatenate([labels, values[asked]]) for values in (codes, hidden)]
        inputs, unlabeled = (
            np.vstack([train, waiting[asked]]),
            Unlabeled(waiting[rest], codes[rest]),
        )
        return FeatureCase(
            inputs, Conditions.known(*known, 2), np.arange(len(inputs)), unlabeled=unlabeled
        )

    asked = most_informative(case_with(np.zeros(0, int)), 20)
    assert len(set(asked)) == 20 and np.mean(hidden[asked] != codes[asked]) > 0.6
    head = self_trained(case_with(asked), np.ones(320, bool))[0]
    assert worst_group(head.logits(test).argmax(1), *truth) > 0.7
