"""A user's model of any kind, and its logits for uint8 images under each input range."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from shortcut_core.base import files
from shortcut_core.base.errors import UserError, first_line
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import Rows, slices
from shortcut_core.models import threshold as thresholds
from shortcut_core.models.identity import content_digest, fingerprint, layers_digest
from shortcut_core.models.input_ranges import Scaling, range_name, scaling_for, usual_ranges
from shortcut_core.models.loaders import adapter, outputs
from shortcut_core.models.loaders.descriptions import Description, describe, describe_export
from shortcut_core.models.loaders.inner_scaling import inner_range
from shortcut_core.models.loaders.keras_files import load_model
from shortcut_core.models.loaders.model_paths import (
    beside_export,
    is_export,
    model_file,
    stored_classes,
)
from shortcut_core.models.loaders.onnx_file import open_onnx
from shortcut_core.models.loaders.portable_file import carried_metadata, open_portable
from shortcut_core.models.loaders.runner import Runner, function_runner
from shortcut_core.models.loaders.saved_model import open_saved_model
from shortcut_core.models.logits import class_logits
from shortcut_core.models.threshold import Threshold
from shortcut_core.runtime.devices import Devices

_BATCH_PIXELS = 2**20


@dataclass(frozen=True, eq=False)
class ScaledModel:
    """A model together with one choice of input range."""

    input_range: str
    scaling: Scaling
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
                "Check the range, and that its weights are not damaged."
            )
        return logits


@dataclass(frozen=True)
class UserModel:
    """A loaded model, of which the input range and the order of classes may not be known yet."""

    model: keras.Model | Runner
    identity: str | None = None  # A digest of the model and its scaling. A function has none.
    labels: list[str] | None = None  # From a labels file beside it.
    described: Description = field(default_factory=Description)
    exported: bool = False  # Whether one of our runs, or `shortcut export`, wrote it.
    threshold: Threshold | None = None  # Its `label` is one of `labels`. See `threshold_for`.

    def threshold_for(self, classes: Sequence[str]) -> Threshold | None:
        """The model's decision threshold, if it has one, for outputs with the names `classes`."""
        if self.threshold is None:
            return None
        names = list(self.labels or classes)
        if self.threshold.label not in names:
            raise UserError(
                f"The model's {thresholds.FILE} is for the class {self.threshold.label!r}, which "
                "the model does not have. Copy its folder again from the run."
            )
        return Threshold(classes[names.index(self.threshold.label)], self.threshold.value)

    @property
    def classes(self) -> list[str] | None:
        """The names of its outputs, if they came with it."""
        return self.labels or self.described.classes

    @property
    def shape(self) -> tuple[int | None, int | None, int | None]:
        """(H, W, C), with None for whatever the model and its description leave open."""
        model, described = self.model, self.described
        is_runner = isinstance(model, Runner)
        height, width, channels = model.shape if is_runner else adapter.declared_shape(model)
        if described.size and not (height and width):
            height, width = described.size
        has_colors = described.scaling is not None and described.scaling.needs_color
        return height, width, channels or described.channels or (3 if has_colors else None)

    @property
    def takes_bytes(self) -> bool:
        """Whether the model takes uint8 images."""
        return isinstance(self.model, Runner) and self.model.dtype == np.uint8

    @property
    def described_range(self) -> str | None:
        """The range that its configuration or metadata states, if that suits the model's input."""
        scaling = self.described.scaling
        if scaling is None or self.takes_bytes or (scaling.needs_color and self.shape[2] == 1):
            return None
        return range_name(scaling)

    def inner_range(self, shape: tuple[int, ...]) -> str | None:
        """The range that the model's own scaling layers imply, for images of `shape`."""
        model = self.model
        front = model.front if isinstance(model, Runner) else adapter.front(model, shape)
        return inner_range(front, shape) if front else None

    def attempts(
        self,
        input_range: str,
        data: np.ndarray,
        classes: int | None,
        scaling: Scaling | None = None,
    ) -> list[Callable[[], ScaledModel]]:
        """For each range that `input_range` allows, a function that builds the model with it.

        The likeliest range comes first. A function raises UserError if the model fails.

        Args:
          input_range: As --input_range.
          data: Some images in [0, 1].
          classes: The number of classes, if known.
          scaling: What `input_range` stands for, if that is known already.
        """
        model, ranges = self.model, [input_range]
        if input_range == "auto":
            usual = usual_ranges(data.shape[3], isinstance(model, Runner) and model.channels_first)
            ranges = [name for name in dict.fromkeys([self.described_range, *usual]) if name]

        def scaling_of(name: str) -> Scaling:
            described = (
                self.described.scaling if name == "config" and self.described_range else None
            )
            return scaling or described or scaling_for(name, data)

        if not isinstance(model, Runner):
            ranges = ranges[:1] if self.exported else ranges
            return [partial(_scaled_keras, model, n, scaling_of(n), data, classes) for n in ranges]
        if self.takes_bytes:
            if "byte" not in ranges and not self.exported:
                raise UserError("The model takes uint8 images. Leave out --input_range.")
            ranges = ["byte"]
        forms = [(name, model.dtype or np.dtype(np.float32)) for name in ranges]
        if model.dtype is None and "byte" in ranges:
            forms.insert(0, ("byte", np.dtype(np.uint8)))
        return [
            partial(_scaled_runner, model, name, scaling_of(name), dtype, data, classes)
            for name, dtype in forms
        ]


