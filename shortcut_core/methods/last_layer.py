"""Reads the inputs and the weights of a trained model's last layer, and replaces that layer."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np
from keras import layers

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.rows import DiskRows, Rows, subsets, write_rows
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.head import Head
from shortcut_core.methods.trial import Trial, trained_part
from shortcut_core.models.architectures import all_layers
from shortcut_core.models.heads import pooled, without_head
from shortcut_core.models.inference import map_rows
from shortcut_core.runtime.stages import Stage

_IMAGES_IN_MEMORY = 16_384


def stored_head(stage: Stage, compute: Callable[[], Head]) -> Head:
    """The head that is cached in `stage`. If there is none, it is computed and stored."""

    def stacked() -> list[np.ndarray]:
        head = compute()
        return [np.vstack([head.weights, head.bias])]

    rows = stage.rows("head.npy", stacked)[:]
    return Head(rows[:-1], rows[-1])


def _body(model: keras.Model) -> keras.Model:
    headless = without_head(model)
    return keras.Model(headless.inputs[0], pooled(headless.outputs[0]))


class LastLayer:
    """The last layer of a model from `Trial.train`: a whole network, or a head on a backbone."""

    def __init__(self, trial: Trial, fitted: Fitted) -> None:
        self._trial, self._fitted, self._model = trial, fitted, trained_part(fitted)
        body = _body(self._model)
        self._width = body.output_shape[-1]
        self._forward = trial.devices.rowwise(lambda batch: body(batch["images"], training=False))

    def features(self, images: Rows) -> np.ndarray:
        """The last layer's inputs for uint8 images, [N, D]."""
        inputs = self._trial.network.inputs(images)
        return map_rows(self._trial.devices, self._forward, inputs).astype(np.float32)

    @contextmanager
    def streamed(self, images: Rows) -> Iterator[Rows]:
        """`features` as a context manager. Many are kept in a temporary file in the run folder."""
        if images.shape[0] <= _IMAGES_IN_MEMORY:
            yield self.features(images)
            return
        folder = self._trial.workspace.folder
        with tempfile.TemporaryDirectory(prefix=files.UNFINISHED, dir=folder) as scratch:
            path = Path(scratch, "features.npy")
            write_rows(path, map(self.features, subsets(images, _IMAGES_IN_MEMORY)))
            yield DiskRows(path)

    def head(self) -> Head:
        """The layer as it was trained."""
        shape = (self._width, len(self._trial.dataset.classes))
        dense = [x for x in all_layers(self._model) if isinstance(x, layers.Dense)]
        fitting = [layer for layer in dense if tuple(layer.kernel.shape) == shape]
        if not fitting:
            raise UserError(
                "This method needs a model that ends in a Dense layer with one output a class.\n"
                "Give the model as --backbone, which adds such a layer."
            )
        last = fitting[-1]
        return Head(last.kernel.numpy(), last.bias.numpy() if last.use_bias else np.zeros(shape[1]))

    def replaced(self, head: Head, key: str) -> Fitted:
        """The model with `head` as its last layer. `key` must change when `head` does."""
        trial, network = self._trial, self._trial.network

        def refitted(model: keras.Model) -> keras.Model:
            body, dense = _body(model), layers.Dense(len(head.bias))
            logits = dense(body.outputs[0])
            dense.set_weights([head.weights, head.bias])
            return keras.Model(body.inputs[0], logits)

        with trial.devices.strategy.scope():
            model = refitted(self._model)
        return Fitted(
            network.predictor(model, trial.dataset.classes, trial.devices),
            key,
            lambda: network.classifier(refitted(network.copy(self._model))),
            self._fitted.history,
        )
