"""The dominance maps in the audit of a Keras model, for `shortcut audit` and `divine audit`."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from divine_tf import pictures
from divine_tf.suppression import pixel_count
from shortcut_core.base.rows import slices
from shortcut_core.data.dataset import Split
from shortcut_core.models.inference import map_images
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.report.page import Section
from shortcut_core.report.plots import heat, image_grid

_MARKED_PERCENT = 0.5
_BLOCK_IMAGES = 256


class NoGradient(Exception):
    """The model's output cannot be differentiated with respect to its input on this device."""


@dataclass(frozen=True)
class DominanceMaps:
    """The size of a model's input gradient at each pixel, as a share of the image's total.

    Attributes:
      split: The images.
      by_class: The mean map of each class, [classes, H, W]. A class with no image has zeros.
      shown: A few of the images.
      of_shown: The map of each of those, [n, H, W].
    """

    split: Split
    by_class: np.ndarray
    shown: Split
    of_shown: np.ndarray

    @classmethod
    def measure(cls, classifier: KerasPredictor, split: Split) -> "DominanceMaps":
        """Takes one gradient for each image, or raises NoGradient."""
        devices, classes = classifier.devices, len(classifier.classes)
        function = devices.rowwise(lambda batch: pictures.magnitude(classifier, batch))
        shown = split.take(pictures.examples(split.labels))
        try:
            of_shown = map_images(devices, function, shown.images, labels=shown.labels)
        except (ValueError, LookupError, tf.errors.InvalidArgumentError) as error:
            # In turn: the gradient is None, an operation defines none, or it has no kernel here.
            raise NoGradient from error
        sums = np.zeros((classes, *split.images.shape[1:3]))
        for part in slices(len(split), _BLOCK_IMAGES):
            labels = split.labels[part]
            np.add.at(
                sums, labels, map_images(devices, function, split.images[part], labels=labels)
            )
        counts = np.maximum(np.bincount(split.labels, minlength=classes), 1)
        return cls(split, sums / counts[:, None, None], shown, of_shown)

    @property
    def mean(self) -> np.ndarray:
        """The mean of the maps of the classes that have images, [H, W]."""
        return self.by_class[np.unique(self.split.labels)].mean(0)

    def section(self, classes: tuple[str, ...]) -> Section:
        """The maps of a few images, and each class's mean map."""
        images, flat = self.shown.images[:], self.of_shown.reshape(len(self.shown), -1)
        count = pixel_count(images.shape[1:], _MARKED_PERCENT)
        by_image = {
            "image": images,
            f"top {_MARKED_PERCENT}% of pixels": pictures.marked(
                images, np.argsort(-flat, axis=1, kind="stable")[:, :count]
            ),
            "dominance map": heat(self.of_shown),
        }
        present = np.unique(self.split.labels)[: pictures.EXAMPLES]
        means = heat(np.concatenate([self.mean[None], self.by_class[present]]))
        blocks = (
            "A dominance map shows how much each pixel affects the predicted probability of the "
            "true class. Brighter pixels matter more. Every model is sensitive somewhere, so a map "
            "alone does not prove a shortcut.",
            image_grid(
                "Training images, with their most dominant pixels in red.",
                by_image,
                [classes[label] for label in self.shown.labels],
            ),
            image_grid(
                f"The mean map of {len(self.split):,} training images. A mark that is always in "
                "the same position shows as a small bright spot. A broad glow where the subject "
                "usually lies is normal.",
                {"mean map": means},
                ["all classes", *(classes[label] for label in present)],
            ),
        )
        return Section("Which pixels the model is sensitive to", blocks)
