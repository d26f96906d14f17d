"""The paper's Table 1, and two stricter measures of accuracy under suppression."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from divine_tf.dominance import (
    dominance_direction,
    dominance_matrix,
    dominant_pixels,
    ranking_values,
)
from divine_tf.rounds import Maps
from divine_tf.settings import RANKINGS
from divine_tf.suppression import remove_intensity, suppress, suppressed_rows
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import ComputedRows, Rows
from shortcut_core.data.dataset import Split
from shortcut_core.models.inference import map_images
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.runtime.devices import Batch

_DOMINANCE_IMAGES = 256


def suppressed_accuracies(classifier: KerasPredictor, split: Split, maps: Maps) -> dict[str, float]:
    """Accuracy on X_s1, X_s2 and so on, which are the same images for every method."""
    return {
        str(n): classifier.accuracy(
            suppressed_rows(split.images, maps.first(n).pixels), split.labels
        )
        for n in range(1, len(maps.rounds) + 1)
    }


def label_free_rows(images: Rows, pixels: Rows, seed: int) -> Rows:
    """Zeroes random pixels of each image, removing as much intensity as zeroing `pixels` would."""

    def compute(asked: np.ndarray) -> np.ndarray:
        originals = images[asked]
        amounts = (originals - suppress(originals, pixels[asked])).sum((1, 2, 3), dtype=np.int64)
        return remove_intensity(originals, amounts, generator(seed, "label-free", int(asked[0])))

    return ComputedRows(images.shape, compute)


def own_dominant_pixels(
    classifier: KerasPredictor, split: Split, counts: Sequence[int], ranking: str
) -> np.ndarray:
    """The pixels that the model's own gradients rank highest, `counts[n]` more in round n."""
    pixels = np.empty((len(split), 0), np.int32)

    def rank(batch: Batch) -> tf.Tensor:
        direction, _ = dominance_direction(classifier.model, batch["images"], batch["labels"])
        return dominant_pixels(
            ranking_values(direction, batch["images"], ranking), max(counts), batch["excluded"]
        )

    # Padding the excluded pixels gives every round the same shapes, and so one graph.
    find = classifier.devices.rowwise(rank)
    for count in counts:
        padded = np.full((len(split), sum(counts)), -1, np.int32)
        padded[:, : pixels.shape[1]] = pixels
        images = suppressed_rows(split.images, pixels)
        found = map_images(classifier.devices, find, images, labels=split.labels, excluded=padded)
        pixels = np.concatenate([pixels, found[:, :count]], 1)
    return pixels


def own_gradient_metrics(
    classifier: KerasPredictor, split: Split, count: int, rounds: int
) -> dict[str, Any]:
    """Accuracy after the last round of suppression, under each ranking and under the worse one."""
    accuracies = {}
    for ranking in RANKINGS:
        pixels = own_dominant_pixels(classifier, split, [count] * rounds, ranking)
        accuracies[ranking] = classifier.accuracy(
            suppressed_rows(split.images, pixels), split.labels
        )
    return {
        "own_gradient_accuracy": min(accuracies.values()),
        "own_gradient_by_ranking": accuracies,
    }


def dominance_parts(classifier: KerasPredictor, train: Split, maps: Maps) -> dict[str, float]:
    """The terms of Equation 10, which is `maps` + `own` - 2 `product`, on some training images."""
    positions = train.positions_by_content(_DOMINANCE_IMAGES)
    split = train.take(positions)
    find = classifier.devices.rowwise(
        lambda batch: dominance_matrix(classifier.model, batch["images"], batch["labels"])[0]
    )
    own = map_images(classifier.devices, find, split.images, labels=split.labels)
    wanted = maps.unified(positions, own.shape[1:])
    products = {"maps": wanted * wanted, "own": own * own, "product": wanted * own}
    return {name: float(terms.sum() / len(split)) for name, terms in products.items()}
