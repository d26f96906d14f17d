"""The `audit` verb: what an existing classifier relies on."""

import dataclasses
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from divine_tf import evaluation, pictures
from divine_tf.audit_report import build_audit_report, warnings_of
from divine_tf.dominance import dominance_direction
from divine_tf.regions import rank_regions
from divine_tf.settings import DivineSettings
from divine_tf.suppression import pixel_count, suppressed_rows
from shortcut_core.data.corrupted_sets import open_benchmark
from shortcut_core.data.dataset import Dataset, Split, encode
from shortcut_core.data.loading import load_dataset
from shortcut_core.data.splits import limited, sample
from shortcut_core.devices import open_devices
from shortcut_core.errors import UserError
from shortcut_core.evaluation.corruptions import corruption_errors, corruption_metrics
from shortcut_core.evaluation.groups import group_attributes
from shortcut_core.models import adapter
from shortcut_core.models.inference import map_images
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.models.model_paths import model_file, stored_classes
from shortcut_core.models.source import fingerprint
from shortcut_core.randomness import generator
from shortcut_core.report.page import Sheet
from shortcut_core.report.plots import heat, image_grid
from shortcut_core.rows import slices
from shortcut_core.runs.lifecycle import open_workspace, publish
from shortcut_core.runs.results import Result

PERCENTS = (0.5, 1.5, 3, 6, 10)


def _own_copy(model: keras.Model) -> keras.Model:
    """Adapting a model may change its last activation, which must not reach the caller's."""
    kinds = {type(layer).__name__: type(layer) for layer in model._flatten_layers()}
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.keras")
        # The file was written a moment ago, from an object that is already running here.
        return keras.saving.load_model(path, custom_objects=kinds, compile=False, safe_mode=False)


def _in_model_order(dataset: Dataset, classes: Sequence[str] | None, outputs: int) -> Dataset:
    """Matches classes to outputs: by labels.json, or else by number, or else in sorted order."""
    if classes is None and all(
        name.isdecimal() and int(name) < outputs for name in dataset.classes
    ):
        spelled = {int(name): name for name in dataset.classes}
        classes = [spelled.get(index, str(index)) for index in range(outputs)]
    classes = classes or (
        sorted(dataset.classes) if dataset.splits["train"].names is not None else dataset.classes
    )
    if unknown := [name for name in dataset.classes if name not in classes]:
        raise UserError(
            f"The model's labels.json has no class {unknown[0]!r}. Use its class names."
        )
    if len(classes) != outputs:
        raise UserError(
            f"The model has {outputs} outputs and the data {len(classes)} classes. List the "
            "model's classes, in order, in a labels.json beside it."
        )
    position = encode(dataset.classes, classes)
    splits = {
        k: dataclasses.replace(s, labels=position[s.labels]) for k, s in dataset.splits.items()
    }
    return dataclasses.replace(dataset, classes=tuple(classes), splits=splits)


def _class_maps(classifier: KerasPredictor, split: Split, classes: int) -> np.ndarray:
    """The sum of the images' normalised dominance matrices in each class, [L, H, W]."""
    function = classifier.devices.rowwise(lambda batch: pictures.magnitude(classifier, batch))
    sums = np.zeros((classes, *split.images.shape[1:3]))
    for part in slices(len(split), 256):
        maps = map_images(
            classifier.devices, function, split.images[part], labels=split.labels[part]
        )
        np.add.at(sums, split.labels[part], maps)
    return sums


def _removal_curves(classifier: KerasPredictor, split: Split) -> tuple[dict[str, Any], np.ndarray]:
    """Accuracy as dominant pixels go, against as many random ones; and the dominant pixels."""
    shape = split.images.shape[1:]
    counts = [pixel_count(shape, percent) for percent in PERCENTS]
    rng = generator("removal")
    orders = {
        "dominant": evaluation.own_dominant_pixels(
            classifier, split, np.diff([0, *counts]).tolist(), "gradient"
        ),
        "random": np.stack(
            [rng.permutation(shape[0] * shape[1])[: counts[-1]] for _ in split.labels]
        ),
    }
    curves = {
        f"{name}_removed_accuracy": {
            f"{percent:g}": classifier.accuracy(
                suppressed_rows(split.images, order[:, :count]), split.labels
            )
            for percent, count in zip((0, *PERCENTS), (0, *counts), strict=True)
        }
        for name, order in orders.items()
    }
    return curves, orders["dominant"][:, : counts[0]]


