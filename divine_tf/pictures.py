"""The paper's pictures: suppressed images (Figures 3 to 5) and dominance matrices (6, 7)."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from divine_tf.dominance import dominance_direction
from divine_tf.rounds import Maps, Search
from divine_tf.suppression import suppress
from shortcut_core.data.balancing import turns
from shortcut_core.data.corruptions.sets import Benchmark
from shortcut_core.data.dataset import Split
from shortcut_core.models.inference import map_images
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.report.page import Sheet
from shortcut_core.report.plots import heat, image_grid
from shortcut_core.runtime.devices import Batch

EXAMPLES = 10
_SEARCHED = 256
_MARK = (255, 40, 40)


def examples(labels: np.ndarray) -> np.ndarray:
    """The positions of the first few images, cycling through the classes."""
    return np.lexsort((labels, turns(labels, None)))[:EXAMPLES]


def magnitude(classifier: KerasPredictor, batch: Batch) -> tf.Tensor:
    """|D| summed over channels, as each pixel's share of its image's total, [B, H, W]."""
    direction, _ = dominance_direction(classifier.model, batch["images"], batch["labels"])
    size = tf.reduce_sum(tf.abs(direction), 3)
    return tf.math.divide_no_nan(size, tf.reduce_sum(size, (1, 2), keepdims=True))


def dominance_heat(
    classifier: KerasPredictor, images: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Each image's dominance matrix as a picture."""
    function = classifier.devices.rowwise(lambda batch: magnitude(classifier, batch))
    return heat(map_images(classifier.devices, function, images, labels=labels))


def marked(images: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The images with `pixels` in red."""
    flat = np.broadcast_to(images, (*images.shape[:3], 3)).reshape(len(images), -1, 3).copy()
    flat[np.arange(len(images))[:, None], pixels] = _MARK
    return flat.reshape(*images.shape[:3], 3)


def suppression_pictures(
    split: Split,
    classes: tuple[str, ...],
    search: Search,
    found: Maps,
    final_models: Mapping[str, KerasPredictor],
) -> list[Sheet]:
    """Shows what each round suppresses in a few images of `split`, whose maps are `found`."""
    shown = examples(split.labels)
    images, labels = split.images[shown], split.labels[shown]
    titles = [classes[label] for label in labels]
    pixels = [found.first(n).pixels[shown] for n in range(len(search.models) + 1)]
    sets = {"original": images, "dominant pixels": marked(images, pixels[1])}
    sets |= {f"X_s{n}": suppress(images, pixels[n]) for n in range(1, len(pixels))}
    maps = {"original": images}
    for index, model in enumerate(search.models):
        name = f"round {index + 1}" if index else "round 1 (baseline)"
        maps[name] = dominance_heat(model.keras_predictor, suppress(images, pixels[index]), labels)
    for name, title in {"divine": "unified model", "divine_plus": "divine_plus"}.items():
        if name in final_models:
            maps[title] = dominance_heat(final_models[name], images, labels)
    return [
        image_grid(
            "The baseline's dominant pixels in red, then the suppressed images after each round.",
            sets,
            titles,
        ),
        image_grid(
            "Dominance matrices: how much each pixel moves the true class's probability. Brighter "
            "is more, and each is scaled to its own peak.",
            maps,
            titles,
        ),
    ]


def changed_predictions_picture(
    split: Split, classes: tuple[str, ...], baseline: KerasPredictor, found: Maps
) -> list[Sheet]:
    """Figure 5: images that the baseline misclassifies once its dominant pixels are suppressed."""
    images, labels = split.images[:_SEARCHED], split.labels[:_SEARCHED]
    pixels = found.first(1).pixels[:_SEARCHED]
    before, after = (baseline.logits(x).argmax(1) for x in (images, suppress(images, pixels)))
    changed = np.flatnonzero((before == labels) & (after != labels))
    if not len(changed):
        return []
    shown = changed[examples(labels[changed])]
    rows = {
        "original": images[shown],
        "dominant pixels": marked(images[shown], pixels[shown]),
        "X_s1": suppress(images[shown], pixels[shown]),
    }
    titles = [f"{classes[labels[index]]}, then {classes[after[index]]}" for index in shown]
    caption = "Images whose predicted class changes when the red pixels are suppressed."
    return [image_grid(caption, rows, titles)]


def corrupted_picture(
    benchmark: Benchmark, models: Mapping[str, KerasPredictor], classes: tuple[str, ...]
) -> Sheet:
    """Each model's dominance matrices under one corruption."""
    name = (
        "impulse_noise"
        if "impulse_noise" in benchmark.severities
        else next(iter(benchmark.severities))
    )
    levels = benchmark.severities[name]
    rows, labels = benchmark.load(name, levels[len(levels) // 2])
    shown = examples(labels)
    images, labels = rows[shown], labels[shown]
    grid = {name: images} | {
        k: dominance_heat(model, images, labels) for k, model in models.items()
    }
    caption = "Dominance matrices on corrupted images (the paper's Figure 7)."
    return image_grid(caption, grid, [classes[label] for label in labels])
