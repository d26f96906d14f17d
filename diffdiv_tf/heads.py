"""`diffdiv_heads`: DiffDiv with linear heads on a frozen backbone's features.

The heads are trained to disagree on samples from a diffusion model of the features, and on the
user's unlabelled images if there are any.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import tensorflow as tf
from scipy.special import log_softmax, softmax

from diffdiv_tf.feature_diffusion import sample_features
from diffdiv_tf.objectives import div
from diffdiv_tf.settings import HeadsConfig
from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Split
from shortcut_core.methods.estimator.case import reducer_of
from shortcut_core.methods.estimator.plain import best_ridge
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.grouping import balancing_weights
from shortcut_core.methods.head import Head
from shortcut_core.methods.last_layer import LastLayer, stored_head
from shortcut_core.methods.registry import BASELINE
from shortcut_core.methods.repair import Candidate
from shortcut_core.methods.trial import Trial

_SAMPLES = 512
_STEPS = 150
_BATCH = 512
_LEARNING_RATE = 0.01
_INITIAL_SPREAD = 0.5  # The standard deviation of an untrained head's logits.
_SAMPLES_RIDGE = 0.002
_PAIRS_RIDGE = 0.03
_PAIRS_GAMMAS = (1.0, 1.0, 1.0, 3.0, 3.0, 3.0)
"""One pair of heads is trained on the unlabelled images for each of these weights.

Real images fall into few clusters, on which at most two heads can be independent. The pairs'
stronger ridge penalty keeps them from disagreeing by fitting noise.
"""


def heads_loss(
    logits: tf.Tensor, labels: tf.Tensor, other_logits: tf.Tensor, gamma: tf.Tensor
) -> tf.Tensor:
    """Cross-entropy on `logits`, plus gamma times `div` on `other_logits`.

    Logits are [rows, members, classes]. A head that always predicts one class would minimise `div`,
    so a third term pulls each head's mean prediction towards uniform (Lee et al., 2022).
    """
    truth = tf.one_hot(labels, logits.shape[2], dtype=logits.dtype)[:, None]
    cross_entropy = -tf.reduce_mean(tf.reduce_sum(truth * tf.nn.log_softmax(logits), 2))
    probabilities = tf.nn.softmax(other_logits)
    shares = tf.reduce_mean(probabilities, 0)
    imbalance = tf.reduce_sum(shares * tf.math.log(shares * logits.shape[2] + 1e-9), 1)
    return cross_entropy + gamma * div(probabilities) + tf.reduce_mean(imbalance)


@tf.function
def _train(
    inputs: tf.Tensor,
    labels: tf.Tensor,
    others: tf.Tensor,
    batches: tf.Tensor,
    matrix: tf.Tensor,
    gamma: tf.Tensor,
    ridge: tf.Tensor,
) -> tf.Tensor:
    """Adam on `matrix` [inputs, members, classes], whose last row is the bias.

    It creates no tf.Variable, so one trace serves every ensemble of the same shape.
    """
    mean, square = tf.zeros_like(matrix), tf.zeros_like(matrix)
    for step in tf.range(_STEPS):
        own, other = batches[step, 0], batches[step, 1]
        with tf.GradientTape() as tape:
            tape.watch(matrix)
            logits = tf.tensordot(tf.gather(inputs, own), matrix, 1)
            other_logits = tf.tensordot(tf.gather(others, other), matrix, 1)
            loss = heads_loss(logits, tf.gather(labels, own), other_logits, gamma)
            loss += ridge * tf.reduce_sum(tf.square(matrix[:-1])) / matrix.shape[1]
        gradient, taken = tape.gradient(loss, matrix), tf.cast(step + 1, tf.float32)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        rate = _LEARNING_RATE * (1 - taken / _STEPS) * tf.sqrt(1 - 0.999**taken) / (1 - 0.9**taken)
        matrix -= rate * mean / (tf.sqrt(square) + 1e-8)
    return matrix


@dataclass(frozen=True)
class LabelledFeatures:
    """Features that are centred and scaled to a mean variance of 1, and their labels."""

    features: np.ndarray
    labels: np.ndarray
    classes: int

    def fit_members(
        self, others: np.ndarray, size: int, gamma: float, ridge: float, rng: np.random.Generator
    ) -> list[Head]:
        """Trains `size` heads to fit class-balanced batches and to disagree on `others`."""
        width, shares = self.features.shape[1], balancing_weights(self.labels)
        rows = [
            rng.choice(len(shares), (_STEPS, _BATCH), p=shares / shares.sum()),
            rng.integers(len(others), size=(_STEPS, _BATCH)),
        ]
        first = rng.normal(0, _INITIAL_SPREAD / np.sqrt(width), (width + 1, size, self.classes))
        inputs, others = (
            tf.constant(np.pad(some, [(0, 0), (0, 1)], constant_values=1), tf.float32)
            for some in (self.features, others)
        )
        numbers = (tf.constant(value, tf.float32) for value in (first, gamma, ridge))
        labels, batches = tf.constant(self.labels, tf.int32), tf.constant(np.stack(rows, 1))
        matrix = _train(inputs, labels, others, batches, *numbers).numpy()
        return [Head(matrix[:-1, member], matrix[-1, member]) for member in range(size)]

    def mean_on_samples(
        self, samples: np.ndarray, config: HeadsConfig, plain_ridge: float, seed: int
    ) -> Head:
        """Trains heads that disagree on a diffusion model's samples, and averages their logits.

        The ridge penalty is at least `plain_ridge`, the best one for an ordinary head. With less,
        the heads would memorise wrong labels.
        """
        rng, ridge = generator(seed, "heads"), max(_SAMPLES_RIDGE, plain_ridge)
        heads = self.fit_members(samples, config.heads, config.heads_gamma, ridge, rng)
        return Head(np.mean([h.weights for h in heads], 0), np.mean([h.bias for h in heads], 0))

    def pairs_on(self, unlabeled: np.ndarray, seed: int) -> list[Head]:
        """Trains pairs of heads that disagree on real images, as in the paper's `ood` condition."""
        rng = generator(seed, "pairs")
        pairs = [
            self.fit_members(unlabeled, 2, gamma, _PAIRS_RIDGE, rng) for gamma in _PAIRS_GAMMAS
        ]
        return [member for pair in pairs for member in pair]


