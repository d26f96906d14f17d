"""Accuracy by class and by group, against counts that can be checked by eye."""

import numpy as np
import pytest
from scipy import stats

from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.evaluation.accuracy import score
from shortcut_core.evaluation.groups import group_metrics
from shortcut_core.evaluation.intervals import clustered_interval, wilson_interval
from shortcut_core.evaluation.summary import split_metrics
from shortcut_core.report.cells import cell
from shortcut_core.runs.comparison import finding
from shortcut_core.runs.results import over_seeds


def split_of(labels, **attributes):
    images = np.arange(len(labels), dtype=np.uint16).view(np.uint8).reshape(-1, 1, 2, 1)
    return Split.of(images, labels, attributes)


def headline(labels, answers, validation_accuracy=0.5, validated=100):
    scored = split_of(labels)
    train = Split.of(np.full((2, 1, 2, 1), 255, np.uint8), [0, 1])
    splits = {"train": train, "validation": split_of([0] * validated), "test": scored}
    dataset = Dataset("data", ("common", "rare"), splits)
    metrics = split_metrics(np.eye(2)[answers], scored, dataset.classes, [], 10)
    metrics["validation_accuracy"] = validation_accuracy
    return finding(over_seeds([{"models": {"baseline": metrics}}]), dataset, scored, "test")


def test_a_class_with_no_image_has_no_recall():
    found = score(np.eye(3)[[0, 0, 0, 2, 1, 0]], np.array([0, 0, 0, 0, 1, 1]), "abc")
    assert found.confusion == [[3, 0, 1], [1, 1, 0], [0, 0, 0]]
    assert found.class_recall == {"a": 0.75, "b": 0.5, "c": None}
    assert (found.balanced_accuracy, found.worst_class_accuracy) == (0.625, 0.5)


def test_the_interval_is_wilson_s():
    for count, total in ((0, 1), (0, 30), (1, 30), (30, 30), (555, 1000)):
        expected = stats.binomtest(count, total).proportion_ci(method="wilson")
        assert wilson_interval(count, total) == pytest.approx(expected, abs=1e-12)
    assert wilson_interval(7, 10) == pytest.approx([0.3968, 0.8922], abs=1e-4)


def test_an_interval_counts_sources_and_not_images():
    patients = np.repeat(np.arange(10), 8)
    assert clustered_interval(patients < 7, patients) == wilson_interval(7, 10)
    assert clustered_interval(patients < 7, np.arange(80)) == wilson_interval(56, 80)
    one_has_most = np.maximum(np.arange(100) - 90, 0)
    low, high = clustered_interval(one_has_most == 0, one_has_most)
    assert low < 0.1 and high == 1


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
    ("right", "count", "validated", "told"),
    [(24, 100, 100, True), (80, 100, 100, False), (3, 5, 100, False), (50, 100, 3, False)],
)
def test_a_fall_from_validation_is_told_when_it_is_beyond_chance(right, count, validated, told):
    labels = np.arange(count) % 2
    answers = np.where(np.arange(count) < right, labels, 1 - labels)
    assert ("falls from" in headline(labels, answers, 0.86, validated)) == told


def test_a_class_that_is_never_predicted_is_the_headline():
    labels = np.repeat([0, 1], [200, 2])
    assert headline(labels, np.zeros(202, int)).startswith(
        "The baseline model never predicts rare: it scores 0% on those images (2 of 202)."
    )
    assert headline(labels, labels[::-1]).startswith("The baseline model never recognises rare")
    assert headline(labels, labels).startswith("On 202 test images")


def test_a_figure_that_rounds_to_zero_has_no_sign():
    assert cell({"models": {"gain": -1e-5}}, "gain") == "0.0"


def test_specificity_and_auc_are_what_counting_gives():
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet(np.ones(4), 60), rng.integers(3, size=60)
    scores = score(probabilities, labels, "abcd")
    for label, name in enumerate("abc"):
        own, others = probabilities[labels == label, label], probabilities[labels != label]
        pairs = [mine > theirs for mine in own for theirs in others[:, label]]
        assert scores.class_auc[name] == pytest.approx(np.mean(pairs))
        assert scores.class_specificity[name] == pytest.approx(np.mean(others.argmax(1) != label))
    assert scores.class_auc["d"] is None
