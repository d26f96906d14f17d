"""Wraps a user's Keras classifier so that it takes images in [0, 1] and gives logits."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from shortcut_core.base.errors import UserError, first_line
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import slices
from shortcut_core.data.dataset import Split
from shortcut_core.data.splits.carving import sample
from shortcut_core.models.architectures import all_layers
from shortcut_core.models.input_ranges import Scaling, scaling_for, usual_ranges
from shortcut_core.models.loaders import outputs
from shortcut_core.models.loaders.class_order import misfit
from shortcut_core.models.loaders.inner_scaling import Front, graph_front
from shortcut_core.models.loaders.keras_files import load_model as load_model
from shortcut_core.models.logits import class_logits

UNUSUAL_PENALTY = 0.01
"""Added to the error rate of an input range or a class order that is not the most usual one."""
_PROBE_IMAGES = 256


def own_copy(model: keras.Model) -> keras.Model:
    """Copies the user's model, as `adapt` may remove its last activation."""
    kinds = {type(layer).__name__: type(layer) for layer in (model, *all_layers(model))}
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.keras")
        # Safe mode is not needed, as the file was just saved from a model in this process.
        return keras.saving.load_model(path, custom_objects=kinds, compile=False, safe_mode=False)


def declared_shape(model: keras.Model) -> tuple[int | None, int | None, int | None]:
    """The (H, W, C) that the model takes, with None for whatever it leaves open."""
    shape = _batch_shape(model)
    if shape is None:
        return None, None, None
    if len(shape) not in (3, 4) or (*shape, 1)[3] not in (1, 3):
        raise UserError(
            f"The model takes {shape}. It must take one batch of [H, W, 1 or 3] images."
        )
    return shape[1], shape[2], (*shape, 1)[3]


def input_shape(model: keras.Model) -> tuple[int, ...] | None:
    """The (H, W, C) that the model takes, or None if it leaves any of that open."""
    sizes = tuple(size for size in declared_shape(model) if size is not None)
    return sizes if len(sizes) == 3 else None


def model_input(model: keras.Model, images: keras.KerasTensor, scaling: Scaling) -> Any:
    """Scales images in [0, 1] for `model`, and drops the channel axis if it takes [batch, H, W]."""
    ordered = ops.flip(images, -1) if scaling.flip else images
    scaled = layers.Rescaling(scaling.scale, scaling.offset)(ordered)
    has_no_channels = len(_batch_shape(model) or ()) == 3
    return layers.Reshape(images.shape[1:3])(scaled) if has_no_channels else scaled


