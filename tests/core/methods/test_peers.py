"""XRM, GEORGE and ComBat, against naive versions of their papers and on planted groups."""

import itertools

import numpy as np
import pytest
from scipy.special import softmax

import shortcut_tools
from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.data.arrays import from_arrays
from shortcut_core.encoders import opening
from shortcut_core.methods import combat, george, xrm
from shortcut_core.methods.adam_head import batches_by_checkpoint
from shortcut_core.methods.group_configs import (
    CombatConfig,
    GeorgeConfig,
    GroupDroConfig,
    XrmConfig,
)
from shortcut_core.methods.group_dro import group_dro_heads
from shortcut_core.methods.grouping import balancing_weights
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.head_search import HeadData
from stand_in_backbone import stand_in_backbone


def planted(count, seed, agreeing=0.9, classes=2):
    """A weak feature for each class, and five strong ones for each place. Groups are true."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % classes
    places = np.where(rng.random(count) < agreeing, labels, (labels + 1) % classes)
    signs = np.eye(classes) - 1 / classes
    signal = np.hstack([signs[labels], np.tile(3 * signs[places], 5)])
    features = np.float32(signal + rng.normal(0, 0.5, signal.shape))
    return HeadData(features, labels, classes * labels + places, classes)


def conflicting(data):
    return data.groups % data.classes != data.labels


def test_the_twins_take_the_steps_of_their_algorithm():
    data, rate, decay, steps = planted(30, 0, 0.7, classes=3), 0.05, 0.1, 8
    rng, labels = generator(0, "xrm"), data.labels.copy()
    owner, x = rng.permutation(30) % 2, np.column_stack([data.features, np.ones(30)])
    weights, velocity = np.zeros((2, 2, 19, 3))
    for _ in range(steps):
        answers = softmax(x @ weights, 2)
        for twin in (0, 1):
            gradient = decay * np.vstack([weights[twin, :-1], np.zeros(3)])
            for label in range(3):
                own = np.flatnonzero((owner == twin) & (labels == label))
                for i in own:
                    gradient += np.outer(x[i], answers[twin, i] - np.eye(3)[label]) / len(own) / 3
            velocity[twin] = 0.9 * velocity[twin] + gradient
            weights[twin] -= rate * velocity[twin]
        for i in range(30):
            held_out = answers[1 - owner[i], i]
            if rng.random() < (held_out.max() - 1 / 3) * 3 / 2:
                labels[i] = held_out.argmax()
    twins = xrm.train_twins(
        data.features, data.labels, 3, rate=rate, decay=decay, steps=steps, seed=0
    )
    assert twins.labels.tolist() == labels.tolist() != data.labels.tolist()
    found = [np.vstack([head.weights, head.bias]) for head in twins.heads]
    np.testing.assert_allclose(found, weights, atol=1e-5)


def test_a_mistake_of_either_twin_puts_an_image_in_the_rare_group():
    first, second = (Head(np.outer(axis, [-1, 1]), np.zeros(2)) for axis in np.eye(2))
    features, labels = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1], [1, 1]]), [1, 1, 1, 0, 0]
    groups = xrm.Twins((first, second), None).groups(features, np.array(labels))
    assert groups.tolist() == [2, 3, 3, 0, 1]


def test_xrm_chooses_the_most_flips_that_leave_every_class(monkeypatch):
    left = {1: [0, 0, 1, 1], 2: [0, 1, 1, 1], 3: [1, 1, 1, 1]}
    monkeypatch.setattr(xrm, "train_twins", lambda *_, rate, **k: xrm.Twins((), left[rate]))
    chosen = xrm.best_twins(XrmConfig(xrm_rates="1,2,3"), 0, None, np.array(left[1]), 2)
    assert chosen.labels == left[2]


@pytest.mark.parametrize("classes", [2, 3])
def test_xrm_finds_the_conflicting_images_of_both_splits(classes):
    splits = planted(200, 0, classes=classes), planted(100, 1, classes=classes)
    for data, groups in zip(splits, xrm.xrm_groups(XrmConfig(), 0, *splits), strict=True):
        assert groups.tolist() == (2 * data.labels + conflicting(data)).tolist()


def test_the_silhouette_counts_each_cluster_alike():
    points, clusters = np.array([[0.0], [1], [2], [10], [14]]), np.array([0, 0, 0, 1, 1])
    first = np.mean([1 - 1.5 / 12, 1 - 1 / 11, 1 - 1.5 / 10])
    second = np.mean([1 - 4 / 9, 1 - 4 / 13])
    assert george.mean_silhouette(points, clusters) == pytest.approx((first + second) / 2)


@pytest.mark.parametrize(
    ("loss", "smallest", "kept"), [(2.0, 5, True), (0.5, 5, False), (2.0, 9, False)]
)
def test_overclustering_keeps_a_part_only_if_it_is_hard_and_large_enough(loss, smallest, kept):
    sizes = [8, 40, 40]
    points = np.random.default_rng(0).normal(np.repeat([4, 0, 20], sizes), 0.05)[:, None]
    clusters, losses = np.repeat([0, 0, 1], sizes), np.repeat([loss, 1, 1], sizes)
    config = GeorgeConfig(george_overclustering=2, george_smallest=smallest)
    found = george.overclustered(config, points, np.ones(88, bool), clusters, losses, 0)
    assert (found[0] != 0) == kept and len(set(found[:8])) == 1 and set(found[48:]) == {1}


def test_george_finds_the_planted_groups_and_validation_images_do_not_shape_them():
    train, validation, config = planted(200, 0), planted(60, 1), GeorgeConfig(george_clusters=4)
    found = george.george_groups(config, 0, train, validation)
    pairs = set(zip(np.hstack(found), np.hstack([train.groups, validation.groups]), strict=True))
    assert len(pairs) == len(np.unique(found[0]))  # Each cluster lies inside one true group.
    assert len(pairs) <= 8
    other = george.george_groups(config, 0, train, planted(30, 2, 0.5))[0]
    assert len(set(zip(other, found[0], strict=True))) == len(pairs) == len(np.unique(other))


@pytest.mark.parametrize("count", [2, 5, 8])
def test_the_groups_of_a_few_images_keep_the_classes_apart(count):
    train, validation = planted(count, 0), planted(6, 1)
    for find, config in ((xrm.xrm_groups, XrmConfig()), (george.george_groups, GeorgeConfig())):
        groups = np.hstack(find(config, 0, train, validation))
        labels = np.hstack([train.labels, validation.labels])
        assert not set(groups[labels == 0]) & set(groups[labels == 1])


def test_heads_that_train_side_by_side_take_group_dro_s_steps():
    data = planted(100, 0)
    decays, rates, adjustments = (0.1, 1.0), (0.01, 0.003), (0.0, 2.0)
    config = GroupDroConfig(
        dro_decays=decays, dro_rates=rates, dro_adjustments=adjustments, dro_step_size=0.3
    )
    x, sizes = np.column_stack([data.features, np.ones(100)]), np.bincount(data.groups)
    batches = next(batches_by_checkpoint(balancing_weights(data.groups), generator(0, "group_dro")))
    grid = itertools.product(decays, rates, adjustments)
    for (decay, rate, more), head in zip(grid, group_dro_heads(config, 0, data), strict=False):
        (weights, mean, square), shares = np.zeros((3, 13, 2)), np.ones(4)
        for step, rows in enumerate(batches, 1):
            gradients = []
            for group in range(4):
                own = rows[data.groups[rows] == group]
                answers, label = softmax(x[own] @ weights, 1), group // 2
                loss = -np.log(answers[:, label]).mean() + more / np.sqrt(sizes[group])
                shares[group] *= np.exp(0.3 * loss)
                gradients.append(x[own].T @ (answers - np.eye(2)[label]) / len(own))
            gradient = np.average(gradients, 0, shares) + decay * np.vstack([weights[:-1], [0, 0]])
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            size = np.sqrt(square / (1 - 0.999**step)) + 1e-8
            weights = weights - rate * mean / (1 - 0.9**step) / size
        np.testing.assert_allclose(np.vstack([head.weights, head.bias]), weights, atol=1e-4)


def batches_of(count, seed):
    """Features with a shift and a scale for each of three conditions, which go with the class."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    conditions = np.where(rng.random(count) < 0.5, labels, rng.integers(3, size=count))
    means, shifts = rng.normal(0, 1, (2, 7)), rng.normal(0, 2, (3, 7))
    noise = rng.uniform(0.5, 2, (3, 7))[conditions] * rng.normal(size=(count, 7))
    return means[labels] + shifts[conditions] + noise, labels, conditions, means


