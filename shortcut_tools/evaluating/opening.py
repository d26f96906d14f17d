"""Opens each --model together with the batch, at the shape and in the class order that it needs."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images.deep_grey import GreyRanges
from shortcut_core.data.loading import resized_dataset
from shortcut_core.encoders.int8_predictor import in_int8_if_exported_so
from shortcut_core.models import familiarity
from shortcut_core.models.crops import cropped_dataset
from shortcut_core.models.loaders import class_order
from shortcut_core.models.loaders.loading import open_model, open_without_labels
from shortcut_core.models.loaders.model_paths import EXPORT_PARTS, beside_export
from shortcut_core.models.loaders.records import find_record
from shortcut_core.models.loaders.user_model import UserModel
from shortcut_core.models.predictor import Predictor
from shortcut_core.models.threshold import Threshold
from shortcut_core.monitoring.record import TrainingRecord
from shortcut_core.runs.model_card import warning_of
from shortcut_core.runs.model_ranges import trained_grey_ranges
from shortcut_core.runtime.devices import Devices
from shortcut_tools.evaluating.batch import SPLIT, Batch
from shortcut_tools.evaluating.settings import EvaluateSettings

_PROBE_IMAGES = 4


@dataclass(frozen=True)
class Opened:
    """A model that is ready to be run on the batch.

    Attributes:
      name: What the report calls it.
      predictor: The model.
      dataset: The batch at the model's shape. Any labels are positions in the model's outputs.
      identity: Changes when the model does. A function has none.
      threshold: From --recall.
      record: Of its training images, if its folder holds one.
      warnings: What its card says, and any doubt that it was read rightly.
    """

    name: str
    predictor: Predictor
    dataset: Dataset
    identity: str | None
    threshold: Threshold | None
    record: TrainingRecord | None
    warnings: tuple[str, ...]

    @property
    def split(self) -> Split:
        """The images."""
        return self.dataset.splits[SPLIT]


def named_models(model: Any) -> dict[str, Any]:
    """One model, a list of them or a dictionary, by name. A path is named by its last parts."""
    if isinstance(model, Mapping):
        names, sources = list(map(str, model)), list(model.values())
    else:
        sources = list(model) if isinstance(model, list | tuple) else [model]
        names = _names(sources)
    if not sources or any(source is None for source in sources):
        raise UserError("evaluate needs --model. Give RUN/models/NAME, or a model's file.")
    if len(set(names)) < len(names):
        raise UserError("The same --model is given twice. Give each model once.")
    paths = [os.fspath(one) if isinstance(one, os.PathLike) else one for one in sources]
    return dict(zip(names, paths, strict=True))


def _names(sources: Sequence[Any]) -> list[str]:
    """The shortest endings of the paths that tell the models apart."""
    parts = [
        Path(os.path.abspath(source)).parts
        if isinstance(source, str | os.PathLike)
        else ("model" if len(sources) == 1 else f"model {number}",)
        for number, source in enumerate(sources, 1)
    ]
    names = []
    for own in parts:
        shortest = 2 if own[-1] in EXPORT_PARTS else 1
        unique = (
            length
            for length in range(shortest, len(own))
            if sum(other[-length:] == own[-length:] for other in parts) == 1
        )
        names.append(Path(*own[-next(unique, len(own)) :]).as_posix())
    return names


def open_on_batch(
    name: str,
    source: Any,
    model: UserModel,
    batch: Batch,
    settings: EvaluateSettings,
    devices: Devices,
) -> Opened:
    """`model` is `source`, loaded. Labels, if any, reveal an unknown input range or class order."""
    ranges, doubt = trained_grey_ranges(source), None
    is_known = model.exported or (model.takes_bytes and model.classes)
    if batch.is_labelled and not (is_known or find_record(model.identity)):

        def load(_settings: Any, _given: Any, shape: tuple[int, ...] | None = None) -> Dataset:
            read = batch.read(settings, shape, ranges)
            # The loader tries the model on both splits, and neither may be empty.
            splits = {**read.splits, "validation": read.splits[SPLIT].take(np.arange(1))}
            return dataclasses.replace(read, splits=splits)

        opened = open_model(source, settings, devices, None, load)
        predictor, dataset, doubt = opened.predictor, opened.dataset, opened.doubt
    else:
        dataset = _at_shape_of(model, batch, settings, ranges)
        # An export's own names and range stand, as --classes and --input_range may be for another.
        names = () if is_known and model.classes else settings.classes
        input_range = "auto" if is_known else settings.input_range
        probe = dataset.splits[SPLIT].images[:_PROBE_IMAGES]
        predictor = open_without_labels(model, names, input_range, probe, devices)
        if batch.is_labelled:
            outputs = predictor.classes
            order = class_order.stated_order(outputs, dataset, len(outputs), f"The model {name}")
            dataset = class_order.in_order(dataset, order)
    if not batch.is_labelled:
        dataset = dataclasses.replace(dataset, classes=predictor.classes)
    card, threshold = warning_of(source), model.threshold_for(dataset.classes)
    return Opened(
        name,
        in_int8_if_exported_so(predictor, source, threshold, settings),
        dataset,
        model.identity,
        threshold,
        TrainingRecord.load(beside_export(source, familiarity.FILE)),
        tuple(filter(None, [card and f"The card of {name} says: {card}", doubt])),
    )


def _at_shape_of(
    model: UserModel, batch: Batch, settings: EvaluateSettings, ranges: GreyRanges
) -> Dataset:
    """The images set whichever axes the model leaves open."""
    height, width, channels = model.shape
    declared = (height, width, channels or 3) if height and width else None
    crop = model.described.crop
    dataset = batch.read(settings, None if crop else declared, ranges)
    shape = declared or (*dataset.image_shape[:2], channels or dataset.image_shape[2])
    if crop:
        return cropped_dataset(dataset, crop, shape, settings)
    return dataset if shape == dataset.image_shape else resized_dataset(dataset, shape, settings)
