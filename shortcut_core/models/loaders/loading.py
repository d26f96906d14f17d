"""Opens a user's model: finds its input range and its order of classes, and checks the result."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import Rows
from shortcut_core.config.data import DataConfig
from shortcut_core.config.model import UserModelConfig
from shortcut_core.data.dataset import Dataset, Split, encode
from shortcut_core.data.loading import load_dataset, resized_dataset
from shortcut_core.data.spelling import plain_form
from shortcut_core.data.splits.carving import limited
from shortcut_core.models.crops import cropped_dataset, has_files
from shortcut_core.models.input_ranges import Scaling
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.models.loaders import adapter, class_order
from shortcut_core.models.loaders.class_order import Order
from shortcut_core.models.loaders.records import Record, find_record, keep_record
from shortcut_core.models.loaders.user_model import ScaledModel, UserModel, load_user_model
from shortcut_core.models.predictor import Predictor
from shortcut_core.models.threshold import Threshold
from shortcut_core.runtime.devices import Devices

_TRIAL_IMAGES = 256  # For choosing the input range.
_FIRST_ROUND = 48  # Every range is tried on this many of them.
_DROPPED_BEHIND = 0.25  # A range whose error rate is then this far behind the best is dropped.
_MOST_CHECKED = 2000
_REORDERING_COST = 0.05
# Added for each step down the list of ranges. Without it, a range that is too large would win ties,
# as it makes the right answers more confident.
_RANK_PENALTY = 0.002
_AS_GOOD = 0.02  # A range within this error rate of the best is mentioned to the user.
_DESCRIBED_LEAD = 0.1  # What a range must gain, in error rate, to beat the one in a configuration.


@dataclass(frozen=True)
class OpenedModel:
    """A user's model as a Predictor, and the data with that model's class order and image shape."""

    predictor: Predictor
    dataset: Dataset  # In the model's order of classes, and at its image shape.
    input_range: str
    scaling: Scaling
    fingerprint: str
    keras_model: keras.Model | None  # Our own copy, from [0, 1] to logits; only from Keras models.
    doubt: (
        str | None
    )  # Why the input range or class order is probably wrong. If set, give no verdict.
    threshold: Threshold | None = None  # An export's own. `threshold.decide` applies it.


class _BlackBoxPredictor(Predictor):
    """A model that gives only logits, and no features or gradients."""

    def __init__(self, scaled: ScaledModel, classes: Sequence[str], shape: Sequence[int]) -> None:
        super().__init__(classes, shape)
        self.scaled = scaled

    def logits(self, images: Rows) -> np.ndarray:
        """[N, classes]"""
        if not images.shape[0]:
            return np.empty((0, len(self.classes)), np.float32)
        return self.scaled.logits(images)


def open_model(
    source: Any,
    settings: DataConfig,
    devices: Devices,
    given: Dataset | None = None,
    load: Callable[..., Dataset] = load_dataset,
) -> OpenedModel:
    """Opens a model together with the data that it is to be judged on. No test image is used.

    The input range and the order of classes are recorded, for `open_without_labels` to find.

    Args:
      source: A path (RUN/models/NAME, .keras, .h5, a SavedModel, .onnx or .tflite), a Keras
        model, or a function from a NumPy array of images [N, H, W, C] to scores [N, classes].
      settings: The data's settings, and `classes` and `input_range` if it has them.
      devices: Where a Keras model runs.
      given: A dataset in memory, to use in place of --dataset.
      load: Reads the data, as `load_dataset` does.
    """
    model, stated = (
        load_user_model(source, devices, settings.image_size),
        UserModelConfig.of(settings),
    )
    dataset = _load_for(model, settings, partial(load, settings, given))
    data = adapter.probe_images(dataset.splits["train"])
    _require_labels(model, stated.classes)
    names = stated.classes or model.labels or _described_classes(model, dataset)
    attempts = model.attempts(stated.input_range, data, len(names or dataset.classes))
    checked = _balanced_sample(dataset)
    first_round = dict(_working(attempts, checked.images[:_FIRST_ROUND]))
    outputs = next(iter(first_round.values())).shape[1]
    if names:
        where = _source_of_names(model, stated.classes)
        orders = [class_order.stated_order(names, dataset, outputs, where)]
    else:
        orders = class_order.usual_orders(dataset, outputs)
    labels = {order: encode(dataset.classes, order)[checked.labels] for order in orders}
    scaled, logits, close_ranges = _best_fit(first_round, checked, labels, model.described_range)
    order = min(orders, key=lambda order: _misfit(logits, labels, order))

    doubt = class_order.wrong_order(logits, labels[order], order)
    if doubt is None and not model.exported:
        doubt = class_order.only_guessing(logits, labels[order])
    from_flag = stated.input_range != "auto"
    if doubt is None and model.identity and not model.exported:
        accuracy = float(np.mean(logits.argmax(1) == labels[order]))
        record = Record(scaled.input_range, scaled.scaling, from_flag, list(order), accuracy)
        keep_record(model.identity, record)
    if stated.classes and from_flag:
        doubt = None
    notes = []
    if order != orders[0] and doubt is None:
        notes.append(
            f"The model's outputs fit best in the order {_abridged(order)}, so that order is used."
        )
    if close_ranges and doubt is None:
        notes.append(
            f"The model was read with --input_range={scaled.input_range}, but fits about as well "
            f"with {', '.join(close_ranges)}. Give the flag if it takes another range."
        )
    if model.described_range not in (None, scaled.input_range) and not (from_flag or doubt):
        notes.append(
            f"The model fits far better with --input_range={scaled.input_range} than with the "
            "scaling that its configuration states, so that range is used."
        )
    for note in notes:
        say(note)
    dataset = dataclasses.replace(dataset, notes=(*dataset.notes, *notes))
    dataset = class_order.in_order(dataset, order)
    predictor = as_predictor(scaled, order, dataset.image_shape, devices)
    return OpenedModel(
        predictor,
        dataset,
        scaled.input_range,
        scaled.scaling,
        scaled.identify(),
        scaled.keras_model,
        doubt,
        model.threshold_for(order),
    )


def as_predictor(
    scaled: ScaledModel, classes: Sequence[str], shape: Sequence[int], devices: Devices
) -> Predictor:
    """A Keras model's predictor runs on `devices`, and has features and gradients too."""
    if scaled.keras_model is None:
        return _BlackBoxPredictor(scaled, classes, shape)
    return KerasPredictor(scaled.keras_model, classes, devices)


