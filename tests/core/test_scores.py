"""Accuracy by class and by group, against counts made by hand and by other libraries."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from shortcut_core.data.dataset import Split
from shortcut_core.evaluation.accuracy import score
from shortcut_core.evaluation.groups import group_metrics
from shortcut_core.evaluation.intervals import wilson_interval
from shortcut_core.runs.results import over_seeds
from shortcut_core.runs.sections import fall_sentence


def split_of(labels, **attributes):
    return Split.of(np.zeros((len(labels), 1, 1, 1), np.uint8), labels, attributes)


@given(st.integers(0, 1000))
def test_scores_are_scikit_learn_s(seed):
    rng = np.random.default_rng(seed)
    probabilities, labels = rng.dirichlet([1] * 4, 30), np.arange(30) % 3
    found, answers = score(probabilities, labels, "abcd"), probabilities.argmax(1)
    assert found.confusion == metrics.confusion_matrix(labels, answers, labels=range(4)).tolist()
    recalls = metrics.recall_score(labels, answers, labels=range(3), average=None)
    assert list(found.class_recall.values()) == pytest.approx([*recalls, None])
    assert found.balanced_accuracy == pytest.approx(recalls.mean())


@pytest.mark.parametrize(("right", "count"), [(0, 1), (7, 10), (500, 500)])
def test_the_interval_is_wilson_s(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right, count) == pytest.approx(expected, abs=1e-6)


def test_one_wrong_image_in_a_group_of_one_is_listed_and_is_not_the_worst_group():
    split = split_of([0] * 21, place=["in"] * 20 + ["out"])
    found = group_metrics(np.array([0] * 18 + [1] * 3), split, ["place"], "xy")
    assert found["worst_group_accuracy"] == 0.9
    assert found["worst_group_interval"] == wilson_interval(18, 20)
    assert found["groups"][1] == {
        "class": "x",
        "attributes": {"place": "out"},
        "images": 1,
        "accuracy": 0,
        "interval": wilson_interval(0, 1),
        "counted": False,
    }
    assert group_metrics(np.zeros(21), split, ["place"], "xy", 50)["worst_group_accuracy"] is None


def test_the_worst_group_may_be_an_intersection_and_a_blank_makes_no_group():
    place, time = np.repeat(["in", "out", ""], 20), np.tile(np.repeat(["day", "night"], 10), 3)
    wrong = (place == "out") & (time == "night")
    split = split_of([0] * 60, place=place, time=time)
    found = group_metrics(wrong.astype(int), split, ["place", "time"], "xy")
    assert found["worst_group"] == "x, place=out, time=night (n=10)"
    assert found["group_accuracy"]["x, place=out (n=20)"] == 0.5
    assert len(found["groups"]) == 2 + 2 + 4


def test_seeds_whose_results_have_different_keys_are_averaged():
    one = {"members": 1, "disagreement": 0.0}
    three = {"members": 3, "disagreement": 0.5, "objective_values": {"div": 0.1}}
    for order in ([one, three], [three, one]):
        found = over_seeds([{"models": {"selected": metrics}} for metrics in order])
        expected = {"members": 2, "disagreement": 0.25, "objective_values": None}
        assert found["models"]["selected"] == expected


@pytest.mark.parametrize(
    ("right", "count", "told"), [(24, 100, True), (80, 100, False), (3, 5, False)]
)
def test_a_fall_from_validation_is_told_when_it_is_beyond_chance(right, count, told):
    baseline = {"validation_accuracy": 0.86, "accuracy": right / count}
    baseline["accuracy_interval"] = wilson_interval(right, count)
    assert bool(fall_sentence({"models": {"baseline": baseline}})) == told
