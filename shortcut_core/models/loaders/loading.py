"""Opens a user's model: finds its input range and its order of classes, and checks the result."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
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
from shortcut_core.data.loading import load_dataset, resized_split
from shortcut_core.data.splits.carving import limited
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.models.loaders import adapter, class_order
from shortcut_core.models.loaders.class_order import Order
from shortcut_core.models.loaders.user_model import Reading, UserModel, load_user_model
from shortcut_core.models.predictor import Predictor
from shortcut_core.runtime.devices import Devices

_TRIAL_IMAGES = 256  # For choosing the input range.
_FIRST_ROUND = 48  # After so many of them, hopeless ranges are dropped.
_HOPELESS = 0.25
_MOST_CHECKED = 2000
_REORDERING_COST = 0.05
_COST_OF_A_PLACE = 0.002  # Too large an input sharpens right answers, which must not settle a tie.
_AS_GOOD = 0.02
_LABELS_FILE = "The labels file beside the model"


@dataclass(frozen=True)
class OpenedModel:
    """A user's model on the project's terms, and the data on the model's."""

    predictor: Predictor
    dataset: Dataset  # In the model's order of classes, and at its image shape.
    input_range: str
    fingerprint: str
    keras_model: keras.Model | None  # Our own copy, from [0, 1] to logits; only from Keras models.
    doubt: str | None  # Why the model was probably misread. With it, give no verdict.


class ReadingPredictor(Predictor):
    """A model that gives only answers: no features, and no gradients."""

    def __init__(self, reading: Reading, classes: Sequence[str], shape: Sequence[int]) -> None:
        super().__init__(classes, shape)
        self.reading = reading

    def logits(self, images: Rows) -> np.ndarray:
        """[N, classes]"""
        if not images.shape[0]:
            return np.empty((0, len(self.classes)), np.float32)
        return self.reading.logits(images)


def open_model(
    source: Any, settings: DataConfig, devices: Devices, given: Dataset | None = None
) -> OpenedModel:
    """Opens a model together with the data that it is to be judged on. No test image is used.

    Args:
      source: A path (RUN/models/NAME, .keras, .h5, a SavedModel or .onnx), a Keras model, or a
        function from a NumPy array of images [N, H, W, C] to scores [N, classes].
      settings: The data's settings, and `classes` and `input_range` if it has them.
      devices: Where a Keras model runs.
      given: A dataset in memory, to use in place of --dataset.
    """
    model, stated = load_user_model(source, devices), UserModelConfig.of(settings)
    dataset = _load_for(model, settings, given)
    data = adapter.probe_images(dataset.splits["train"])
    names = stated.classes or model.classes
    attempts = model.readings(stated.input_range, data, len(names or dataset.classes))
    checked = _balanced_sample(dataset)
    first_round = dict(_working(attempts, checked.images[:_FIRST_ROUND]))
    outputs = next(iter(first_round.values())).shape[1]
    if names:
        where = "--classes" if stated.classes else _LABELS_FILE
        orders = [class_order.stated_order(names, dataset, outputs, where)]
    else:
        orders = class_order.usual_orders(dataset, outputs)
    labels = {order: encode(dataset.classes, order)[checked.labels] for order in orders}
    reading, logits, rivals = _best_reading(first_round, checked, labels)
    order = min(orders, key=lambda order: _misfit(logits, labels, order))

    doubt = None
    if not stated.classes or stated.input_range == "auto":
        doubt = class_order.wrong_order(logits, labels[order], order)
        if doubt is None and not model.exported:
            doubt = class_order.only_guessing(logits, labels[order])
    notes = []
    if order != orders[0] and doubt is None:
        notes.append(
            f"The model's outputs fit best in the order {_abridged(order)}, which was taken."
        )
    if rivals and doubt is None:
        notes.append(
            f"The model was read with --input_range={reading.input_range}, but fits about as well "
            f"with {', '.join(rivals)}. Give the flag if it takes another range."
        )
    for note in notes:
        say(note)
    dataset = dataclasses.replace(dataset, notes=(*dataset.notes, *notes))
    dataset = class_order.in_order(dataset, order)
    predictor = as_predictor(reading, order, dataset.image_shape, devices)
    return OpenedModel(
        predictor, dataset, reading.input_range, reading.identify(), reading.keras_model, doubt
    )


def as_predictor(
    reading: Reading, classes: Sequence[str], shape: Sequence[int], devices: Devices
) -> Predictor:
    """A Keras model's predictor runs on `devices`, and has features and gradients too."""
    if reading.keras_model is None:
        return ReadingPredictor(reading, classes, shape)
    return KerasPredictor(reading.keras_model, classes, devices)


def open_without_labels(
    model: UserModel, classes: Sequence[str], input_range: str, pixels: np.ndarray, devices: Devices
) -> Predictor:
    """Opens a model for `predict`. `pixels` is some of the uint8 images that it will be given."""
    names = classes or model.classes
    if model.exported and isinstance(model.model, keras.Model):
        outputs = model.model.output_shape[-1]
        return KerasPredictor(model.model, _output_names(names, outputs, bool(classes)), devices)
    if input_range == "standardized":
        raise UserError(
            "--input_range=standardized needs the training images, which predict does not have. "
            "Put the scaling in the model, or give the Python API a function."
        )
    reading = _guessed_reading(model, input_range, pixels, len(names) if names else None)
    names = _output_names(names, reading.logits(pixels[:1]).shape[1], bool(classes))
    return as_predictor(reading, names, pixels.shape[1:], devices)