def open_without_labels(
    model: UserModel, classes: Sequence[str], input_range: str, pixels: np.ndarray, devices: Devices
) -> Predictor:
    """Opens a model for `predict`. `pixels` is some uint8 images of the shape that it will get.

    Nothing is guessed: a model whose input range is not known is refused.
    """
    _require_labels(model, classes)
    record = find_record(model.identity)
    names = classes or model.classes or (record.classes if record else None)
    where = _source_of_names(model, classes)
    if model.exported and isinstance(model.model, keras.Model):
        outputs = model.model.output_shape[-1]
        return KerasPredictor(model.model, _output_names(names, outputs, where), devices)
    scaling = None
    if input_range == "auto":
        input_range, scaling = _known_range(model, record, pixels.shape[1:])
    elif input_range == "standardized":
        if record is None or record.input_range != input_range:
            raise UserError(
                "--input_range=standardized needs the training images, which predict does not "
                "have. Run `shortcut audit DATA --model=...` on them once to record it."
            )
        scaling = record.scaling
    data, count = pixels / np.float32(255), len(names) if names else None
    scaled, logits = next(_working(model.attempts(input_range, data, count, scaling), pixels[:1]))
    names = _output_names(names, logits.shape[1], where)
    return as_predictor(scaled, names, pixels.shape[1:], devices)


def _require_labels(model: UserModel, from_flag: Sequence[str]) -> None:
    if model.exported and not (model.labels or from_flag):
        raise UserError(
            "This export has lost its labels.json, which names its classes. Copy its folder whole, "
            "run the command that made it again, or give --classes."
        )


def _known_range(
    model: UserModel, record: Record | None, shape: tuple[int, ...]
) -> tuple[str, Scaling | None]:
    """The range from an audit's record, else the model's first layers, else its configuration."""
    if model.takes_bytes:
        return "byte", None
    if record is None or record.from_flag:
        stated = model.inner_range(shape) or model.described_range
        if record is None and stated is None:
            raise UserError(
                "The model does not say how its pixels are scaled. Give --input_range: unit "
                "([0, 1]), signed ([-1, 1]), byte (0..255), imagenet or caffe.\nOr run `shortcut "
                "audit DATA --model=...` once on labelled images, which finds the range of a file."
            )
        if record is None:
            return str(stated), None
        if stated not in (None, record.input_range):
            raise UserError(
                f"The model states --input_range={stated}, but was audited with "
                f"--input_range={record.input_range}. Give the one that it takes."
            )
    say(f"The model is read with --input_range={record.input_range}, as in its audit.")
    return record.input_range, record.scaling


def _described_classes(model: UserModel, dataset: Dataset) -> list[str] | None:
    """The class names in the model's configuration, unless none of them is in the data."""
    names = model.described.classes or []
    own = {plain_form(name).casefold() for name in dataset.classes}
    return names if any(plain_form(name).casefold() in own for name in names) else None


