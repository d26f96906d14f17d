"""The `predict` verb: labels for images, from a model of any form."""

import csv
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
from scipy.special import softmax

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import slices
from shortcut_core.config.data import DataConfig
from shortcut_core.config.fields import Config, setting
from shortcut_core.config.model import UserModelConfig
from shortcut_core.config.pixels import PixelConfig
from shortcut_core.config.runtime import RuntimeConfig
from shortcut_core.config.settings import BACKBONE_IMAGE_SIZE
from shortcut_core.data.images import reading
from shortcut_core.data.images.decoding import common_size
from shortcut_core.data.images.reading import BrokenImage, to_pillow
from shortcut_core.models.loaders.model_paths import beside_export
from shortcut_core.models.predictor import Predictor
from shortcut_core.models.threshold import Threshold, decide
from shortcut_core.report.cells import as_text
from shortcut_core.runs.given_images import GivenImage, given_images, named_images
from shortcut_core.runs.model_card import warning_of
from shortcut_core.runs.model_ranges import how_to_read, trained_grey_ranges
from shortcut_core.runtime.startup import start_tensorflow

if TYPE_CHECKING:
    from shortcut_core.models.familiarity import Familiar

Shape = tuple[int, int, int]

_BATCH = 64
_PROBE_IMAGES = 4
_SHAPES_KEPT = 128  # At least as many as one batch can have.


def _copied_setting(kind: type[Config], name: str) -> Any:
    """A setting with the same default, help and limits as in another configuration."""
    [declared] = (found for found in fields(kind) if found.name == name)
    return field(default=declared.default, metadata=declared.metadata)


@dataclass(frozen=True, kw_only=True)
class PredictConfig(PixelConfig, UserModelConfig, RuntimeConfig):
    """The settings of `predict`."""

    top: int = setting(1, "For predict: how many of the likeliest classes to give.", low=1)
    mark_unfamiliar: bool = setting(
        False, "For predict: adds a column that marks images unlike any in training."
    )
    image_size: int | None = _copied_setting(DataConfig, "image_size")


@dataclass(frozen=True)
class Prediction:
    """The model's answer for one image.

    Attributes:
      path: The image's file, or "images[3]" for an image that was given as an array.
      labels: The class that the model gives it, and then with `top` the likeliest other classes.
        The first is the likeliest class, unless the model has a threshold from --recall.
      probabilities: The probability of each of `labels`.
      problem: Why the file could not be read, in which case there are no labels.
      unfamiliar: With `mark_unfamiliar`, whether the image is unlike any in training.
    """

    path: str
    labels: tuple[str, ...] = ()
    probabilities: tuple[float, ...] = ()
    problem: str | None = None
    unfamiliar: bool | None = None


def _threshold_sentence(threshold: Threshold) -> str:
    """Tells a reader why the label is not always the likeliest class."""
    return (
        f"The model's threshold applies: an image is labelled {threshold.label!r} if that class's "
        f"probability is at least {threshold.value:.3g}."
    )


def predict_files(model: Any, images: Any, settings: Config) -> Iterator[Prediction]:
    """A prediction for each image, in order. A folder stands for all the images below it.

    `model` is a path, a Keras model or a function of images, and `images` is anything that
    `given_images` takes. An image's answer never depends on the other images.
    """
    config, given = PredictConfig.of(settings), given_images(images, {})
    trained = trained_grey_ranges(model)
    if warning := warning_of(model):
        say(f"The card of this model says: {warning}")
    start_tensorflow(config.onednn)
    from shortcut_core.encoders.int8_predictor import in_int8_if_exported_so
    from shortcut_core.models import familiarity
    from shortcut_core.models.loaders.loading import open_without_labels
    from shortcut_core.models.loaders.user_model import load_user_model
    from shortcut_core.runtime.devices import open_devices

    familiar = None
    if config.mark_unfamiliar:
        familiar = familiarity.Familiar.load(beside_export(model, familiarity.FILE))
    devices = open_devices(config)
    loaded = load_user_model(model, devices, config.image_size)
    classes: Sequence[str] = config.classes

    @functools.cache
    def threshold_for(names: tuple[str, ...]) -> Threshold | None:
        if found := loaded.threshold_for(names):
            say(_threshold_sentence(found))
        return found

    @functools.lru_cache(_SHAPES_KEPT)
    def open_at(shape: Shape) -> Predictor:
        nonlocal classes
        noise = generator("predict").integers(256, size=(_PROBE_IMAGES, *shape), dtype=np.uint8)
        predictor = open_without_labels(loaded, classes, config.input_range, noise, devices)
        classes = predictor.classes  # So that a note on missing names is not repeated.
        return in_int8_if_exported_so(predictor, model, threshold_for(predictor.classes), config)

    @functools.cache
    def first_accepted(shapes: tuple[Shape, ...]) -> Shape:
        problems = []
        for shape in shapes:
            try:
                open_at(shape)
                return shape
            except UserError as problem:
                problems.append(problem)
        raise problems[0]

    def read(image: GivenImage) -> np.ndarray:
        crop = loaded.described.crop
        if not isinstance(image, str):
            shape = first_accepted(_shapes_for(image.shape, loaded.shape, config.image_size))
            return crop.apply(image, shape) if crop else reading.fit(to_pillow(image), shape)
        facts, ranges = how_to_read(image, trained, config)
        own = (facts.height, facts.width, facts.channels)
        shape = first_accepted(_shapes_for(own, loaded.shape, config.image_size))
        if crop:
            return crop.apply(reading.read_original(image, ranges), shape)
        return reading.read_image(image, shape, ranges)

    def predict(names: Sequence[str], pixels: np.ndarray) -> Iterator[Prediction]:
        predictor = open_at(pixels.shape[1:])
        if familiar:
            features, logits = predictor.features_and_logits(pixels)
            marks = _marks(familiar, features, pixels)
        else:
            logits, marks = predictor.logits(pixels), [None] * len(pixels)
        probabilities = softmax(logits, 1)
        answers = decide(probabilities, predictor.classes, threshold_for(predictor.classes))
        for name, row, answer, mark in zip(names, probabilities, answers, marks, strict=True):
            others = [output for output in np.argsort(-row, kind="stable") if output != answer]
            outputs = [answer, *others][: config.top]
            labels = tuple(predictor.classes[output] for output in outputs)
            yield Prediction(name, labels, tuple(row[outputs].tolist()), None, mark)

    named = list(named_images(given))
    for part in slices(len(named), _BATCH):
        yield from _predict_batch(named[part], read, predict)