def test_combat_agrees_with_the_paper_s_equations():
    y, labels, conditions, _ = batches_of(24, 0)
    design = np.column_stack([conditions == 0, conditions == 1, conditions == 2, labels]) * 1.0
    beta = np.linalg.inv(design.T @ design) @ design.T @ y
    kept = beta[conditions].mean(0) + np.outer(labels, beta[3])
    sigma = np.sqrt(np.mean((y - design @ beta) ** 2, 0))
    expected = np.zeros_like(y)
    for own in (conditions == condition for condition in range(3)):
        z, n = ((y - kept) / sigma)[own], own.sum()
        gamma_hat, delta_hat = z.mean(0), z.var(0, ddof=1)
        tau, v, s = gamma_hat.var(ddof=1), delta_hat.mean(), delta_hat.var(ddof=1)
        lam, theta = (v**2 + 2 * s) / s, (v**3 + v * s) / s
        for g in range(7):
            delta = delta_hat[g]
            for _ in range(200):
                gamma = (n * tau * gamma_hat[g] + delta * gamma_hat.mean()) / (n * tau + delta)
                delta = (theta + np.sum((z[:, g] - gamma) ** 2) / 2) / (n / 2 + lam - 1)
            expected[own, g] = sigma[g] * (z[:, g] - gamma) / np.sqrt(delta) + kept[own, g]
    effects = combat.batch_effects(y, labels, conditions)
    corrected = effects.corrected(y, labels, conditions)
    np.testing.assert_allclose(corrected, expected, atol=1e-6)
    np.testing.assert_allclose(effects.under(corrected, labels, conditions), y)


