"""Finds where a classifier's features end and its head begins, and gives it a new head."""

from typing import Any

import keras
from keras import activations, layers

from shortcut_core.base.errors import UserError

_RESHAPING = (layers.Flatten, layers.Reshape, layers.Identity, layers.Dropout, layers.Softmax)
_JOINING = (layers.Rescaling, layers.Concatenate)  # Our exports widen one logit to two with these.
_OUTPUT_ACTIVATIONS = (
    activations.linear,
    activations.softmax,
    activations.log_softmax,
    activations.sigmoid,
)


def _may_follow_a_head(layer: keras.Layer) -> bool:
    if isinstance(layer, layers.Activation):
        return layer.activation in _OUTPUT_ACTIVATIONS
    return isinstance(layer, _RESHAPING + _JOINING)


def _is_head(layer: keras.Layer) -> bool:
    """Returns whether it is a dense layer, or a convolution used as one, that can be a head."""
    if isinstance(layer, layers.Conv2D) and tuple(layer.output.shape[1:3]) == (1, 1):
        return layer.activation in _OUTPUT_ACTIVATIONS
    return isinstance(layer, layers.Dense) and layer.activation in _OUTPUT_ACTIVATIONS


def _head_input(model: keras.Model, images: keras.KerasTensor) -> keras.KerasTensor | None:
    """Returns the input of the model's head as a function of `images`, or None with no head."""
    last = next((x for x in reversed(model.layers) if not _may_follow_a_head(x)), None)
    if last is None or not (isinstance(last, keras.Model) or _is_head(last)):
        return None
    given = {}

    def record(layer: keras.Layer, *arguments: Any, **keywords: Any) -> Any:
        given[id(layer)] = arguments[0]
        return layer(*arguments, **keywords)

    keras.models.clone_model(
        keras.Model(model.inputs[0], model.outputs[0]),
        input_tensors=images,
        clone_function=lambda layer: layer,
        call_function=record,
    )
    if not isinstance(last, keras.Model):
        return given[id(last)]
    if not getattr(last, "inputs", None):  # A subclassed model cannot be taken apart.
        return None
    inner_images = keras.Input(given[id(last)].shape[1:])
    if (inner := _head_input(last, inner_images)) is None:
        return None
    if inner is inner_images:
        return given[id(last)]
    return keras.Model(inner_images, inner)(given[id(last)])


def without_head(model: keras.Model) -> keras.Model:
    """Returns the layers before the classifier's head, however deeply the head is nested.

    A model with no head is returned whole. The result shares its weights with `model`.
    """
    images = keras.Input(model.inputs[0].shape[1:])
    features = None if len(model.outputs[0].shape) == 4 else _head_input(model, images)
    if features is None:
        return keras.Model(model.inputs[0], model.outputs[0])
    return keras.Model(images, features)


def pooled(features: keras.KerasTensor) -> keras.KerasTensor:
    """Returns one vector per image. A feature map is averaged, and tokens raise UserError."""
    if len(features.shape) == 4:
        return layers.GlobalAveragePooling2D(name="new_pooling")(features)
    if len(features.shape) == 3:
        raise UserError(
            f"The model's features are {features.shape[1]} tokens, and it is unknown whether one "
            "is a class token.\nEnd the model in that token or in GlobalAveragePooling1D, and "
            "save it."
        )
    return features


def with_new_head(model: keras.Model, classes: int) -> keras.Model:
    """Puts a fresh dense layer in place of a classifier's head, or on top of a backbone."""
    body = without_head(model)
    logits = layers.Dense(classes, name="new_head")(pooled(body.outputs[0]))
    return keras.Model(body.inputs[0], logits)
