"""A user's model of any kind, and the ways in which it can be read as logits for uint8 images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from shortcut_core.base import files
from shortcut_core.base.errors import UserError, first_line
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import Rows, slices
from shortcut_core.models.identity import fingerprint
from shortcut_core.models.input_ranges import scaling_for, usual_ranges
from shortcut_core.models.loaders import adapter, outputs
from shortcut_core.models.loaders.keras_files import load_model
from shortcut_core.models.loaders.model_paths import is_export, model_file, stored_classes
from shortcut_core.models.loaders.onnx_file import open_onnx
from shortcut_core.models.loaders.runner import Runner, function_runner
from shortcut_core.models.loaders.saved_model import open_saved_model
from shortcut_core.models.logits import class_logits
from shortcut_core.runtime.devices import Devices

_BATCH_PIXELS = 2**20


@dataclass(frozen=True, eq=False)
class Reading:
    """A model under one input range."""

    input_range: str
    batch_logits: Callable[[np.ndarray], np.ndarray]
    identify: Callable[[], str]
    keras_model: keras.Model | None = None

    def logits(self, images: Rows) -> np.ndarray:
        """float32 [N, L] for uint8 images."""
        count, height, width, _ = images.shape
        size = int(np.clip(_BATCH_PIXELS // (height * width), 1, 64))
        logits = np.concatenate([self.batch_logits(images[part]) for part in slices(count, size)])
        if not np.isfinite(logits).all():
            raise UserError(
                f"The model gives NaN or infinity with --input_range={self.input_range}. "
                "Check the range, and that its weights are whole."
            )
        return logits


@dataclass(frozen=True)
class UserModel:
    """A loaded model, of which the input range and the order of classes may not be known yet."""

    model: keras.Model | Runner
    classes: list[str] | None = None  # From a labels file beside it.
    exported: bool = False  # By one of our runs.

    @property
    def shape(self) -> tuple[int | None, int | None, int | None]:
        """(H, W, C), with None for whatever the model leaves open."""
        is_runner = isinstance(self.model, Runner)
        return self.model.shape if is_runner else adapter.declared_shape(self.model)

    def readings(
        self, input_range: str, data: np.ndarray, classes: int | None
    ) -> list[Callable[[], Reading]]:
        """The ways to read the model that `input_range` leaves open, the likeliest first.

        `data` is some images in [0, 1]. Making a reading raises UserError if the model fails.
        """
        model = self.model
        usual = usual_ranges(data.shape[3], isinstance(model, Runner) and model.channels_first)
        ranges = usual if input_range == "auto" else [input_range]
        if not isinstance(model, Runner):
            ranges = ranges[:1] if self.exported else ranges
            return [partial(_keras_reading, model, name, data, classes) for name in ranges]
        if model.dtype == np.uint8:
            if "byte" not in ranges and not self.exported:
                raise UserError("The model takes uint8 images. Leave out --input_range.")
            attempts = [("byte", model.dtype)]
        else:
            attempts = [(name, model.dtype or np.dtype(np.float32)) for name in ranges]
        if model.dtype is None and "byte" in ranges:
            attempts.insert(0, ("byte", np.dtype(np.uint8)))
        return [partial(_runner_reading, model, *attempt, data, classes) for attempt in attempts]


def load_user_model(source: Any, devices: Devices) -> UserModel:
    """Takes a path, a Keras model (which is left unchanged) or a function of images."""
    if isinstance(source, str | Path):
        path = model_file(source)
        classes = stored_classes(path)
        if path.is_dir():
            return UserModel(open_saved_model(path), classes, is_export(path))
        if path.suffix.lower() == ".onnx":
            return UserModel(open_onnx(path), classes)
        with devices.strategy.scope():
            return UserModel(load_model(path), classes, is_export(path))
    if isinstance(source, keras.Model):
        with devices.strategy.scope():
            return UserModel(_copy_or_runner(source))
    if not callable(source):
        raise UserError(
            f"A model cannot be a {type(source).__name__}. "
            "Give a path, a Keras model or a function of images."
        )
    return UserModel(function_runner(source))


def _copy_or_runner(model: keras.Model) -> keras.Model | Runner:
    try:
        copy = adapter.own_copy(model)
        if shape := adapter.input_shape(copy):
            adapter.adapt(copy, shape, "unit", np.zeros((1, *shape), np.float32))
        return copy
    except Exception:  # Not every custom layer can be saved, but it can still be asked.
        runner = function_runner(lambda images: _as_tuple(model(images, training=False)))
        return Runner(runner.run, adapter.declared_shape(model), np.dtype(np.float32), None)


def _as_tuple(results: Any) -> Any:
    return tuple(results) if isinstance(results, list) else results


def _keras_reading(
    model: keras.Model, input_range: str, data: np.ndarray, classes: int | None
) -> Reading:
    adapted = adapter.adapt(model, data.shape[1:], input_range, data, classes)

    def batch_logits(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(class_logits(adapted, pixels / np.float32(255)))

    return Reading(input_range, batch_logits, lambda: fingerprint(adapted), adapted)


def _runner_reading(
    runner: Runner, input_range: str, dtype: np.dtype[Any], data: np.ndarray, classes: int | None
) -> Reading:
    scaling = scaling_for(input_range, data)

    def run(pixels: np.ndarray) -> dict[str, np.ndarray]:
        # A copy, since a function may scale its argument in place.
        given = np.array(pixels if dtype == np.uint8 else scaling.apply(pixels), dtype)
        try:
            return {name: np.asarray(values) for name, values in runner.run(given).items()}
        except Exception as error:  # The user's model may raise anything.
            raise UserError(
                f"The model fails on a NumPy array of {dtype} {list(given.shape)}: "
                f"{first_line(error)}\nSee docs/models.md. --image_size sets the size."
            ) from error

    noise = generator("probe").integers(256, size=(4, *data.shape[1:]))
    noise[0], noise[1] = 0, 255
    shown = np.rint(255 * data[:: max(1, len(data) // 16)])
    probe = np.concatenate([shown, noise]).astype(np.uint8)
    answers = run(probe)
    name = outputs.choose_output(answers, classes)

    def scores(values: np.ndarray, count: int) -> np.ndarray:
        if values.dtype.kind in "biu" and values.shape == (count,) and classes:
            values = values[:, None] == np.arange(max(classes, values.max() + 1))  # Class numbers.
        values = outputs.squeezed(values)
        if values.dtype.kind not in "biuf" or values.ndim not in (2, 3) or len(values) != count:
            raise UserError(
                f"The model gives {values.dtype} {list(values.shape)} for {count} images. "
                "It must give scores of shape [batch, classes]."
            )
        return values.astype(np.float64)

    probe_scores = scores(answers[name], len(probe))
    kind = outputs.score_kind(probe_scores)

    def batch_logits(pixels: np.ndarray) -> np.ndarray:
        return outputs.as_logits(scores(run(pixels)[name], len(pixels)), kind)

    def identify() -> str:
        """A function has no file, so its answers stand for it."""
        return files.digest(runner.identity or probe_scores.round(3).tolist(), input_range, name)

    return Reading(input_range, batch_logits, identify)
