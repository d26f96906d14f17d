import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shortcut_core.audit.rules import fit_rules
from shortcut_core.audit.sampling import deal_folds, sample_by_class
from shortcut_core.audit.statistics import Contrast, PairedLoss
from shortcut_core.cues.cue import Measure

sides = st.integers(1, 300).flatmap(lambda total: st.tuples(st.integers(0, total), st.just(total)))


@pytest.mark.parametrize(
    ("counts", "interval"),
    [
        ((56, 70, 48, 80), (0.0524, 0.3339)),
        ((9, 10, 3, 10), (0.1705, 0.8090)),
        ((10, 10, 0, 10), (0.6075, 1.0)),
    ],
)
def test_the_interval_is_that_of_newcombes_table(counts, interval):
    assert Contrast(*counts).interval == pytest.approx(interval, abs=1e-4)


@given(sides, sides)
def test_the_p_value_is_fishers(own, rest):
    table = [[hits, total - hits] for hits, total in (own, rest)]
    expected = stats.fisher_exact(table, alternative="greater").pvalue
    assert Contrast(*own, *rest).p_value == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("lost", "won", "total"), [(0.3, 0.1, 30), (0.05, 0.0, 60), (0.2, 0.2, 200)]
)
def test_the_paired_interval_covers_the_truth(lost, won, total):
    draws = np.random.default_rng(0).multinomial(total, [lost, won, 1 - lost - won], 2000)
    intervals = np.array([PairedLoss(a, b, total).interval for a, b, _ in draws])
    assert 0.93 < np.mean((intervals[:, 0] <= lost - won) & (lost - won <= intervals[:, 1])) < 0.999


@given(st.integers(0, 40), st.integers(1, 40))
def test_the_paired_p_value_is_the_sign_test(lost, won):
    expected = stats.binomtest(lost, lost + won, alternative="greater").pvalue
    assert PairedLoss(lost, won, 100).p_value == pytest.approx(expected)


def test_the_images_of_one_unit_count_once():
    units = np.repeat(np.arange(6), [10, 10, 1, 1, 4, 4])
    flags = np.isin(units, [0, 4])
    assert Contrast.of(flags, units < 4, units) == Contrast(1, 4, 1, 2)


def test_a_rule_fitted_to_noise_tells_nothing_however_many_measures_it_has():
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    measures = [Measure(str(index), "high", "low") for index in range(80)]
    differences = []
    for seed in range(10):
        folds = deal_folds(labels, np.arange(100), seed)
        [rule] = fit_rules(rng.normal(size=(100, 80)), measures, labels, folds, [0])
        differences.append(rule.contrast.difference)
    assert abs(np.mean(differences)) < 0.1


def test_a_rule_reaches_the_best_possible_strength_on_two_normal_classes():
    labels = np.repeat([0, 1], [3000, 600])
    values = np.random.default_rng(0).normal(2.0 * labels)[:, None]
    folds = deal_folds(labels, np.arange(len(labels)), 0)
    [rule] = fit_rules(values, [Measure("x", "high", "low")], labels, folds, [1])
    assert rule.contrast.difference == pytest.approx(2 * stats.norm.cdf(1) - 1, abs=0.04)
    assert rule.plainest.is_high


def test_a_sample_keeps_a_small_class_whole_and_takes_one_of_each_set_of_copies():
    labels = np.repeat([0, 1, 2], [1000, 1000, 30])
    copies = np.arange(len(labels)) // 2
    taken = sample_by_class(labels, copies, 215, 0)
    assert np.bincount(labels[taken]).tolist() == [100, 100, 15]
    assert len(np.unique(copies[taken])) == len(taken)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1, max_size=80))
def test_a_unit_never_spans_two_folds(rows):
    labels, units = np.array(rows).T
    folds = deal_folds(labels, units, 0)
    assert all(len(set(folds[units == unit])) == 1 for unit in units)
