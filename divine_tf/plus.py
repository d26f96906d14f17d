"""divine_plus, which is not in the paper: trains on images without their current dominant pixels.

Each step trains on three views of an image: the original, a noisy view, and a view with the
dominant pixels replaced. The noise is a step against the gradient's sign (`nudge`), random black
pixels (`scatter`), or both. Before that, the last two views may be recoloured, given the Fourier
amplitudes of another image in the batch, or blended with one. With `pacing`, the size of the nudge
and the number of replaced pixels grow with the model's margin, so a hard image is hardly changed.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from divine_tf.dominance import by_pixel, log_odds_gradient
from divine_tf.settings import PLUS_PARTS, PlusConfig
from divine_tf.suppression import pixel_count
from shortcut_core.data.images.interventions import recolored, restyled
from shortcut_core.models.logits import at_least_float32
from shortcut_core.runtime.devices import Batch
from shortcut_core.training.classifier import Seeds, cross_entropy

RESTYLED, RECOLORED, DONOR_FILLED = 0.5, 0.25, 0.5
"""The share of images that are restyled, recoloured, and filled from another image (not black)."""
NUDGE_REACH, SUPPRESSION_REACH = 0.75, 3.0
"""The most that each change may move the log-odds, to first order, as a multiple of the margin."""


def nudged(images: tf.Tensor, gradient: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """Moves every value against the sign of `gradient`, by its image's step size, [B] (FGSM)."""
    return tf.clip_by_value(images - steps[:, None, None, None] * tf.sign(gradient), 0, 1)


def spared_pixels(shape: tuple[int, ...], most: float, rng: np.random.Generator) -> np.ndarray:
    """A mask [B, H, W, 1] that is 0 at a random share of each image's pixels, up to `most`."""
    shares = rng.uniform(0, most, (shape[0], 1, 1, 1))
    return (rng.random((*shape[:3], 1), np.float32) >= shares).astype(np.float32)


def suppressed(
    images: tf.Tensor,
    gradient: tf.Tensor,
    fill: tf.Tensor,
    counts: tf.Tensor,
    budgets: tf.Tensor,
    most: int,
) -> tf.Tensor:
    """Replaces with `fill` the pixels whose replacement moves the log-odds most, to first order.

    An image loses at most `counts` [B] pixels, and fewer if their effects add up to its entry of
    `budgets` [B]. `most` bounds the counts. It keeps shapes fixed, so that XLA compiles only once.
    """
    effects = tf.abs(tf.reduce_sum(gradient * (images - fill), 3, keepdims=True))
    ranked = tf.math.top_k(by_pixel(effects)[..., 0], most).values
    taken = (tf.range(most) < counts[:, None]) & (
        tf.cumsum(ranked, 1, exclusive=True) < budgets[:, None]
    )
    floors = tf.reduce_min(tf.where(taken, ranked, np.inf), 1)[:, None, None, None]
    return tf.where((effects >= floors) & (effects > 0), fill, images)


def inconsistency(logits: tf.Tensor) -> tf.Tensor:
    """The Jensen-Shannon divergence among each image's views: [views, B, L] to [B]."""
    logs = tf.nn.log_softmax(logits)
    mixture = tf.reduce_logsumexp(logs, 0) - np.log(logits.shape[0])
    return tf.reduce_mean(tf.reduce_sum(tf.exp(logs) * (logs - mixture), 2), 0)


@dataclass(frozen=True)
class Plus:
    """The recipe. `amend` adds the random draws to a batch, and `loss` makes the three views."""

    pixels: int  # The largest number of pixels that are replaced in an image.
    nudge: float
    consistency: float
    restyle: bool
    recolor: bool
    paced: bool
    scatter: float = 0.0  # The largest share of pixels that are zeroed at random.
    blend: float = 0.0  # The largest weight of another image in a blend.
    plain: float = 1.0  # The original view's weight in the loss. The other views each have 1.

    @classmethod
    def of(cls, config: PlusConfig, shape: tuple[int, ...]) -> "Plus":
        """The recipe for images of one shape."""
        kept = {part: part != config.plus_without for part in PLUS_PARTS}
        return cls(
            pixels=pixel_count(shape, config.plus_percent) if kept["suppress"] else 0,
            nudge=config.plus_nudge if kept["nudge"] else 0.0,
            consistency=config.plus_consistency if kept["consistency"] else 0.0,
            restyle=kept["restyle"],
            recolor=kept["recolor"],
            paced=kept["pacing"],
            scatter=config.plus_scatter / 100 if kept["scatter"] else 0.0,
            blend=config.plus_blend if kept["blend"] else 0.0,
            plain=config.plus_plain,
        )

    def amend(self, batch: dict[str, np.ndarray], _: np.ndarray, seeds: Seeds) -> Batch:
        """Adds the recoloured, restyled and blended images, and the random draws for `loss`."""
        images, rng = batch["images"], seeds("plus")
        restyle, amounts, recolor, fill, nudges = rng.random((5, len(images)), np.float32)
        donors, altered = np.roll(images, 1, 0), images.copy()
        if self.recolor and (some := recolor < RECOLORED).any():
            altered[some] = recolored(altered[some], seeds("recolor"))
        if self.restyle and (some := restyle < RESTYLED).any():
            altered[some] = restyled(altered[some], donors[some], amounts[some])
        shares = self.blend * seeds("blend").random((len(images), 1, 1, 1), np.float32)
        altered += shares * (np.roll(images, 3, 0) - altered)
        return batch | {
            "altered": altered,
            "fill": np.roll(images, 2, 0) * (fill < DONOR_FILLED)[:, None, None, None],
            "counts": rng.integers(self.pixels + 1, size=len(images), dtype=np.int32),
            "nudges": nudges,
            "spared": spared_pixels(images.shape, self.scatter, seeds("scatter")),
        }

    def loss(self, model: keras.Model, batch: Batch) -> Mapping[str, tf.Tensor]:
        """The three views' weighted cross-entropy, plus their divergence."""
        labels, altered = batch["labels"], batch["altered"]
        gradient, log_odds = map(tf.stop_gradient, log_odds_gradient(model, altered, labels))
        margins = tf.maximum(log_odds, 0) if self.paced else tf.ones_like(log_odds) * np.inf
        to_boundary = margins / (tf.reduce_sum(tf.abs(gradient), (1, 2, 3)) + 1e-9)
        steps = batch["nudges"] * tf.minimum(NUDGE_REACH * to_boundary, self.nudge)
        replaced = suppressed(
            altered,
            gradient,
            batch["fill"],
            batch["counts"],
            SUPPRESSION_REACH * margins,
            self.pixels,
        )
        noisy = nudged(altered, gradient, steps) * batch["spared"]
        views = tf.concat([batch["images"], noisy, replaced], 0)
        logits = tf.stack(tf.split(at_least_float32(model(views, training=True)), 3))
        weights = tf.constant([[self.plain], [1.0], [1.0]]) * 3 / (self.plain + 2)
        errors = tf.reduce_mean(weights * cross_entropy(logits, tf.stack([labels] * 3)), 0)
        divergence = inconsistency(logits)
        return {"loss": errors + self.consistency * divergence, "inconsistency": divergence}