def _source_of_names(model: UserModel, from_flag: Sequence[str]) -> str:
    if from_flag:
        return "--classes"
    return "The labels file beside the model" if model.labels else "The model's configuration"


def _output_names(names: Sequence[str] | None, outputs: int, source: str) -> Sequence[str]:
    if not names:
        say("The labels are the outputs' numbers, from 0. --classes=A,B,... gives them names.")
        return [str(output) for output in range(outputs)]
    class_order.check_names(names, outputs, source)
    return names


def _load_for(model: UserModel, settings: DataConfig, load: Callable[..., Dataset]) -> Dataset:
    """The data at the model's shape. What the model leaves open is taken from the data."""
    height, width, channels = model.shape
    declared = (height, width, channels or 3) if height and width else None
    dataset = limited(load(declared), settings)
    shape = declared or (*dataset.image_shape[:2], channels or dataset.image_shape[2])
    if crop := model.described.crop:
        if declared and not has_files(dataset.splits["train"]):
            dataset = limited(load(), settings)  # Arrays are cropped at their own size.
        dataset = cropped_dataset(dataset, crop, shape, settings)
        say(dataset.notes[-1])
    return dataset if shape == dataset.image_shape else resized_dataset(dataset, shape, settings)


def _balanced_sample(dataset: Dataset) -> Split:
    """Equally many images of each class, where it has them, from training and validation.

    The classes alternate, so that any first part of the sample is balanced too.
    """
    pool = Split.joined([dataset.splits["validation"], dataset.splits["train"]])
    rng, classes = generator("model check"), np.unique(pool.labels)
    each = min(max(6, math.ceil(_TRIAL_IMAGES / len(classes))), _MOST_CHECKED // len(classes))
    turn = np.empty(len(pool))
    for label in classes:
        members = np.flatnonzero(pool.labels == label)
        turn[members] = rng.permutation(len(members)) + rng.random()
    return pool.take(np.argsort(turn)[: np.sum(turn < each)])


def _working(
    attempts: Sequence[Callable[[], ScaledModel]], images: np.ndarray
) -> Iterator[tuple[ScaledModel, np.ndarray]]:
    """The attempts that work, with their logits. If none does, the first error is raised."""
    problems = []
    for attempt in attempts:
        try:
            scaled = attempt()
            yield scaled, scaled.logits(images)
        except UserError as problem:
            problems.append(problem)
    if len(problems) == len(attempts):
        raise problems[0]


def _misfit(logits: np.ndarray, labels: dict[Order, np.ndarray], order: Order) -> float:
    unlikely = order != next(iter(labels))
    return (
        class_order.misfit(logits, labels[order][: len(logits)])
        + adapter.UNUSUAL_PENALTY * unlikely
    )


def _best_fit(
    first_round: dict[ScaledModel, np.ndarray],
    checked: Split,
    labels: dict[Order, np.ndarray],
    described: str | None,
) -> tuple[ScaledModel, np.ndarray, list[str]]:
    """Finds the input range that fits best under any order of outputs.

    Returns the model with that range, its logits for `checked`, and any ranges nearly as good.
    """
    place = {scaled: position for position, scaled in enumerate(first_round)}

    def penalized_error(scaled: ScaledModel, logits: np.ndarray) -> float:
        any_labels = next(iter(labels.values()))[: len(logits)]
        reordered = 1 - class_order.right_if_reordered(logits, any_labels).mean()
        usual = min(_misfit(logits, labels, order) for order in labels)
        least = min(usual, reordered + _REORDERING_COST * (1 + 3 * reordered))
        least -= _DESCRIBED_LEAD * (scaled.input_range == described)
        return least + adapter.UNUSUAL_PENALTY * (place[scaled] > 0) + _RANK_PENALTY * place[scaled]

    def extended(scaled: ScaledModel, logits: np.ndarray, count: int) -> np.ndarray:
        more = checked.take(np.arange(len(logits), min(count, len(checked))))
        return np.concatenate([logits, scaled.logits(more.images)]) if len(more) else logits

    early = {scaled: penalized_error(scaled, logits) for scaled, logits in first_round.items()}
    finalists = {
        scaled: extended(scaled, logits, _TRIAL_IMAGES)
        for scaled, logits in first_round.items()
        if early[scaled] <= min(early.values()) + _DROPPED_BEHIND
    }
    final = {scaled: penalized_error(scaled, logits) for scaled, logits in finalists.items()}
    best = min(final, key=final.__getitem__)
    close = [scaled.input_range for scaled in final if final[scaled] <= final[best] + _AS_GOOD]
    close_ranges = [name for name in dict.fromkeys(close) if name != best.input_range]
    return best, extended(best, finalists[best], len(checked)), close_ranges


def _abridged(order: Order) -> str:
    return ", ".join(order if len(order) <= 12 else (*order[:12], "..."))
