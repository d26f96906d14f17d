"""Scores on the corruption benchmark (section 3.5 of the DIVINE paper)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shortcut_core.base.progress import bar
from shortcut_core.data.corruptions.sets import Benchmark
from shortcut_core.evaluation.calibration import calibration_error
from shortcut_core.models.predictor import Predictor


def corruption_errors(predictor: Predictor, benchmark: Benchmark, title: str) -> dict[str, Any]:
    """The error on the clean images, and on each corruption at each of its severities."""
    errors: dict[str, list[float]] = {name: [] for name in benchmark.severities}
    calibration = []
    sets = [(name, level) for name, levels in benchmark.severities.items() for level in levels]
    for name, severity in bar(sets, f"{title} on corruptions"):
        images, labels = benchmark.load(name, severity)
        probabilities = predictor.probabilities(images)
        errors[name].append(float(np.mean(probabilities.argmax(1) != labels)))
        calibration.append(calibration_error(probabilities, labels))
    clean = 1 - predictor.accuracy(benchmark.clean.images, benchmark.clean.labels)
    return {"clean": clean, "errors": errors, "calibration": float(np.mean(calibration))}


def _ratio(model: float, baseline: float) -> float | None:
    """The model's error as a percentage of the baseline's, or None if the baseline's is 0."""
    return 100 * model / baseline if baseline > 1e-9 else None


def _defined_mean(values: Mapping[str, float | None]) -> float | None:
    defined = [value for value in values.values() if value is not None]
    return float(np.mean(defined)) if defined else None


def corruption_metrics(model: Mapping[str, Any], baseline: Mapping[str, Any]) -> dict[str, Any]:
    """Compares two results of `corruption_errors`.

    A corruption's error (CE) is the model's error divided by the baseline's. The relative CE is
    the same ratio for the rise from each model's error on clean images.
    """
    ours, theirs = (
        {n: float(np.mean(e)) for n, e in m["errors"].items()} for m in (model, baseline)
    )
    relative = {
        name: _ratio(ours[name] - model["clean"], theirs[name] - baseline["clean"]) for name in ours
    }
    return {
        "corruption_error": float(np.mean(list(ours.values()))),
        "corruption_calibration_error": model["calibration"],
        "mce": _defined_mean({name: _ratio(ours[name], theirs[name]) for name in ours}),
        "relative_mce": _defined_mean(relative),
        "error_by_corruption": ours,
        "relative_ce": relative,
    }