def load_user_model(source: Any, devices: Devices, image_size: int | None = None) -> UserModel:
    """Takes a path, a Keras model (which is left unchanged) or a function of images.

    If the user gave `image_size`, any size in the model's configuration is ignored.
    """
    if isinstance(source, str | Path):
        return _load_path(model_file(source), devices, image_size)
    if isinstance(source, keras.Model):
        with devices.strategy.scope():
            model = _copy_or_runner(source)
        if isinstance(model, Runner):
            return UserModel(model)
        return UserModel(model, files.digest(layers_digest(model), repr(source.get_config())))
    if not callable(source):
        raise UserError(
            f"A model cannot be a {type(source).__name__}. "
            "Give a path, a Keras model or a function of images."
        )
    return UserModel(function_runner(source))


def _load_path(path: Path, devices: Devices, image_size: int | None) -> UserModel:
    if carried := carried_metadata(path):
        runner, own = open_portable(path), Description(crop=carried.crop)
        return UserModel(runner, runner.identity, [*carried.classes], own, True, carried.threshold)
    labels, exported = stored_classes(path), is_export(path) and path.suffix != ".onnx"
    described = describe_export(path) if exported else describe(path)
    model: keras.Model | Runner
    if path.is_dir():
        model = open_saved_model(path)
    elif path.suffix.lower() == ".onnx":
        model, metadata = open_onnx(path)
        described = metadata.filled_from(described)
    else:
        with devices.strategy.scope():
            model = load_model(path)
    if image_size is not None:
        described = dataclasses.replace(described, size=None)
    content = model.identity if isinstance(model, Runner) else content_digest(path)
    identity = files.digest(content, described.scaling and dataclasses.astuple(described.scaling))
    threshold = Threshold.load(beside_export(path, thresholds.FILE)) if exported else None
    return UserModel(model, identity, labels, described, exported, threshold)


def _copy_or_runner(model: keras.Model) -> keras.Model | Runner:
    try:
        copy = adapter.own_copy(model)
        if shape := adapter.input_shape(copy):
            adapter.adapt(copy, shape, "unit", np.zeros((1, *shape), np.float32))
        return copy
    except Exception:  # A model with layers that cannot be saved can still be called.
        runner = function_runner(lambda images: _as_tuple(model(images, training=False)))
        return Runner(runner.run, adapter.declared_shape(model), np.dtype(np.float32), None)


def _as_tuple(results: Any) -> Any:
    return tuple(results) if isinstance(results, list) else results


def _scaled_keras(
    model: keras.Model, input_range: str, scaling: Scaling, data: np.ndarray, classes: int | None
) -> ScaledModel:
    adapted = adapter.adapt(model, data.shape[1:], scaling, data, classes)

    def batch_logits(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(class_logits(adapted, pixels / np.float32(255)))

    return ScaledModel(input_range, scaling, batch_logits, partial(fingerprint, adapted), adapted)


def _scaled_runner(
    runner: Runner,
    input_range: str,
    scaling: Scaling,
    dtype: np.dtype[Any],
    data: np.ndarray,
    classes: int | None,
) -> ScaledModel:
    def run(pixels: np.ndarray) -> dict[str, np.ndarray]:
        # A copy, since a function may scale its argument in place.
        given = np.array(pixels if dtype == np.uint8 else scaling.apply(pixels), dtype)
        try:
            return {name: np.asarray(values) for name, values in runner.run(given).items()}
        except Exception as error:  # The user's model may raise anything.
            raise UserError(
                f"The model fails on a NumPy array of {dtype} {list(given.shape)}: "
                f"{first_line(error)}\nSee docs/guides/models.md. --image_size sets the size."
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
        if values.dtype.kind not in "biuf" or values.ndim != 2 or len(values) != count:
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
        """A digest of the model. A function has no file, so its scores are hashed instead."""
        content = runner.identity or probe_scores.round(3).tolist()
        identity = files.digest(content, input_range, name)
        if input_range != "config":  # That name does not say which scaling it stands for.
            return identity
        return files.digest(identity, dataclasses.astuple(scaling))

    return ScaledModel(input_range, scaling, batch_logits, identify)
