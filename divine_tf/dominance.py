"""Dominance matrices, masks and maps (section 3.1)."""

import keras
import tensorflow as tf

from shortcut_core.models.logits import class_logits


def dominance_matrix(
    model: keras.Model, images: tf.Tensor, labels: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Equation 3: D, the gradient of the true class's probability, [B, H, W, C]; and the logits.

    In inference mode images do not interact, so the gradient of the sum is each image's own.
    """
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(images)
        logits = class_logits(model, images)
    probabilities = tf.nn.softmax(logits)
    truth = tf.one_hot(labels, logits.shape[-1], dtype=logits.dtype)
    softmax_gradient = tf.reduce_sum(probabilities * truth, 1, keepdims=True) * (
        truth - probabilities
    )
    return tape.gradient(logits, images, output_gradients=softmax_gradient), logits


def log_odds_gradient(
    model: keras.Model, images: tf.Tensor, labels: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The gradient of the true class's log-odds, [B, H, W, C], and the log-odds, [B]."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(images)
        logits = class_logits(model, images)
        others = tf.where(
            tf.one_hot(labels, logits.shape[-1], True, False), logits.dtype.min, logits
        )
        log_odds = tf.gather(logits, labels, batch_dims=1) - tf.reduce_logsumexp(others, 1)
    return tape.gradient(log_odds, images), log_odds


def dominance_direction(
    model: keras.Model, images: tf.Tensor, labels: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """D in two factors: the gradient of the true class's log-odds, and p (1 - p), shaped [B].

    The first factor ranks pixels as D does, and does not underflow when the model is confident.
    """
    gradient, log_odds = log_odds_gradient(model, images, labels)
    return gradient, tf.sigmoid(log_odds) * tf.sigmoid(-log_odds)


def by_pixel(images: tf.Tensor) -> tf.Tensor:
    """[B, H, W, C] as [B, H * W, C]. A pixel's index is its place in the middle axis."""
    return tf.reshape(images, (-1, images.shape[1] * images.shape[2], images.shape[3]))


def dominant_pixels(gradient: tf.Tensor, count: int, excluded: tf.Tensor) -> tf.Tensor:
    """Equation 4 as indices [B, count]: the pixels of largest |gradient|, summed over channels.

    Pixels in `excluded` [B, n] are never chosen; -1 there is padding. Ties go to the lower index.
    """
    scores = tf.reduce_sum(tf.abs(by_pixel(gradient)), 2)
    rows = tf.broadcast_to(tf.range(tf.shape(excluded)[0])[:, None], tf.shape(excluded))
    places, marks = tf.stack([rows, excluded + 1], 2), -tf.ones_like(excluded, scores.dtype)
    scores = tf.tensor_scatter_nd_update(tf.pad(scores, [[0, 0], [1, 0]]), places, marks)[:, 1:]
    return tf.math.top_k(scores, count).indices


def logit_gradient(model: keras.Model, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The gradient of the true class's logit, [B, H, W, C], which ignores the other classes."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(images)
        logits = tf.gather(class_logits(model, images), labels, batch_dims=1)
    return tape.gradient(logits, images)


def ranking_values(gradient: tf.Tensor, images: tf.Tensor, ranking: str) -> tf.Tensor:
    """The values that pixels are ranked by, for a value of --dominance_ranking."""
    return gradient * images if ranking.endswith("_times_input") else gradient


def dominance_map(
    model: keras.Model,
    images: tf.Tensor,
    labels: tf.Tensor,
    count: int,
    excluded: tf.Tensor,
    ranking: str = "gradient",
) -> tuple[tf.Tensor, tf.Tensor]:
    """Equation 6, stored sparsely: the dominant pixels [B, count], and D there, [B, count, C]."""
    direction, scale = dominance_direction(model, images, labels)
    gradient = (
        logit_gradient(model, images, labels) if ranking == "logit_times_input" else direction
    )
    pixels = dominant_pixels(ranking_values(gradient, images, ranking), count, excluded)
    return pixels, scale[:, None, None] * tf.gather(by_pixel(direction), pixels, batch_dims=1)
