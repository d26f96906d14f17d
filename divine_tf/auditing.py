"""`divine audit`: the model audit for the cue `region`, and the paper's measures of the model."""

import dataclasses
import time
from typing import Any

import keras
import numpy as np

from divine_tf import evaluation, pictures
from divine_tf.audit_maps import DominanceMaps, NoGradient
from divine_tf.audit_report import build_audit_report, warnings_of
from divine_tf.regions import rank_regions
from divine_tf.settings import DivineAuditSettings
from divine_tf.suppression import pixel_count, suppressed_rows
from shortcut_core.audit.data import audit_data
from shortcut_core.audit.model import audit_model, images_to_edit, no_verdict
from shortcut_core.audit.outcome import Audit
from shortcut_core.audit.sampling import sample_by_class
from shortcut_core.audit.slices import NO_UNSEEN_IMAGES, score_held_out
from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.config.thresholds import SAMPLED_IMAGES
from shortcut_core.cues import region
from shortcut_core.data.corruptions.sets import open_benchmark
from shortcut_core.data.dataset import Split
from shortcut_core.data.splits.subjects import is_private_column
from shortcut_core.evaluation.accuracy import score
from shortcut_core.evaluation.corruptions import corruption_errors, corruption_metrics
from shortcut_core.evaluation.groups import group_attributes
from shortcut_core.evaluation.summary import split_metrics
from shortcut_core.models.identity import fingerprint
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.models.loaders.loading import OpenedModel
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import open_workspace, publish
from shortcut_core.runs.results import Result
from shortcut_core.runs.users_model import UsersModel, open_users_model
from shortcut_core.runtime.devices import Devices, open_devices

PERCENTS = (0.5, 1.5, 3, 6, 10)


def _removal_curves(classifier: KerasPredictor, split: Split) -> dict[str, Any]:
    """Balanced accuracy as more and more pixels are set to zero: dominant ones, and random ones."""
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

    return {
        f"{name}_removed_accuracy": {
            f"{percent:g}": accuracy_without(order[:, :count])
            for percent, count in zip((0, *PERCENTS), (0, *counts), strict=True)
        }
        for name, order in orders.items()
    }


def _differentiable_model(opened: OpenedModel, devices: Devices) -> keras.Model:
    """The Keras model, after a check on one image that it has dominance maps."""
    instead = "Use `shortcut audit`, which needs only the model's predictions."
    if opened.keras_model is None:
        raise UserError(f"`divine audit` needs a Keras model's gradients. {instead}")
    classifier = KerasPredictor(opened.keras_model, opened.dataset.classes, devices)
    try:
        DominanceMaps.measure(classifier, opened.dataset.splits["train"].take(np.arange(1)))
    except NoGradient:
        raise UserError(f"The model has no gradient with respect to its input. {instead}") from None
    return opened.keras_model


def _audit(users: UsersModel, seed: int) -> Audit:
    """The same audit as `shortcut audit --cues=region --backbone=none`."""
    opened, cues = users.opened, [region.CUE.name]
    predictor, dataset = opened.predictor, opened.dataset
    data = audit_data(dataset, None, cues=cues, seed=seed)
    if opened.doubt:
        return Audit(data, no_verdict(cues), doubt=opened.doubt)
    model = audit_model(predictor, data, images_to_edit(dataset), cues=cues, seed=seed)
    if users.unseen is None:
        return Audit(data, model)
    return Audit(
        data, model, score_held_out(predictor, dataset, users.unseen, None, SAMPLED_IMAGES, seed)
    )


def run_audit(call: Call[DivineAuditSettings], source: Any) -> Result:
    """Takes gradients on training images, which contain any shortcut, and scores held-out ones."""
    started, settings = time.monotonic(), call.settings
    devices = open_devices(settings).unreplicated()
    users = open_users_model(call, source, devices)
    opened, unseen = users.opened, users.unseen
    dataset = opened.dataset
    model = _differentiable_model(opened, devices)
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
        maps = DominanceMaps.measure(classifier, seen)
        training = score(classifier.probabilities(seen.images), seen.labels, dataset.classes)
        split = dataset.splits[scored]
        answers = classifier.probabilities(split.images)
        metrics = split_metrics(answers, split, dataset.classes, groups, settings.min_group_size)
        metrics["clean_accuracy"] = metrics["accuracy"]
        metrics |= _removal_curves(classifier, seen)
        metrics["training_accuracy"] = training.balanced_accuracy
        corrupted = None
        if benchmark:
            errors = corruption_errors(classifier, benchmark, "the model")
            metrics |= {k: v for k, v in corruption_metrics(errors, errors).items() if "error" in k}
            models = {"dominance": classifier}
            corrupted = pictures.corrupted_picture(benchmark, models, dataset.classes)
        regions, audit = rank_regions(classifier, seen, maps.mean), _audit(users, settings.seed)
        held_out = {"status": "checked", "split": unseen}
        if unseen is None:
            held_out = {"status": "not_checked", "sentence": NO_UNSEEN_IMAGES}
        results: dict[str, Any] = {
            "models": {"audited": metrics},
            "findings": [finding.record() for finding in audit.findings],
            "held_out": held_out,
            "regions": [dataclasses.asdict(region) for region in regions],
            "input_range": opened.input_range,
            "corruption_source": benchmark and benchmark.source,
            "data": dataset.describe(),
        }
        results["warnings"] = (
            [opened.doubt] if opened.doubt else warnings_of(results, training, regions, dataset)
        )
        report = build_audit_report(audit, results, dataset, settings, maps, corrupted)
        return publish(workspace, results, report, started)