def _output_names(names: Sequence[str] | None, outputs: int, from_flag: bool) -> Sequence[str]:
    if not names:
        say("The labels are the outputs' numbers, from 0. --classes=A,B,... gives them names.")
        return [str(output) for output in range(outputs)]
    class_order.check_names(names, outputs, "--classes" if from_flag else _LABELS_FILE)
    return names


def _guessed_reading(
    model: UserModel, input_range: str, pixels: np.ndarray, classes: int | None
) -> Reading:
    """With no labels, only small values and 0..255 can be told apart.

    Given small values, a model of 0..255 sees only black; the other way round, it saturates.
    """
    data = pixels / np.float32(255)
    attempts = model.readings(input_range, data, classes)
    if len(attempts) == 1:
        return attempts[0]()
    noise = generator("probe").integers(256, size=(4, *pixels.shape[1:]), dtype=np.uint8)
    noise[0], noise[1] = 0, 255
    probe = np.concatenate([pixels[:16], noise])

    def strangeness(tried: tuple[Reading, np.ndarray]) -> float:
        """How far the scores' spread between images is from a trained model's, of a few logits."""
        centred = tried[1] - tried[1].mean(1, keepdims=True)
        return abs(math.log((np.ptp(centred, axis=0).max() + 1e-9) / 5))

    reading, _ = min(_working(attempts[:2], probe), key=strangeness)
    say(
        f"Guessed --input_range={reading.input_range} from the model's answers. Give the flag if "
        "it takes another range; `shortcut audit` finds that from labelled images."
    )
    return reading


def _load_for(model: UserModel, settings: DataConfig, given: Dataset | None) -> Dataset:
    """The data at the model's shape. What the model leaves open is taken from the data."""
    height, width, channels = model.shape
    if height and width:
        return limited(load_dataset(settings, given, (height, width, channels or 3)), settings)
    dataset = limited(load_dataset(settings, given), settings)
    if channels in (None, dataset.image_shape[2]):
        return dataset
    shape = (*dataset.image_shape[:2], channels or 3)
    splits = {name: resized_split(split, shape, settings) for name, split in dataset.splits.items()}
    return dataclasses.replace(dataset, splits=splits)


def _balanced_sample(dataset: Dataset) -> Split:
    """Equally many images of each class, where it has them, from training and validation.

    The classes take turns, so that the sample's start is balanced too.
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
    attempts: Sequence[Callable[[], Reading]], images: np.ndarray
) -> Iterator[tuple[Reading, np.ndarray]]:
    """The readings under which the model runs, with their logits. If none does, the first error."""
    problems = []
    for attempt in attempts:
        try:
            reading = attempt()
            yield reading, reading.logits(images)
        except UserError as problem:
            problems.append(problem)
    if len(problems) == len(attempts):
        raise problems[0]


def _misfit(logits: np.ndarray, labels: dict[Order, np.ndarray], order: Order) -> float:
    unlikely = order != next(iter(labels))
    return class_order.misfit(logits, labels[order][: len(logits)]) + adapter.PLAINNESS * unlikely


def _best_reading(
    first_round: dict[Reading, np.ndarray], checked: Split, labels: dict[Order, np.ndarray]
) -> tuple[Reading, np.ndarray, list[str]]:
    """Finds the reading that fits best under any order of outputs.

    Returns it, its logits for `checked`, and the other input ranges that fit about as well.
    """
    place = {reading: position for position, reading in enumerate(first_round)}

    def badness(reading: Reading, logits: np.ndarray) -> float:
        any_labels = next(iter(labels.values()))[: len(logits)]
        reordered = 1 - class_order.right_if_reordered(logits, any_labels).mean()
        usual = min(_misfit(logits, labels, order) for order in labels)
        least = min(usual, reordered + _REORDERING_COST * (1 + 3 * reordered))
        return least + adapter.PLAINNESS * (place[reading] > 0) + _COST_OF_A_PLACE * place[reading]

    def extended(reading: Reading, logits: np.ndarray, count: int) -> np.ndarray:
        more = checked.take(np.arange(len(logits), min(count, len(checked))))
        return np.concatenate([logits, reading.logits(more.images)]) if len(more) else logits

    early = {reading: badness(reading, logits) for reading, logits in first_round.items()}
    finalists = {
        reading: extended(reading, logits, _TRIAL_IMAGES)
        for reading, logits in first_round.items()
        if early[reading] <= min(early.values()) + _HOPELESS
    }
    final = {reading: badness(reading, logits) for reading, logits in finalists.items()}
    best = min(final, key=final.__getitem__)
    close = [reading.input_range for reading in final if final[reading] <= final[best] + _AS_GOOD]
    rivals = [name for name in dict.fromkeys(close) if name != best.input_range]
    return best, extended(best, finalists[best], len(checked)), rivals


def _abridged(order: Order) -> str:
    return ", ".join(order if len(order) <= 12 else (*order[:12], "..."))
