"""The rule that refuses an export must catch damage, and pass a tie that falls the other way."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from shortcut_core.models.threshold import Threshold, decide
from shortcut_tools.exporting.fidelity import compare, margins

CLASSES = ("good", "cracked")
SIZES = {"common good": 150, "common cracked": 150, "rare good": 30, "rare cracked": 12}
LABELS = np.repeat([0, 1, 0, 1], list(SIZES.values()))
GROUPS = dict(zip(SIZES, np.split(np.arange(len(LABELS)), [150, 300, 330]), strict=True))


def log_odds(rng):
    """Those of 'cracked'. The model is 95% right on common images, and 63% on rare ones."""
    means = np.repeat([5, 5, 1, 1], list(SIZES.values()))
    return (2 * LABELS - 1) * rng.normal(means, 3)


def scores(before, after, labels=LABELS, groups=GROUPS, decided=None):
    source, exported = (expit(np.stack([-odds, odds], 1)) for odds in (before, after))
    decided = exported.argmax(1) if decided is None else decided
    found = compare(source, (exported, decided), labels, CLASSES, None, groups)
    return {score.group: score for score in found}


def failing(*arguments, **keywords):
    return [name for name, score in scores(*arguments, **keywords).items() if score.fails]


def test_a_tie_that_falls_the_other_way_passes_and_a_sure_answer_that_flips_fails():
    before = log_odds(np.random.default_rng(0))
    before[-1] = 0.01
    tie = scores(before, np.r_[before[:-1], -0.01])["rare cracked"]
    assert tie.source_accuracy - tie.file_accuracy == pytest.approx(1 / 12)
    assert (tie.changed, tie.fails) == (1, False)
    before[-1] = 3
    assert failing(before, np.r_[before[:-1], -3]) == ["rare cracked"]


def test_rounding_noise_passes_and_a_shift_fails_even_where_no_answer_flips():
    rng, noisy, miscounted, shifted, unseen = np.random.default_rng(0), 0, 0, 0, 0
    for _ in range(100):
        before = log_odds(rng)
        after = before + rng.normal(0, 0.04, len(before))
        noisy += bool(failing(before, after))
        found = scores(before, after).values()
        miscounted += any(score.source_accuracy - score.file_accuracy > 0.01 for score in found)
        rare = scores(before, after - 0.3)["rare cracked"]  # Its true loss is 3.9 points.
        shifted += rare.fails
        unseen += rare.fails and not rare.changed
    assert noisy == 0 and miscounted >= 5
    assert shifted >= 95 and unseen >= 30


def test_the_loss_estimates_the_true_loss_at_any_temperature():
    rng = np.random.default_rng(0)
    before, labels = rng.normal(1, 2, 5000), np.ones(5000, int)
    true_loss = norm.cdf(1 / 2) - norm.cdf(0.8 / 2)
    for scale in (0.05, 1, 4):
        [score] = scores(scale * before, scale * (before - 0.2), labels, {}).values()
        assert score.loss == pytest.approx(true_loss, abs=0.003)


def test_nan_and_wrong_decisions_fail_and_a_tiny_group_does_not_count():
    before = log_odds(np.random.default_rng(0))
    assert "all images" in failing(before, np.r_[before[:-1], np.nan])
    assert "all images" in failing(before, before, decided=np.zeros(len(before), int))
    before[0] = -3
    assert failing(before, np.r_[3, before[1:]], groups={"tiny": np.arange(9)}) == []


@pytest.mark.parametrize("value", [None, 0.0, 0.1, 0.7])
@pytest.mark.parametrize("classes", ["ab", "abcd"])
def test_a_margin_is_positive_where_the_decision_is_right(classes, value):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(len(classes)), 300)
    labels = rng.integers(len(classes), size=300)
    threshold = None if value is None else Threshold("b", value)
    is_right = decide(probabilities, classes, threshold) == labels
    assert ((margins(probabilities, labels, classes, threshold) > 0) == is_right).all()