def _pictures(
    classifier: KerasPredictor,
    split: Split,
    classes: Sequence[str],
    top: np.ndarray,
    sums: np.ndarray,
) -> list[Sheet]:
    shown = pictures.examples(split.labels)
    images, labels = split.images[shown], split.labels[shown]
    by_image = {
        "image": images,
        f"top {PERCENTS[0]}%": pictures.marked(images, top[shown]),
        "dominance": pictures.dominance_heat(classifier, images, labels),
    }
    present = np.unique(split.labels)[: pictures.EXAMPLES]
    means = heat(np.concatenate([sums.sum(0, keepdims=True), sums[present]]))
    return [
        image_grid("The pixels that move the answer most.", by_image, [classes[n] for n in labels]),
        image_grid(
            "Dominance averaged by class. A shortcut in a fixed place shows as a bright spot.",
            {"mean dominance": means},
            ["all", *(classes[n] for n in present)],
        ),
    ]


def _prepare(
    source: str | keras.Model, settings: DivineSettings, given: Dataset | None
) -> tuple[keras.Model, Dataset, str]:
    """The model on the project's terms, the data on the model's, and the model's input range."""
    if isinstance(source, str):
        model, classes = adapter.load_model(model_file(source)), stored_classes(model_file(source))
    else:
        model, classes = _own_copy(source), None
    dataset = limited(load_dataset(settings, given, adapter.input_shape(model)), settings)
    data = adapter.probe_images(dataset.splits["train"])
    outputs = adapter.adapt(model, dataset.image_shape, "unit", data).output_shape[-1]
    dataset = _in_model_order(dataset, classes, outputs)
    input_range = settings.input_range
    if input_range == "auto":
        input_range = adapter.detect_input_range(model, dataset.splits["validation"])
    model = adapter.adapt(model, dataset.image_shape, input_range, data)
    if dominance_direction(model, tf.constant(data[:1]), tf.constant([0]))[0] is None:
        raise UserError("The model has no gradient with respect to its input. Remove any rounding.")
    return model, dataset, input_range


def run_audit(source: str | keras.Model, settings: DivineSettings, given: Dataset | None) -> Result:
    """Looks for reliance on training images, which hold any shortcut, and scores held-out ones."""
    started, devices = time.monotonic(), open_devices(settings)
    model, dataset, input_range = _prepare(source, settings, given)
    groups = group_attributes(dataset, settings.groups)
    benchmark = None
    if settings.corruptions:
        benchmark = open_benchmark(
            dataset, settings, settings.corruption_images, settings.corruption_dir
        )
    fingerprints = {"data": dataset.fingerprint(), "model": fingerprint(model)}
    with open_workspace(settings, devices.unreplicated(), "audit", fingerprints) as workspace:
        classifier = KerasPredictor(model, dataset.classes, workspace.devices)
        seen = sample(dataset.splits["train"], settings.strict_images, "strict")
        sums = _class_maps(classifier, seen, len(dataset.classes))
        curves, top = _removal_curves(classifier, seen)
        held_out = dataset.splits[settings.evaluate_on]
        metrics = evaluation.clean_metrics(classifier, held_out, groups, dataset.classes) | curves
        metrics["training_accuracy"] = curves["random_removed_accuracy"]["0"]
        shown = {"dominance": _pictures(classifier, seen, dataset.classes, top, sums)}
        if benchmark:
            errors = corruption_errors(classifier, benchmark, "the model")
            metrics |= {k: v for k, v in corruption_metrics(errors, errors).items() if "error" in k}
            shown["corruptions"] = [
                pictures.corrupted_picture(benchmark, {"dominance": classifier}, dataset.classes)
            ]
        regions = rank_regions(classifier, seen, sums.sum(0) / len(seen))
        results: dict[str, Any] = {
            "models": {"audited": metrics},
            "regions": [dataclasses.asdict(region) for region in regions],
            "input_range": input_range,
            "corruption_source": benchmark and benchmark.source,
            "data": dataset.describe(),
        }
        results["warnings"] = warnings_of(metrics, regions, dataset)
        return publish(
            workspace, results, build_audit_report(results, dataset, settings, shown), started
        )