def adapt(
    model: keras.Model,
    shape: tuple[int, ...],
    input_range: str | Scaling,
    data: np.ndarray,
    classes: int | None = None,
) -> keras.Model:
    """A model from images in [0, 1] to logits. This may remove `model`'s own last activation.

    Args:
      model: It may give logits, probabilities or one sigmoid, alone or among other outputs.
      shape: The images' (H, W, C).
      input_range: The pixel scaling that the model expects.
      data: Some images in [0, 1].
      classes: The number of classes, if known. It helps to choose among outputs.
    """
    images = keras.Input(shape)
    scaling = scaling_for(input_range, data) if isinstance(input_range, str) else input_range
    scaled = model_input(model, images, scaling)
    probe = probe_of(data)

    def call(model: keras.Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        try:
            symbolic = _by_name(model, model(as_input(model, scaled)))
            # Without training=False, Keras runs every layer after a Resizing in training mode.
            values = keras.Model(images, list(symbolic.values()))(probe, training=False)
        except Exception as error:  # The user's layers may raise anything.
            raise UserError(
                f"The model does not take images of shape {shape}: {first_line(error)}"
            ) from error
        found = map(ops.convert_to_numpy, keras.tree.flatten(values))
        return symbolic, {n: _widened(value) for n, value in zip(symbolic, found, strict=True)}

    symbolic, values = call(model)
    name = outputs.choose_output(values, classes)
    if len(values) == 1 and outputs.score_kind(outputs.squeezed(values[name])) != "logits":
        last = _last_step(model)
        activation = getattr(last, "activation", None)
        bare = _without_softmax(model)
        bare_symbolic, bare_values = call(bare)
        [bare_scores] = bare_values.values()
        if _batch_shape(model) or outputs.score_kind(outputs.squeezed(bare_scores)) == "logits":
            model, symbolic, values = bare, bare_symbolic, bare_values
            [name] = values
        elif activation is not None:  # The guess at a subclassed model's last layer was wrong.
            last.activation = activation
    scores, sample_scores = symbolic[name], outputs.squeezed(values[name])
    if sample_scores.ndim != 2 and not (sample_scores.ndim == 3 and _is_our_ensemble(model)):
        raise UserError("The model must give one output, of shape [batch, classes].")
    if sample_scores.shape != values[name].shape:
        scores = layers.Reshape(sample_scores.shape[1:])(scores)
    kind = outputs.score_kind(sample_scores)
    if kind == "softmax":
        scores = ops.log(ops.maximum(scores, outputs.LEAST_PROBABILITY))
    elif kind == "sigmoid" and not _ends_in_linear_layer(model):
        scores = ops.clip(scores, outputs.SIGMOID_MARGIN, 1 - outputs.SIGMOID_MARGIN)
        scores = ops.log(scores) - ops.log1p(-scores)
    if sample_scores.shape[1:] == (1,):  # A binary model's one logit.
        scores = layers.Concatenate()([layers.Rescaling(0.0)(scores), scores])
    return keras.Model(images, scores)


def probe_of(data: np.ndarray) -> np.ndarray:
    """Images that show what kind of scores a model gives, from some real ones in [0, 1]."""
    noise = generator("probe").random((8, *data.shape[1:]), np.float32)
    # On pixels far outside the range, logits fall outside [0, 1] and probabilities do not.
    return np.concatenate([data[:8], noise[:4], 30 * (noise[4:] - 0.5)])


def front(model: keras.Model, shape: tuple[int, ...]) -> Front:
    """The model's operations before its first convolution or dense layer, for `shape` images."""
    has_no_channels = len(_batch_shape(model) or ()) == 3

    def forward(images: tf.Tensor) -> Any:
        given = images[..., 0] if has_no_channels else images
        return model(as_input(model, given), training=False)

    @cache
    def first_steps() -> Any:
        return graph_front(tf.compat.v1.wrap_function(forward, [tf.TensorSpec((1, *shape))]))

    return lambda images: first_steps()(tf.constant(images))


def _is_our_ensemble(model: keras.Model) -> bool:
    """Our ensembles give [batch, members, classes]. Other 3-D outputs may be tokens or boxes."""
    return any(layer.name == "member_0" for layer in all_layers(model))


def _batch_shape(model: keras.Model) -> tuple[int | None, ...] | None:
    inputs = getattr(model, "inputs", None)
    if inputs and len(inputs) > 1:
        raise UserError(f"The model has {len(inputs)} inputs. It must take only images.")
    return tuple(inputs[0].shape) if inputs else None


def as_input(model: keras.Model, images: keras.KerasTensor) -> Any:
    """Puts the images in a list or a dict, if the functional model was built with one."""
    built_with = getattr(model, "input", None)
    if isinstance(built_with, dict | list):
        return keras.tree.pack_sequence_as(built_with, [images])
    return images


def _by_name(model: keras.Model, results: Any) -> dict[str, Any]:
    if isinstance(results, dict):
        return {str(name): value for name, value in results.items()}
    flat = keras.tree.flatten(results)
    names = list(getattr(model, "output_names", ()))
    if len(set(names)) != len(flat):
        names = [f"output_{index}" for index in range(len(flat))]
    return dict(zip(names, flat, strict=True))


def _widened(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind in "biu" else values.astype(np.float64)


def _last_step(model: keras.Operation) -> keras.Operation:
    """The layer or operation that gives a model's output. In a subclassed model it is a guess."""
    steps = getattr(model, "operations", None) or getattr(model, "layers", None)
    return _last_step(steps[-1]) if steps else model


def _ends_in_linear_layer(model: keras.Model) -> bool:
    is_graph = _batch_shape(model) is not None
    return is_graph and getattr(_last_step(model), "activation", None) is keras.activations.linear


def _without_softmax(model: keras.Model) -> keras.Model:
    """Removes a final softmax or sigmoid, whose gradient underflows on confident predictions."""
    last = _last_step(model)
    if isinstance(last, layers.Softmax) and last is model.layers[-1] and input_shape(model):
        return keras.Model(model.inputs[0], last.input)
    if getattr(last, "activation", None) in (keras.activations.softmax, keras.activations.sigmoid):
        last.activation = keras.activations.linear
    return model


def probe_images(split: Split) -> np.ndarray:
    """A fixed sample of a split's images, in [0, 1]."""
    return sample(split, _PROBE_IMAGES, "probe").images[:] / np.float32(255)


def detect_input_range(model: keras.Model, split: Split) -> str:
    """The range under which a trained model fits the labelled images best."""
    data, labels = probe_images(split), sample(split, _PROBE_IMAGES, "probe").labels

    def penalized_error(input_range: str) -> float:
        adapted = adapt(model, data.shape[1:], input_range, data)
        parts = [class_logits(adapted, data[part]) for part in slices(len(data), 32)]
        return misfit(np.concatenate(parts), labels) + UNUSUAL_PENALTY * (input_range != "unit")

    return min(usual_ranges(data.shape[3]), key=penalized_error)
