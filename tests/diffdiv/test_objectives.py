import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from diffdiv_tf.objectives import OBJECTIVES, SMOOTHING
from helpers import finite_differences


def naive(name, p):
    """Section 3.3, one member or one pair at a time."""
    members, classes = p.shape[1:]
    if name in ("l1", "l2"):
        power = int(name[1])
        return -np.mean([(abs(p[:, i] - p.mean(1)) ** power).sum(1).mean() for i in range(members)])
    logs, terms = np.log((1 - SMOOTHING) * p + SMOOTHING / classes), []
    for i, j in itertools.permutations(range(members), 2):
        if name == "cross":
            terms.append(np.mean([logs[b, i, p[b, j].argmax()] for b in range(len(p))]))
        elif name == "kl":
            terms.append(-(p[:, i] * (logs[:, i] - logs[:, j])).sum(1).mean())
        else:
            joint = np.mean([np.outer(row[i], row[j]) for row in p], 0)
            terms.append((joint * np.log(joint / np.outer(p[:, i].mean(0), p[:, j].mean(0)))).sum())
    return np.mean(terms)


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.parametrize("shape", [(5, 4, 3), (3, 2, 2)])
def test_value_and_gradient_match_a_pairwise_loop(name, shape):
    logits = tf.constant(2 * np.random.default_rng(0).standard_normal(shape))
    with tf.GradientTape() as tape:
        tape.watch(logits)
        value = OBJECTIVES[name](tf.nn.softmax(logits))
    assert float(value) == pytest.approx(naive(name, softmax(logits, 2)), abs=1e-9)
    expected = finite_differences(lambda z: naive(name, softmax(z, 2)), logits.numpy())
    np.testing.assert_allclose(tape.gradient(value, logits), expected, atol=1e-7)


@given(st.integers(0, 99), st.sampled_from(list(OBJECTIVES)))
def test_saturated_members_keep_it_bounded_and_their_order_does_not_matter(seed, name):
    rng = np.random.default_rng(seed)
    logits = tf.constant(1e4 * rng.standard_normal((6, 4, 3)), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        value = OBJECTIVES[name](tf.nn.softmax(logits))
    assert -np.log(3 / SMOOTHING) - 1e-4 <= value <= np.log(3) + 1e-4
    assert np.isfinite(tape.gradient(value, logits)).all()
    shuffled = tf.nn.softmax(tf.gather(logits, rng.permutation(4), axis=1))
    assert float(OBJECTIVES[name](shuffled)) == pytest.approx(float(value), abs=1e-5)


def test_div_is_log_2_for_equal_coins_and_0_for_independent_ones():
    coins = np.eye(2)[[[0, 0], [0, 1], [1, 0], [1, 1]]]
    assert float(OBJECTIVES["div"](tf.constant(coins))) == pytest.approx(0, abs=1e-9)
    assert float(OBJECTIVES["div"](tf.constant(coins[[0, 3]]))) == pytest.approx(np.log(2))
