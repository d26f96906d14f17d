"""Builds a run's models, which are whole classifiers or heads on a frozen backbone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras
from keras import layers

from shortcut_core.base.rows import ComputedRows, Rows
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.head_predictor import HeadPredictor
from shortcut_core.models.inference import unit_range
from shortcut_core.models.keras_predictor import KerasPredictor, on_backbone
from shortcut_core.runtime.devices import Devices


@dataclass(frozen=True)
class Network:
    """Makes models of one architecture.

    Attributes:
      make: Returns the model to train: a whole classifier, or only the head if there is an
        `encoder`.
      identity: A string that changes when the architecture or the pretrained weights do.
      encoder: The frozen backbone, if there is one.
      prepare: Computes what `make` needs from the data. Call it outside any strategy's scope.
      stand_in: Returns a whole classifier of the same cost, if `make` needs `prepare` first.
      arithmetic: Identifies the features' precision, if it is not plain float32.
    """

    make: Callable[[], keras.Model]
    identity: str
    encoder: Encoder | None = None
    prepare: Callable[[], object] = lambda: None
    stand_in: Callable[[], keras.Model] | None = None
    arithmetic: str = ""

    @property
    def key(self) -> str:
        """The network's part of a stage's name: its identity and its features' precision."""
        return f"{self.identity} in {self.arithmetic}" if self.arithmetic else self.identity

    def build(self, seed: int) -> keras.Model:
        """Returns a new model, whose initial weights depend only on `seed`."""
        keras.utils.set_random_seed(seed)
        return self.make()

    def example(self) -> keras.Model:
        """Returns a whole classifier for checks and estimates, without reading the data."""
        return self.stand_in() if self.stand_in else self.build(0)

    def inputs(self, images: Rows) -> Rows:
        """Converts uint8 images to the built models' inputs: images in [0, 1], or features."""
        if self.encoder:
            return self.encoder.pooled(images)
        return ComputedRows(images.shape, lambda asked: unit_range(images[asked]))

    def classifier(self, model: keras.Model) -> keras.Model:
        """Returns a built model, or a stack of them, as a model that takes images in [0, 1]."""
        return on_backbone(self.encoder.models().pooled, model) if self.encoder else model

    def predictor(
        self, model: keras.Model, classes: Sequence[str], devices: Devices
    ) -> KerasPredictor:
        """Returns a built model, or a stack of them, as a Predictor."""
        if self.encoder:
            return HeadPredictor(model, self.encoder, classes)
        return KerasPredictor(model, classes, devices)

    def copy(self, model: keras.Model) -> keras.Model:
        """Returns a copy of a built model, under the current strategy."""
        twin = self.build(0)
        twin.set_weights(model.get_weights())
        return twin


def stacked(members: Sequence[keras.Model]) -> keras.Model:
    """Joins the members into one model whose output is [batch, members, classes]."""
    inputs = keras.Input(members[0].input_shape[1:])
    for index, member in enumerate(members):
        member.name = f"member_{index}"
    logits = [member(inputs) for member in members]
    joined = layers.Concatenate()(logits) if len(logits) > 1 else logits[0]
    return keras.Model(inputs, layers.Reshape((len(members), -1))(joined))


def with_members(ensemble: keras.Model, chosen: Sequence[int]) -> keras.Model:
    """Returns an exported ensemble with only the chosen members. A shared backbone stays shared."""
    parts = {layer.name: layer for layer in ensemble.layers if isinstance(layer, keras.Model)}
    if "backbone" in parts:
        return on_backbone(parts["backbone"], with_members(parts["head"], chosen))
    members = list(parts.values())
    return stacked([members[index] for index in chosen])
