"""Exports trained models: .keras, a SavedModel that needs only TensorFlow, and the class names."""

import contextlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from shortcut_core import files
from shortcut_core.stages import Workspace


def write_saved_model(
    folder: Path, model: keras.Model, serve: Callable[..., Any], signature: list[tf.TensorSpec]
) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", serve, signature)
    with contextlib.redirect_stdout(io.StringIO()):
        archive.write_out(str(folder), verbose=False)


def probabilities(logits: tf.Tensor) -> dict[str, tf.Tensor]:
    each = tf.nn.softmax(tf.cast(logits, tf.float32))
    if logits.shape.rank == 2:
        return {"probabilities": each}
    return {"probabilities": tf.reduce_mean(each, 1), "member_probabilities": each}


def export_classifier(
    workspace: Workspace, name: str, make: Callable[[], keras.Model], classes: Sequence[str]
) -> None:
    """`make` builds the trained model outside any strategy. It is not called if that was done."""
    folder = workspace.folder / "models" / name
    if workspace.devices.is_chief and not folder.exists():
        write_classifier(folder, make(), classes)


def write_classifier(folder: Path, model: keras.Model, classes: Sequence[str]) -> None:
    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return probabilities(model(tf.cast(images, tf.float32) / 255, training=False))

    with files.atomic_write(folder) as scratch:
        scratch.mkdir()
        model.save(scratch / "model.keras")
        spec = tf.TensorSpec(model.input_shape, tf.uint8, name="images")
        write_saved_model(scratch / "saved_model", model, serve, [spec])
        files.write_json(scratch / "labels.json", list(classes))


def stacked(members: Sequence[keras.Model]) -> keras.Model:
    """One model whose output is [batch, members, classes]."""
    images = keras.Input(members[0].input_shape[1:])
    for index, member in enumerate(members):
        member.name = f"member_{index}"
    logits = [member(images) for member in members]
    joined = layers.Concatenate()(logits) if len(logits) > 1 else logits[0]
    return keras.Model(images, layers.Reshape((len(members), -1))(joined))
