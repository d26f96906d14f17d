"""Each published method against a naive NumPy version of its paper, on linear models."""

import dataclasses

import keras
import numpy as np
import pytest
from scipy.special import softmax

from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import derive_seed, generator
from shortcut_core.config.settings import Settings
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.arrays import from_arrays
from shortcut_core.data.splits.carving import held_out
from shortcut_core.methods import afr, dfr
from shortcut_core.methods.group_configs import AfrConfig, DfrConfig, GroupDroConfig, JttConfig
from shortcut_core.methods.group_dro import GroupDroLoss
from shortcut_core.methods.grouping import balancing_weights, group_numbers
from shortcut_core.methods.registry import METHODS
from shortcut_core.methods.trial import Trial
from shortcut_core.training.network import Network
from shortcut_core.training.samplers import Order, WeightedOrder
from shortcut_core.training.step import ModelLearner

RATE, BATCH, EPOCHS = 0.5, 50, 6


@dataclasses.dataclass(frozen=True, kw_only=True)
class AllSettings(GroupDroConfig, DfrConfig, JttConfig, AfrConfig, Settings):
    pass


def drawn(count, agreeing, seed):
    """Four pixels: a noisy one for the class, a clear one for the place, and two of noise."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    places = np.where(rng.random(count) < agreeing, labels, 1 - labels)
    pixels = rng.normal(0, 25, (count, 4)) + np.array([80, 20, 128, 128])
    pixels[:, :2] += np.column_stack([90 * labels, 200 * places])
    return np.uint8(np.clip(pixels, 0, 255)).reshape(-1, 2, 2, 1), labels, {"place": places}


def linear():
    images = keras.Input((2, 2, 1))
    centred = keras.layers.Flatten()(keras.layers.Rescaling(2.0, -1.0)(images))
    return keras.Model(images, keras.layers.Dense(2, kernel_initializer="zeros")(centred))


@pytest.fixture
def trial(workspace):
    dataset = from_arrays(*drawn(400, 0.9, 0), validation=drawn(120, 0.5, 1))
    settings = AllSettings(
        optimizer="sgd", momentum=0, learning_rate=RATE, batch_size=BATCH, epochs=EPOCHS
    )
    return Trial(settings, dataset, Network(linear, "linear"), workspace, 0, ["place"])


def inputs(split):
    """With a last column of ones for the bias."""
    return np.column_stack([split.images[:].reshape(-1, 4) / 127.5 - 1, np.ones(len(split))])


def gradient(weights, x, label):
    return np.outer(x, softmax(x @ weights) - np.eye(2)[label])


def worst(weights, split):
    right = (inputs(split) @ weights).argmax(1) == split.labels
    cells = [(split.labels == y) & (split.attributes["place"] == g) for y in (0, 1) for g in (0, 1)]
    return min(right[cell].mean() for cell in cells)


def merit(weights, split):
    """A tie in the worst group goes to the lower loss."""
    own = softmax(inputs(split) @ weights, 1)[np.arange(len(split)), split.labels]
    return worst(weights, split), np.log(own).mean()


def sgd(split, order, epochs):
    """The weights after each epoch."""
    x, weights, history = inputs(split), np.zeros((5, 2)), []
    for step in range(order.steps(epochs)):
        batch = order.positions(step)
        weights = weights - RATE * np.mean(
            [gradient(weights, x[i], split.labels[i]) for i in batch], 0
        )
        if (step + 1) % order.steps_per_epoch == 0:
            history.append(weights)
    return history


def assert_answers_as(fitted, weights, split, tolerance=1e-3):
    expected = softmax(inputs(split) @ weights, 1)
    np.testing.assert_allclose(
        fitted.predictor.probabilities(split.images), expected, atol=tolerance
    )
    exported = fitted.build()(split.images[:] / np.float32(255))
    np.testing.assert_allclose(softmax(exported, 1), expected, atol=tolerance)


def naive_group_dro(split, batches, step_size, adjustment):
    x, groups = inputs(split), 2 * split.labels + split.attributes["place"]
    weights, shares = np.zeros((5, 2)), np.full(4, 0.25)
    for batch in batches:
        members = [[i for i in batch if groups[i] == group] for group in range(4)]
        for group, own in enumerate(members):
            losses = [-np.log(softmax(x[i] @ weights)[split.labels[i]]) for i in own] or [0]
            extra = adjustment / np.sqrt(np.sum(groups == group))
            shares[group] *= np.exp(step_size * (np.mean(losses) + extra))
        shares /= shares.sum()
        weights = weights - RATE * sum(
            share / len(own) * gradient(weights, x[i], split.labels[i])
            for share, own in zip(shares, members, strict=True)
            for i in own
        )
        yield weights


def test_group_dro_agrees_with_the_reference(trial):
    settings = dataclasses.replace(trial.settings, dro_step_size=0.3, dro_adjustment=1)
    fitted = dataclasses.replace(trial, settings=settings).fit(METHODS["group_dro"])
    train, validation = trial.dataset.splits["train"], trial.dataset.splits["validation"]
    groups = 2 * train.labels + train.attributes["place"]
    chances = np.array([1 / np.sum(groups == group) for group in groups])
    order = WeightedOrder(chances, BATCH, derive_seed(0, "baseline"))
    steps = list(naive_group_dro(train, map(order.positions, range(order.steps(EPOCHS))), 0.3, 1))
    epochs = steps[order.steps_per_epoch - 1 :: order.steps_per_epoch]
    assert_answers_as(fitted, max(epochs, key=lambda w: merit(w, validation)), validation)


def test_group_dro_on_two_devices_with_groups_absent_from_a_batch(trial, two_cpus):
    train = trial.dataset.splits["train"]
    groups, batches = group_numbers(train, ["place"]), np.arange(42).reshape(6, 7)
    assert any(len(set(groups[batch])) < 4 for batch in batches)
    with two_cpus.strategy.scope():
        model = linear()
    loss = GroupDroLoss(np.bincount(groups), GroupDroConfig(dro_step_size=0.5))
    learner = ModelLearner(model, loss, two_cpus, TrainConfig.of(trial.settings))
    for batch in batches:
        images = train.images[batch] / np.float32(255)
        learner.step({"images": images, "labels": train.labels[batch], "groups": groups[batch]})
    *_, expected = naive_group_dro(train, batches, 0.5, 0)
    np.testing.assert_allclose(np.vstack(model.get_weights()), expected, atol=1e-5)


def test_jtt_agrees_with_the_reference(trial):
    train, validation = trial.dataset.splits["train"], trial.dataset.splits["validation"]
    seed = derive_seed(0, "baseline")
    [first] = sgd(train, Order(len(train), BATCH, seed), 1)
    wrong = (inputs(train) @ first).argmax(1) != train.labels
    assert 0 < wrong.mean() < 0.3
    checkpoints = [
        weights
        for copies in (5, 20, 50)
        for weights in sgd(train, WeightedOrder(1 + (copies - 1) * wrong, BATCH, seed), EPOCHS)
    ]
    best = max(checkpoints, key=lambda weights: worst(weights, validation))
    assert_answers_as(trial.fit(METHODS["jtt"]), best, validation)


def test_afr_agrees_with_the_reference(trial):
    settings = dataclasses.replace(trial.settings, afr_gammas=(0, 4), afr_penalties=(0.05,))
    train, validation = trial.dataset.splits["train"], trial.dataset.splits["validation"]
    held = held_out(train.labels, train.digests, 0.2, generator(0, "afr"))
    larger, smaller = (train.take(np.flatnonzero(part)) for part in (~held, held))
    first = sgd(larger, Order(len(larger), BATCH, derive_seed(0, "baseline")), EPOCHS)[-1]
    x, labels, checkpoints = inputs(smaller), smaller.labels, []
    for gamma in (0, 4):
        own = [softmax(row @ first)[label] for row, label in zip(x, labels, strict=True)]
        shares = np.exp(-gamma * np.array(own)) / [np.sum(labels == label) for label in labels]
        shares, weights = shares / shares.sum(), first
        for step in range(1, afr.STEPS + 1):
            total = sum(shares[i] * gradient(weights, x[i], labels[i]) for i in range(len(x)))
            total += 2 * 0.05 * (weights - first)
            weights = weights - afr.LEARNING_RATE * total / max(1, np.sqrt(np.sum(total**2)))
            if step % 10 == 0:
                checkpoints.append(weights)
    best = max(checkpoints, key=lambda weights: worst(weights, validation))
    assert worst(best, validation) > worst(first, validation)
    fitted = dataclasses.replace(trial, settings=settings).fit(METHODS["afr"])
    assert_answers_as(fitted, best, validation)


def lasso_logistic(x, labels, inverse_penalty):
    """Proximal gradient descent on |w|_1 + C * (the summed log loss), as liblinear defines it."""
    weights, rate = np.zeros(x.shape[1]), 4 / (inverse_penalty * np.linalg.norm(x, 2) ** 2)
    for _ in range(1500):
        moved = weights - rate * inverse_penalty * x.T @ (1 / (1 + np.exp(-x @ weights)) - labels)
        weights = np.sign(moved) * np.maximum(np.abs(moved) - rate, 0)
    return weights


def test_dfr_agrees_with_the_reference(trial):
    settings = dataclasses.replace(trial.settings, dfr_inverse_penalties=(0.001, 0.3), dfr_refits=3)
    validation = trial.dataset.splits["validation"]
    x, labels = inputs(validation)[:, :4], validation.labels
    groups = 2 * labels + validation.attributes["place"]
    standard = np.column_stack([(x - x.mean(0)) / x.std(0), np.ones(len(x))])
    refits = []
    for refit in range(3):
        subset = dfr.balanced_subset(groups, generator(0, "dfr", refit))
        assert len(set(subset)) == len(subset)
        assert set(np.bincount(groups[subset])) == {np.bincount(groups).min()}
        # The stronger penalty leaves no weight, so tuning must choose the weaker.
        refits.append(lasso_logistic(standard[subset], labels[subset], 0.3))
    expected = 1 / (1 + np.exp(-standard @ np.mean(refits, 0)))
    fitted = dataclasses.replace(trial, settings=settings).fit(METHODS["dfr"])
    answers = fitted.predictor.probabilities(validation.images)[:, 1]
    np.testing.assert_allclose(answers, expected, atol=5e-3)


def test_group_balanced_lifts_the_worst_group(trial):
    validation = trial.dataset.splits["validation"]
    plain, balanced = (
        worst(np.vstack(trial.fit(METHODS[name]).build().get_weights()), validation)
        for name in ("baseline", "group_balanced")
    )
    assert balanced > plain + 0.15


def test_every_group_weighs_the_same():
    groups = np.random.default_rng(0).integers(5, size=90)
    np.testing.assert_allclose(np.bincount(groups, balancing_weights(groups)), 1)


def test_an_empty_list_of_settings_is_refused():
    with pytest.raises(UserError, match="--jtt_upweights needs at least one value"):
        JttConfig(jtt_upweights="")
