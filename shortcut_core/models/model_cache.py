"""Gives a Keras model in memory a file, so that it can be used where a setting names one."""

from pathlib import Path

import keras

from shortcut_core.base import files
from shortcut_core.base.errors import UserError, first_line
from shortcut_core.models.identity import fingerprint
from shortcut_core.models.loaders.keras_files import load_model


def is_keras_model(value: object) -> bool:
    """Whether `value` is a Keras 3 model."""
    return isinstance(value, keras.Model)


def cached_file(model: keras.Model, setting: str, folder: Path) -> Path:
    """The path of a .keras file of `model` below `folder`. The file is written on first use.

    The path depends only on the model's weights and computation, so that the same call in a new
    process finds the same cached features and resumes the same run.
    """
    if len(getattr(model, "inputs", None) or ()) != 1:
        raise UserError(
            f"The model given as `{setting}` must take one batch of images. Build it with the "
            "functional API or as a Sequential model, starting from one keras.Input."
        )
    path = folder / fingerprint(keras.Model(model.inputs[0], model.outputs)) / f"{setting}.keras"
    if files.is_intact(path):
        return path
    with files.atomic_write(path) as scratch:
        try:
            model.save(scratch)
            load_model(scratch)
        except (NotImplementedError, TypeError, UserError, ValueError) as error:
            raise UserError(
                f"The model given as `{setting}` cannot be saved and loaded again, which its "
                f"export needs: {first_line(error).rpartition('safely: ')[2]}\nReplace any Lambda "
                "layer, and decorate your own layers with keras.saving.register_keras_serializable."
            ) from None
        files.seal(path, scratch)
    return path