def _predict_batch(
    named: Sequence[tuple[str, GivenImage]],
    read: Callable[[GivenImage], np.ndarray],
    predict: Callable[[Sequence[str], np.ndarray], Iterator[Prediction]],
) -> list[Prediction]:
    """The images' predictions, in order. Images of one shape go through the model together."""
    found: dict[str, Prediction] = {}
    by_shape: dict[Any, dict[str, np.ndarray]] = defaultdict(dict)
    for name, image in named:
        try:
            with reading.quiet_decoders():
                pixels = read(image)
            by_shape[pixels.shape][name] = pixels
        except BrokenImage as problem:
            found[name] = Prediction(name, problem=str(problem))
    for images in by_shape.values():
        found |= {one.path: one for one in predict(list(images), np.stack(list(images.values())))}
    return [found[name] for name, _ in named]


def _marks(
    familiar: "Familiar", features: np.ndarray | None, pixels: np.ndarray
) -> list[bool | None]:
    if features is None or features.shape[1:] != familiar.mean.shape:
        raise UserError("--mark_unfamiliar needs the model's features. Give RUN/models/NAME.")
    return familiar.marks(features, pixels).tolist()


def _shapes_for(
    own: Sequence[int], declared: Sequence[int | None], image_size: int | None
) -> tuple[Shape, ...]:
    """The shapes to try for an image of the shape `own`, the best first.

    The image sets any axis that the model leaves open. A function declares no shape and may still
    need one, so the usual shapes are tried next.
    """
    height, width, channels = declared
    if height and width:
        sizes = [(height, width)]
    else:
        kept = common_size({(own[0], own[1])}, image_size, BACKBONE_IMAGE_SIZE)
        sizes = [kept, common_size(set(), image_size, BACKBONE_IMAGE_SIZE)]
    depths = [channels] if channels else [own[2], 3, 1]
    return tuple(dict.fromkeys((*size, depth) for size in sizes for depth in depths))


def write_predictions(predictions: Iterator[Prediction], out: TextIO) -> None:
    """Writes a CSV row for each readable image, and then raises UserError if any was unreadable."""
    table, written, failures = csv.writer(out, lineterminator="\n"), 0, 0
    for prediction in predictions:
        if prediction.problem:
            failures += 1
            say(f"Skipped {prediction.path}: {prediction.problem}")
            continue
        if not written:
            marked = [] if prediction.unfamiliar is None else ["unfamiliar"]
            table.writerow([*_header(len(prediction.labels)), *marked])
        row = [as_text(prediction.path)]
        for label, probability in zip(prediction.labels, prediction.probabilities, strict=True):
            row += [as_text(label), f"{probability:.6f}"]
        if prediction.unfamiliar is not None:
            row.append("yes" if prediction.unfamiliar else "no")
        table.writerow(row)
        written += 1
    if not written:
        table.writerow(_header(1))
    if failures:
        raise UserError(
            f"{failures} of {failures + written} files could not be read. The lines above say why."
        )


def _header(top: int) -> list[str]:
    header = ["path", "label", "probability"]
    for rank in range(2, top + 1):
        header += [f"label_{rank}", f"probability_{rank}"]
    return header
