"""The threshold that guarantees a recall under every condition."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logit, softmax

from shortcut_core.evaluation.recall import allowed_misses, log_odds, lowest_recall, recall_bound
from shortcut_core.models.threshold import Threshold, decide


def test_log_odds_are_those_of_the_softmax():
    logits = np.random.default_rng(0).normal(size=(20, 4))
    assert log_odds(logits, 2) == pytest.approx(logit(softmax(logits, 1)[:, 2]))


@pytest.mark.parametrize("count", [10, 58, 59, 93, 500])
def test_the_allowed_misses_are_the_most_whose_exact_bound_holds(count):
    def bound(misses):
        test = stats.binomtest(count - misses, count, alternative="greater")
        return test.proportion_ci(0.95).low

    expected = max((k for k in range(min(count, 40)) if bound(k) >= 0.95), default=-1)
    assert allowed_misses(count, 0.95, 0.05) == expected
    assert lowest_recall(count, 3, 0.05) == pytest.approx(bound(3))


def test_a_promise_holds_under_both_conditions_as_often_as_stated_with_heavy_tails():
    rng, laws = np.random.default_rng(0), [stats.t(2, loc=6), stats.t(2, loc=1)]
    held = []
    for _ in range(300):
        scores = [rng.standard_t(2, 300) + 6, rng.standard_t(2, 60) + 1]
        bound = recall_bound(scores, np.zeros(1), 0.95, 0.9)
        assert bound.is_promised and bound.guaranteed >= 0.95
        held.append(all(law.sf(logit(bound.threshold)) >= 0.95 for law in laws))
    assert 0.9 <= np.mean(held) < 1


def test_too_few_images_give_an_estimate_and_no_promise():
    rng = np.random.default_rng(0)
    bounds = [
        recall_bound([rng.normal(4, 1, 200), rng.normal(0, 1, 8)], np.zeros(1), 0.95, 0.9)
        for _ in range(200)
    ]
    assert not any(bound.is_promised for bound in bounds) and bounds[0].needed == 59
    assert bounds[0].guaranteed == pytest.approx(0.05 ** (1 / 8))
    recalls = [stats.norm.sf(logit(bound.threshold)) for bound in bounds]
    assert 0.94 < np.mean(recalls) < 0.98


def test_a_condition_with_no_image_assures_nothing():
    bound = recall_bound([np.arange(500.0), np.zeros(0)], np.zeros(1), 0.95, 0.9)
    assert not bound.is_promised and bound.guaranteed == 0


def test_the_threshold_is_not_raised_where_that_would_gain_nothing():
    bound = recall_bound([np.linspace(5, 9, 200)], np.array([-4.0, -3.0]), 0.95, 0.9)
    assert bound.threshold == 0.5


def test_below_the_threshold_the_likeliest_other_class_is_given():
    probabilities = np.array([[0.7, 0.2, 0.1], [0.5, 0.1, 0.4], [0.1, 0.8, 0.1]])
    assert decide(probabilities, "abc", Threshold("a", 0.6)).tolist() == [0, 2, 1]
    assert decide(probabilities, "abc", Threshold("c", 0.1)).tolist() == [2, 2, 2]
