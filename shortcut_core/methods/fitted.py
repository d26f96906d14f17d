"""Fitted: a trained model, as every method returns it. Importing this loads no TensorFlow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import keras
    import numpy as np

    from shortcut_core.data.dataset import Split
    from shortcut_core.models.keras_predictor import KerasPredictor
    from shortcut_core.models.predictor import Predictor
    from shortcut_core.report.page import Block


@dataclass(frozen=True)
class Fitted:
    """A trained model, with its history.

    Attributes:
      predictor: The trained model, on the run's devices.
      key: Changes when the model does. Later stages and the export are keyed on it.
      build: Rebuilds the classifier outside any strategy, for export.
      history: Rows of `step`, `loss` and validation measures.
      notes: JSON values that say how it was made, for the benchmark's results.
      pictures: Draws the images that it learned from, for the report of `train`.
    """

    predictor: "Predictor"
    key: str
    build: "Callable[[], keras.Model]"
    history: Sequence[dict[str, float]] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)
    pictures: "Callable[[], Sequence[Block]]" = tuple

    @property
    def keras_predictor(self) -> "KerasPredictor":
        """The predictor of a model from `Trial.train`, which has a Keras `model`."""
        return cast("KerasPredictor", self.predictor)


@dataclass(frozen=True)
class HeldOut:
    """Labelled images, with the logits [N, classes] of a model that did not learn from them."""

    split: "Split"
    logits: "np.ndarray"
