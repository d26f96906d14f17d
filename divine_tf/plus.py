"""divine_plus, which is not in the paper: train on images that lack what the model leans on now.

Each step shows three views of an image: as it is, with noise, and without its dominant pixels. The
noise is a nudge against the gradient, scattered black pixels, or both. The last two views may first
take on the look of a donor, another image of the batch, or be blended with one. Nudges and
suppression are paced by the model's margin, so that an image it finds hard is hardly changed.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from divine_tf.dominance import by_pixel, log_odds_slope
from divine_tf.settings import PLUS_PARTS, PlusConfig
from divine_tf.suppression import pixel_count
from shortcut_core.data.images.interventions import recolored, restyled
from shortcut_core.models.logits import at_least_float32
from shortcut_core.runtime.devices import Batch
from shortcut_core.training.classifier import Seeds, cross_entropy

RESTYLED, RECOLORED, DONOR_FILLED = 0.5, 0.25, 0.5
"""The share of images that meet each change."""
NUDGE_REACH, SUPPRESSION_REACH = 0.75, 3.0
"""How many margins each view may use up, to first order."""


def nudged(images: tf.Tensor, slope: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """Moves every value of an image down `slope` by that image's step, [B]."""
    return tf.clip_by_value(images - steps[:, None, None, None] * tf.sign(slope), 0, 1)


def spared_pixels(shape: tuple[int, ...], most: float, rng: np.random.Generator) -> np.ndarray:
    """Ones [B, H, W, 1], with zeros scattered over a random share of each image, up to `most`."""
    shares = rng.uniform(0, most, (shape[0], 1, 1, 1))
    return (rng.random((*shape[:3], 1), np.float32) >= shares).astype(np.float32)


def suppressed(
    images: tf.Tensor,
    slope: tf.Tensor,
    fill: tf.Tensor,
    counts: tf.Tensor,
    budgets: tf.Tensor,
    most: int,
) -> tf.Tensor:
    """Takes from `fill` the pixels whose change moves the output most, `counts` [B] at most.

    It stops early, once their effects add up to the image's budget, [B]. `most` bounds the
    counts, and keeps all shapes fixed: XLA would compile again for each new one.
    """
    effects = tf.abs(tf.reduce_sum(slope * (images - fill), 3, keepdims=True))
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
    """The recipe: `amend` makes a batch's random draws, and `loss` the views that need a model."""

    pixels: int  # The most that an image loses.
    nudge: float
    consistency: float
    restyle: bool
    recolor: bool
    paced: bool
    scatter: float = 0.0  # The largest share of pixels that are zeroed at random.
    blend: float = 0.0  # The most that another image shows through.
    plain: float = 1.0  # The weight of the plain view, where each of the others has 1.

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
        """Adds the altered images, and each image's random amounts."""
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
        slope, log_odds = map(tf.stop_gradient, log_odds_slope(model, altered, labels))
        margins = tf.maximum(log_odds, 0) if self.paced else tf.ones_like(log_odds) * np.inf
        to_boundary = margins / (tf.reduce_sum(tf.abs(slope), (1, 2, 3)) + 1e-9)
        steps = batch["nudges"] * tf.minimum(NUDGE_REACH * to_boundary, self.nudge)
        hidden = suppressed(
            altered, slope, batch["fill"], batch["counts"], SUPPRESSION_REACH * margins, self.pixels
        )
        noisy = nudged(altered, slope, steps) * batch["spared"]
        views = tf.concat([batch["images"], noisy, hidden], 0)
        logits = tf.stack(tf.split(at_least_float32(model(views, training=True)), 3))
        weights = tf.constant([[self.plain], [1.0], [1.0]]) * 3 / (self.plain + 2)
        errors = tf.reduce_mean(weights * cross_entropy(logits, tf.stack([labels] * 3)), 0)
        divergence = inconsistency(logits)
        return {"loss": errors + self.consistency * divergence, "inconsistency": divergence}
