"""Gives one of our classifiers the input and output of a user's model: the reverse of `adapter`."""

from collections.abc import Callable

import keras
import numpy as np
from keras import layers, ops
from scipy.special import logsumexp

from shortcut_core.models.input_ranges import Scaling
from shortcut_core.models.loaders import adapter, outputs


def imitator(
    original: keras.Model, scaling: Scaling, data: np.ndarray
) -> Callable[[keras.Model], keras.Model] | None:
    """A function that wraps a classifier (from [0, 1] to logits) as a replacement for `original`.

    It is None if `original` has several outputs, since a classifier gives only the class scores.

    Args:
      original: The model as the user saved it, before `adapt` removed any activation.
      scaling: The pixel scaling that `original` expects.
      data: Some images in [0, 1], of the shape that the classifier takes.
    """
    images = keras.Input(data.shape[1:])
    scaled = adapter.model_input(original, images, scaling)
    structure = original(adapter.as_input(original, scaled))
    if len(flat := keras.tree.flatten(structure)) != 1:
        return None
    answers = keras.Model(images, flat[0])(adapter.probe_of(data), training=False)
    scores = outputs.squeezed(ops.convert_to_numpy(answers).astype(np.float64))

    def imitate(classifier: keras.Model) -> keras.Model:
        own = (getattr(original, "inputs", None) or [scaled])[0]
        given = keras.Input(batch_shape=own.shape, dtype=own.dtype, name=own.name)
        logits = classifier(_in_unit_range(given, scaling, classifier.input_shape[1:]))
        name = (getattr(original, "output_names", None) or [None])[0]
        result = layers.Reshape(flat[0].shape[1:], name=name)(_as_scores(logits, scores))
        return keras.Model(
            adapter.as_input(original, given), keras.tree.pack_sequence_as(structure, [result])
        )

    return imitate


def _in_unit_range(
    given: keras.KerasTensor, scaling: Scaling, shape: tuple[int, ...]
) -> keras.KerasTensor:
    """Undoes `adapter.model_input`. Where the model left its size open, images are resized."""
    images = given if given.ndim == 4 else ops.expand_dims(given, -1)
    scale, offset = np.asarray(scaling.scale), np.asarray(scaling.offset)
    images = layers.Rescaling((1 / scale).tolist(), (-offset / scale).tolist())(images)
    if images.shape[1:3] != shape[:2]:
        images = layers.Resizing(*shape[:2], antialias=True)(images)
    return ops.flip(images, -1) if scaling.flip else images


def _as_scores(logits: keras.KerasTensor, like: np.ndarray) -> keras.KerasTensor:
    """Converts logits to the kind of scores in `like`: probabilities, their logs, or logits."""
    are_probabilities = outputs.score_kind(like) != "logits"
    if like.shape[1] == 1:
        margin = layers.Dense(1, "sigmoid" if are_probabilities else None, False, trainable=False)
        scores = margin(logits)
        margin.set_weights([np.array([[-1.0], [1.0]])])
        return scores
    if are_probabilities:
        return layers.Softmax()(logits)
    are_logarithms = np.allclose(logsumexp(like, 1), 0, atol=1e-3)
    return layers.Activation("log_softmax")(logits) if are_logarithms else logits