def test_combat_removes_the_conditions_and_keeps_the_classes():
    y, labels, conditions, means = batches_of(30_000, 0)
    corrected = combat.batch_effects(y, labels, conditions).corrected(y, labels, conditions)
    rest = corrected - means[labels]
    for own in (conditions == condition for condition in range(3)):
        np.testing.assert_allclose(rest[own].mean(0), rest.mean(0), atol=0.05)
        np.testing.assert_allclose(rest[own].std(0), rest.std(0), rtol=0.02)


def test_combat_bears_a_constant_feature_and_a_condition_of_one_image():
    y, labels, conditions, _ = batches_of(24, 0)
    y[:, 0], conditions[0] = 3, 3
    corrected = combat.batch_effects(y, labels, conditions).corrected(y, labels, conditions)
    assert np.isfinite(corrected).all() and np.allclose(corrected[:, 0], 3, atol=1e-4)


def test_combat_refuses_conditions_that_are_the_classes():
    y, labels, *_ = batches_of(24, 0)
    with pytest.raises(UserError, match="cannot tell the conditions"):
        combat.batch_effects(y, labels, labels)


def test_combat_s_head_serves_raw_features():
    train, validation, test = planted(300, 0, 0.95), planted(200, 1), planted(2000, 2, 0.5)
    heads = combat.combat_heads(CombatConfig(), train.groups % 2, 0, train)
    plain = fit_head(train.features, train.labels, np.ones(300), 0.03, 2)
    assert test.merit(max(heads, key=validation.merit))[0] > max(0.8, test.merit(plain)[0] + 0.2)


def as_images(data):
    """The left half's brightness is the weak feature, and the right half's the place."""
    halves = np.repeat(128 + 40 * data.features[:, None, [0, 2], None], 4, 2)
    noise = np.random.default_rng(len(halves)).normal(0, 10, (len(halves), 8, 8, 1))
    return np.uint8(np.clip(halves + noise, 0, 255)), data.labels, {"place": data.groups % 2}


def test_train_exports_all_three_and_only_combat_reads_the_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "open_backbone", stand_in_backbone)
    parts = [as_images(planted(count, count)) for count in (200, 80, 40)]
    data = from_arrays(*parts[0], validation=parts[1], test=parts[2])
    seen = {}

    def spy(name, find):
        def finding(config, seed, train, validation):
            seen[name] = np.hstack([train.groups, validation.groups]).tolist()
            return find(config, seed, train, validation)

        monkeypatch.setattr(f"shortcut_core.methods.group_dro.{name}_groups", finding)

    spy("xrm", xrm.xrm_groups)
    spy("george", george.george_groups)
    result = shortcut_tools.train(
        data,
        backbone="stand_in",
        methods="xrm,george,combat",
        groups="place",
        george_clusters=3,
        strategy="single",
        out=tmp_path,
    )
    assert seen["xrm"] == seen["george"] == [*parts[0][1], *parts[1][1]]
    images, labels, _ = parts[2]
    for name in ("xrm", "george", "combat"):
        answers = np.argmax(result.load_model(name)(images / np.float32(255)), 1)
        assert np.mean(answers == labels) == pytest.approx(result.models[name]["accuracy"])
        assert result.models[name]["accuracy"] > 0.6
