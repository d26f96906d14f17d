"""The `audit` verb: the audit of a fixed mark, with what a Keras model's gradients add to it."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from divine_tf import evaluation, pictures
from divine_tf.audit_report import build_audit_report, warnings_of
from divine_tf.dominance import dominance_direction
from divine_tf.regions import rank_regions
from divine_tf.settings import DivineAuditSettings
from divine_tf.suppression import pixel_count, suppressed_rows
from shortcut_core.audit.data import audit_data
from shortcut_core.audit.model import audit_model, images_to_edit, no_verdict
from shortcut_core.audit.outcome import Audit
from shortcut_core.audit.sampling import sample_by_class
from shortcut_core.audit.slices import NO_UNSEEN_IMAGES
from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import slices
from shortcut_core.cues import region
from shortcut_core.data.corruptions.sets import open_benchmark
from shortcut_core.data.dataset import Split
from shortcut_core.data.splits.subjects import is_private_column
from shortcut_core.evaluation.accuracy import score
from shortcut_core.evaluation.corruptions import corruption_errors, corruption_metrics
from shortcut_core.evaluation.groups import group_attributes
from shortcut_core.evaluation.summary import split_metrics
from shortcut_core.models.identity import fingerprint
from shortcut_core.models.inference import map_images
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.models.loaders.loading import OpenedModel
from shortcut_core.report.page import Sheet
from shortcut_core.report.plots import heat, image_grid
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import open_workspace, publish
from shortcut_core.runs.results import Result
from shortcut_core.runs.users_model import open_users_model
from shortcut_core.runtime.devices import open_devices

PERCENTS = (0.5, 1.5, 3, 6, 10)


def _class_maps(classifier: KerasPredictor, split: Split, classes: int) -> np.ndarray:
    """The mean of the images' normalised dominance matrices in each class, [L, H, W]."""
    function = classifier.devices.rowwise(lambda batch: pictures.magnitude(classifier, batch))
    sums = np.zeros((classes, *split.images.shape[1:3]))
    for part in slices(len(split), 256):
        maps = map_images(
            classifier.devices, function, split.images[part], labels=split.labels[part]
        )
        np.add.at(sums, split.labels[part], maps)
    return sums / np.maximum(np.bincount(split.labels, minlength=classes), 1)[:, None, None]


def _removal_curves(classifier: KerasPredictor, split: Split) -> tuple[dict[str, Any], np.ndarray]:
    """Balanced accuracy as dominant pixels go, and as random ones do; and the dominant pixels."""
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

    def accuracy_without(pixels: np.ndarray) -> float:
        probabilities = classifier.probabilities(suppressed_rows(split.images, pixels))
        return score(probabilities, split.labels, classifier.classes).balanced_accuracy

    curves = {
        f"{name}_removed_accuracy": {
            f"{percent:g}": accuracy_without(order[:, :count])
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
    maps: np.ndarray,
) -> list[Sheet]:
    shown = pictures.examples(split.labels)
    images, labels = split.images[shown], split.labels[shown]
    by_image = {
        "image": images,
        f"top {PERCENTS[0]}%": pictures.marked(images, top[shown]),
        "dominance": pictures.dominance_heat(classifier, images, labels),
    }
    present = np.unique(split.labels)[: pictures.EXAMPLES]
    means = heat(np.concatenate([maps.sum(0, keepdims=True), maps[present]]))
    return [
        image_grid("The pixels that move the answer most.", by_image, [classes[n] for n in labels]),
        image_grid(
            "Dominance averaged by class. A shortcut in a fixed place shows as a bright spot.",
            {"mean dominance": means},
            ["all", *(classes[n] for n in present)],
        ),
    ]


def _with_gradients(opened: OpenedModel) -> keras.Model:
    """The Keras model, if dominance can be measured on it."""
    instead = "`shortcut audit` needs only its answers."
    if opened.keras_model is None:
        raise UserError(f"`divine audit` needs a Keras model's gradients. {instead}")
    image = tf.constant(opened.dataset.splits["train"].images[:1] / np.float32(255))
    if dominance_direction(opened.keras_model, image, tf.constant([0]))[0] is None:
        raise UserError(f"The model has no gradient with respect to its input. {instead}")
    return opened.keras_model


def _audit(opened: OpenedModel, seed: int) -> Audit:
    """What `shortcut audit` says of the one cue that gradients can show."""
    cues, dataset = [region.CUE.name], opened.dataset
    data = audit_data(dataset, None, cues=cues, seed=seed)
    if opened.doubt:
        return Audit(data, no_verdict(cues), doubt=opened.doubt)
    return Audit(
        data, audit_model(opened.predictor, data, images_to_edit(dataset), cues=cues, seed=seed)
    )


def run_audit(call: Call[DivineAuditSettings], source: Any) -> Result:
    """Looks for reliance on training images, which hold any shortcut, and scores held-out ones."""
    started, settings = time.monotonic(), call.settings
    devices = open_devices(settings).unreplicated()
    users = open_users_model(call, source, devices)
    opened, unseen = users.opened, users.unseen
    model, dataset = _with_gradients(opened), opened.dataset
    scored = unseen or settings.evaluate_on
    groups = group_attributes(dataset, settings.groups, scored)
    groups = [name for name in groups if settings.groups or not is_private_column(name)]
    benchmark = None
    if settings.corruptions:
        benchmark = open_benchmark(
            dataset, settings, settings.corruption_images, settings.corruption_dir
        )
    fingerprints = {"data": dataset.fingerprint(), "model": fingerprint(model)}
    with open_workspace(settings, devices, "audit", fingerprints) as workspace:
        classifier = KerasPredictor(model, dataset.classes, workspace.devices)
        train = dataset.splits["train"]
        seen = train.take(
            sample_by_class(train.labels, train.copies, settings.strict_images or 0, 0)
        )
        maps = _class_maps(classifier, seen, len(dataset.classes))
        curves, top = _removal_curves(classifier, seen)
        training = score(classifier.probabilities(seen.images), seen.labels, dataset.classes)
        split = dataset.splits[scored]
        answers = classifier.probabilities(split.images)
        metrics = split_metrics(answers, split, dataset.classes, groups, settings.min_group_size)
        metrics["clean_accuracy"] = metrics["accuracy"]
        metrics |= curves | {"training_accuracy": training.balanced_accuracy}
        shown = {"dominance": _pictures(classifier, seen, dataset.classes, top, maps)}
        if benchmark:
            errors = corruption_errors(classifier, benchmark, "the model")
            metrics |= {k: v for k, v in corruption_metrics(errors, errors).items() if "error" in k}
            shown["corruptions"] = [
                pictures.corrupted_picture(benchmark, {"dominance": classifier}, dataset.classes)
            ]
        regions = rank_regions(classifier, seen, maps[np.unique(seen.labels)].mean(0))
        held_out = {"status": "checked", "split": unseen}
        if unseen is None:
            held_out = {"status": "not_checked", "sentence": NO_UNSEEN_IMAGES}
        results: dict[str, Any] = {
            "models": {"audited": metrics},
            "findings": [finding.record() for finding in _audit(opened, settings.seed).findings],
            "held_out": held_out,
            "regions": [dataclasses.asdict(region) for region in regions],
            "input_range": opened.input_range,
            "corruption_source": benchmark and benchmark.source,
            "data": dataset.describe(),
        }
        results["warnings"] = (
            [opened.doubt] if opened.doubt else warnings_of(results, training, regions, dataset)
        )
        return publish(
            workspace, results, build_audit_report(results, dataset, settings, shown), started
        )