def best_member(
    members: Sequence[Head], features: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> Head:
    """The head with the highest weighted log-likelihood of these labels."""
    rows = np.arange(len(labels))
    return max(members, key=lambda m: weights @ log_softmax(m.logits(features), 1)[rows, labels])


class Ensemble:
    """A trial's heads, on its baseline's features. Get it with `trial.shared(Ensemble)`."""

    def __init__(self, trial: Trial) -> None:
        self.baseline, train = trial.fit(BASELINE), trial.dataset.splits["train"]
        self.layer = LastLayer(trial, self.baseline)
        raw = self.layer.features(train.images)
        self.reducer = reducer_of(raw, [], trial.seed)
        self.data = LabelledFeatures(
            self.reducer.logits(raw), train.labels, len(trial.dataset.classes)
        )
        config, seed = trial.config(HeadsConfig), trial.seed
        self.samples = cache(
            lambda: sample_features(self.data.features, config.heads_fidelity, _SAMPLES, seed)
        )
        self._seed, self._pairs = seed, dict[str, list[Head]]()

    def features(self, split: Split) -> np.ndarray:
        """The split's features, reduced and scaled as the heads expect."""
        return self.reducer.logits(self.layer.features(split.images))

    def pairs(self, unlabeled: Split) -> list[Head]:
        """The members that disagree on these images."""
        if (key := unlabeled.fingerprint()) not in self._pairs:
            self._pairs[key] = self.data.pairs_on(self.features(unlabeled), self._seed)
        return self._pairs[key]

    def most_disputed(self, unlabeled: Split, count: int) -> np.ndarray:
        """The positions of the images whose labels would best choose among the members."""
        features = self.features(unlabeled)
        answers = np.array([softmax(m.logits(features), 1) for m in self.pairs(unlabeled)])
        return np.argsort(-answers.var(0).sum(1), kind="stable")[:count]


def fit_heads(trial: Trial) -> Fitted:
    """Fits the mean of the heads that disagree on samples.

    Given unlabelled images and labelled examples, it also trains the pairs of heads, and returns
    whichever head fits the examples best.
    """
    ensemble, config, guidance = trial.shared(Ensemble), trial.config(HeadsConfig), trial.guidance

    def compute() -> Head:
        data, train = ensemble.data, trial.dataset.splits["train"]
        ridge = best_ridge(data.features, train.labels, train.sources, data.classes, trial.seed)
        head = data.mean_on_samples(ensemble.samples(), config, ridge, trial.seed)
        if guidance.examples and guidance.unlabeled:
            split, members = guidance.examples.split, [head, *ensemble.pairs(guidance.unlabeled)]
            head = best_member(members, ensemble.features(split), split.labels, np.ones(len(split)))
        return head.after(ensemble.reducer)

    given = [one and one.fingerprint() for one in (guidance.examples, guidance.unlabeled)]
    stage = trial.stage(
        "diffdiv heads", ensemble.baseline.key, config.identity(), given, trial.seed
    )
    return ensemble.layer.replaced(stored_head(stage, compute), stage.key)


def propose(case: Case) -> list[Candidate]:
    """Candidates for `fix`: the mean head, and given unlabelled images, the best head of a pair."""
    trial, config = case.trial, case.trial.config(HeadsConfig)
    is_example = np.arange(len(case.train)) >= len(trial.dataset.splits["train"])
    samples = cache(
        lambda: sample_features(case.features, config.heads_fidelity, _SAMPLES, trial.seed)
    )

    def labelled(rows: np.ndarray) -> LabelledFeatures:
        return LabelledFeatures(case.features[rows], case.labels[rows], case.classes)

    def mean(known: np.ndarray) -> Head:
        return labelled(known).mean_on_samples(samples(), config, case.plain_ridge, trial.seed)

    def member(unlabeled: np.ndarray, known: np.ndarray) -> Head:
        members = labelled(known & ~is_example).pairs_on(unlabeled, trial.seed)
        return best_member(members, case.features[known], case.labels[known], case.weights[known])

    candidates = [Candidate({"unlabeled": 0}, mean)]
    if split := trial.guidance.unlabeled:
        features = case.reducer.logits(case.layer.features(split.images))
        candidates.append(Candidate({"unlabeled": len(split)}, partial(member, features)))
    return candidates
