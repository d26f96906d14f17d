"""Conditions, the kinds in features, and the test of whether they are the class."""

import numpy as np
import pytest
from embeddings import biased, embedded
from sklearn.linear_model import Ridge as ReferenceRidge

from helpers import slow
from shortcut_core.conditions.clusters import find_kinds
from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.conditions.evidence import image_evidence
from shortcut_core.conditions.ridge import Ridge, standardized


@pytest.mark.parametrize("width", [5, 60])
@pytest.mark.parametrize("in_source", [1, 3])
def test_held_out_scores_are_those_of_refitting_without_each_source(width, in_source):
    rng, sources = np.random.default_rng(0), np.arange(30) // in_source
    features, targets = rng.normal(size=(30, width)), rng.normal(size=(30, 2))
    covariates = one_hot(np.arange(30) % 2, 2)
    scores = Ridge(features, 0.1, sources, covariates).held_out_scores(targets)
    # Scaling the covariates up frees them from scikit-learn's penalty.
    inputs = np.hstack([features, 1e4 * covariates])
    for source in np.unique(sources):
        held = sources == source
        model = ReferenceRidge(0.1 * 30, fit_intercept=False).fit(inputs[~held], targets[~held])
        expected = features[held] @ model.coef_[:, :width].T
        np.testing.assert_allclose(scores[held], expected, atol=5e-3)


def test_groups_weights_and_strength():
    labels, sites = (
        np.repeat([0, 0, 1, 1], [90, 10, 20, 80]),
        np.repeat([*"abab"], [90, 10, 20, 80]),
    )
    conditions = Conditions.known(sites, labels, 2)
    assert conditions.strength == pytest.approx(0.7)
    np.testing.assert_array_equal(conditions.is_conflicting, (sites == "a") == (labels == 1))
    np.testing.assert_allclose(np.bincount(conditions.groups, conditions.weights), 50)


def test_a_sample_keeps_the_conflicting_images_and_knows_what_each_stands_for():
    _, labels, codes = biased(2000, 0.98, 0)
    conditions = Conditions.known(codes, labels, 2)
    taken = conditions.take(conditions.sample(200, np.random.default_rng(0)))
    assert len(taken.labels) == 200 and taken.is_conflicting.sum() == 40
    np.testing.assert_allclose(np.bincount(taken.groups, taken.frequencies), [980, 20, 20, 980])


def test_many_conditions_are_summed_up_as_two_sides():
    _, labels, codes = biased(600, 0.9, 0, classes=6)
    conditions = Conditions.known(codes, labels, 6)
    assert conditions.summarized().counts.tolist() == [[90, 10]] * 6
    np.testing.assert_allclose(conditions.weights, conditions.summarized().weights)


def kinds_of(features, labels, sources=None):
    sources = np.arange(len(labels)) if sources is None else sources
    return find_kinds(standardized(features), labels, labels.max() + 1, sources)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("classes", [2, 3])
def test_the_kinds_are_the_conditions(classes, seed):
    features, labels, conditions = biased(150 * classes, 0.94, seed, classes)
    kinds = kinds_of(features, labels)
    assert kinds.is_shortcut and kinds.looks_mislabelled.sum() <= 2
    assert np.mean(kinds.conditions.is_conflicting == (conditions != labels)) > 0.99
    new, *_ = biased(150 * classes, 0.94, seed + 10, classes)
    scaled = (new - features.mean(0)) / np.sqrt(features.var(0).mean())
    _, _, truth = biased(150 * classes, 0.94, seed + 10, classes)
    assert np.mean(kinds.scores(scaled).argmax(1) == kinds.conditions.usual[truth]) > 0.98


def test_wrong_labels_are_no_shortcut_and_are_pointed_out():
    alarms = 0
    for seed in range(40):
        _, labels, truth = biased(300, 0.95, seed)
        kinds = kinds_of(embedded(truth, truth, seed), labels)
        alarms += kinds.is_shortcut
        assert kinds.is_shortcut or np.mean(kinds.looks_mislabelled == (labels != truth)) > 0.99
    assert alarms <= 2


@slow
def test_borderline_cases_and_unrelated_clusters_are_no_shortcut():
    labels = np.arange(400) % 2
    for seed in range(10):
        overlapping = kinds_of(embedded(labels, 0 * labels, seed, class_size=2.5), labels)
        assert not (overlapping and overlapping.is_shortcut)
        unrelated = kinds_of(embedded(labels, np.arange(400) // 200, seed), labels)
        assert not (unrelated and unrelated.is_shortcut)


def test_copies_of_one_wrongly_labelled_image_are_no_evidence():
    _, labels, truth = biased(300, 0.98, 0)
    rows = np.concatenate([np.arange(300), np.repeat(np.arange(6), 5)])
    features = standardized(embedded(truth, truth, 0)[rows])
    conditions = Conditions.known(truth[rows], labels[rows], 2)
    assert image_evidence(features, conditions, np.arange(len(rows))).is_convincing
    assert not image_evidence(features, conditions, rows).is_convincing


def with_moved_images(share_of_way, seed):
    """Each class has one condition, but 20 images of class 0 are moved towards the other one."""
    features, labels, _ = biased(300, 1.0, seed)
    moved = np.flatnonzero(labels == 0)[:20]
    features[moved, 10:12] += 9 * share_of_way * np.array([-1, 1])
    return standardized(features), labels, moved


@pytest.mark.parametrize("seed", range(3))
def test_a_subtype_between_the_kinds_is_no_shortcut_but_one_rare_group_can_be(seed):
    for share_of_way, is_shortcut in [(0.62, False), (1.0, True)]:
        kinds = kinds_of(*with_moved_images(share_of_way, seed)[:2])
        assert kinds.is_shortcut == is_shortcut


@pytest.mark.parametrize("share_of_way", [0.0, 0.5, 1.0])
def test_the_shift_is_how_far_the_images_have_moved_in_the_features(share_of_way):
    features, labels, moved = with_moved_images(share_of_way, 0)
    codes = labels.copy()
    codes[moved] = 1
    evidence = image_evidence(features, Conditions.known(codes, labels, 2), np.arange(300))
    condition_s_part = 9**2 / (9**2 + 3**2)  # Of the squared distance between the classes.
    assert evidence.is_convincing and evidence.is_confirmed == (share_of_way == 1)
    assert evidence.shift == pytest.approx(share_of_way * condition_s_part, abs=0.05)
