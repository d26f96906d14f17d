"""The types of a backbone, which gives pooled features, patch features and optionally text's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

Step = Callable[[tf.Tensor], Any]
"""A part of a frozen network, which takes the output of the part before it."""


@dataclass(frozen=True)
class BackboneModels:
    """One copy of a backbone. The two models share their weights, and take images in [0, 1]."""

    pooled: keras.Model  # Outputs [B, D].
    pooled_and_patches: keras.Model  # Outputs [B, D] and [B, h, w, D'].
    # `pooled_and_patches` as frozen steps, which are faster on a CPU.
    cpu_steps: Callable[[], Sequence[Step]] | None = None


@dataclass(frozen=True)
class TextTower:
    """The text encoder of a vision-language model. `identity` changes when its outputs would."""

    identity: str
    load: Callable[[], Callable[[Sequence[str]], np.ndarray]]  # Sentences to unit vectors [n, D].
    logit_scale: float
    logit_bias: float


@dataclass(frozen=True)
class Backbone:
    """A pretrained network at one image shape. `identity` changes when its features would.

    If it has a text tower, its pooled features are unit vectors in the text embedding space. The
    log-odds that a sentence describes an image are `logit_scale * pooled @ text + logit_bias`.
    """

    name: str
    identity: str
    image_shape: tuple[int, ...]
    build: Callable[[], BackboneModels]  # Builds a copy under the current strategy and precision.
    text: TextTower | None = None
    # If it resizes its inputs: the same backbone at its native shape.
    inner: "Backbone | None" = None
    float_version: int = 1  # Increase it when its float32 features change but its int8 ones do not.
    weight_bytes: int = 0  # Of the image network in float32, if that is known before it is built.

    @property
    def has_text(self) -> bool:
        """Whether it encodes sentences too."""
        return self.text is not None

    @property
    def text_tower(self) -> TextTower:
        """The text tower. Raises ValueError unless `has_text`."""
        if self.text is None:
            raise ValueError(f"The backbone {self.name} does not encode text.")
        return self.text

    @property
    def logit_scale(self) -> float:
        """The factor that multiplies the cosine of an image and a sentence."""
        return self.text_tower.logit_scale

    @property
    def logit_bias(self) -> float:
        """The bias that is added to the scaled cosine."""
        return self.text_tower.logit_bias
