"""The warnings of `divine audit`, and the sections that it adds to the audit's page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from divine_tf.audit_maps import DominanceMaps
from divine_tf.regions import Region
from divine_tf.report import corruption_section
from divine_tf.settings import DivineSettings
from shortcut_core.audit.outcome import Audit
from shortcut_core.audit.report.page import AuditReport, render_page
from shortcut_core.config.presets import as_flag
from shortcut_core.config.settings import RunSettings
from shortcut_core.data.dataset import Dataset
from shortcut_core.evaluation.accuracy import Scores
from shortcut_core.report.page import Section, Sheet, Table
from shortcut_core.report.plots import line_charts
from shortcut_core.runs.sections import class_section, group_section

PULL_LIMIT = 0.05
PULL_PER_AREA = 8
GAP_LIMIT = 0.2
CHANCE_MARGIN = 0.05


def _gap_warning(seen: np.ndarray, unseen: np.ndarray) -> str | None:
    """Compares two confusion matrices by their mean recall, over the classes that both have."""
    shared = (seen.sum(1) > 0) & (unseen.sum(1) > 0)
    if not shared.any():
        return None
    right = np.array([seen.diagonal(), unseen.diagonal()])[:, shared]
    counts = np.array([seen.sum(1), unseen.sum(1)])[:, shared]
    before, after = (right / counts).mean(1)
    smoothed = (right + 1) / (counts + 2)  # As in Agresti and Caffo's interval.
    error = np.sqrt(np.sum(smoothed * (1 - smoothed) / (counts + 2))) / shared.sum()
    if before - after < GAP_LIMIT or before - after - 1.96 * error < GAP_LIMIT / 2:
        return None
    return (
        f"Accuracy falls from {before:.0%} on training images to {after:.0%} on held-out ones: "
        "the model relies on something that the held-out images lack."
    )


def warnings_of(
    results: Mapping[str, Any], training: Scores, regions: Sequence[Region], dataset: Dataset
) -> list[str]:
    """The `warnings` of results.json. They use balanced accuracy, so class sizes do not matter."""
    metrics, first = results["models"]["audited"], regions[0]
    classes = sum(recall is not None for recall in training.class_recall.values())
    if training.balanced_accuracy <= 1 / max(2, classes) + CHANCE_MARGIN:
        return [
            "The model's balanced accuracy on training images is "
            f"{training.balanced_accuracy:.0%}. That is no better than guessing, so the audit can "
            "show little. Check the order of the model's classes, and --input_range."
        ]
    warnings = []
    area = first.size**2 / (dataset.image_shape[0] * dataset.image_shape[1])
    if first.pull >= max(PULL_LIMIT, PULL_PER_AREA * area):
        warnings.append(
            f"The model takes a shortcut through the {first.size}x{first.size} pixels at row "
            f"{first.top}, column {first.left}. Copying them into an image of another class moves "
            f"the model's output {first.pull:.0%} of the way to the class that they came from."
        )
    else:  # The cue `region` also finds marks that are larger than those squares.
        found = [f for f in results["findings"] if (f["scope"], f["status"]) == ("model", "found")]
        warnings += [finding["sentence"] for finding in found]
    if results["held_out"]["status"] == "checked" and (
        gap := _gap_warning(np.array(training.confusion), np.array(metrics["confusion"]))
    ):
        warnings.append(gap)
    overall, worst = metrics["balanced_accuracy"], metrics.get("worst_group_accuracy")
    if worst is not None:
        least_gap = overall - metrics["worst_group_interval"][1]
        if overall - worst >= GAP_LIMIT and least_gap >= GAP_LIMIT / 2:
            group = metrics["worst_group"]
            warnings.append(f"The group {group} scores {worst:.0%}, against {overall:.0%} overall.")
    return warnings


def _verdict(results: Mapping[str, Any]) -> str:
    sentences = list(results["warnings"]) or [
        "No shortcut stood out: no small, fixed region decides the model's predictions. `shortcut "
        "audit` also checks backgrounds, frames, watermarks and other cues."
    ]
    if results["held_out"]["status"] == "not_checked":
        sentences.append(results["held_out"]["sentence"])
    elif not results["warnings"]:
        accuracy = results["models"]["audited"]["balanced_accuracy"]
        sentences.append(f"The model's balanced accuracy on held-out images is {accuracy:.1%}.")
    return " ".join(sentences)


def _regions_table(results: Mapping[str, Any]) -> Table:
    rows = [
        [
            *(str(region[key]) for key in ("top", "left", "size")),
            *(f"{100 * region[key]:z.1f}" for key in ("dominance_share", "pull", "takeover")),
        ]
        for region in results["regions"]
    ]
    return Table(
        "The most dominant squares, each copied into images of other classes. Its pull is how far "
        "it moves their log-odds, as a share of what copying the whole image would",
        ["row", "column", "side", "share of dominance (%)", "pull (%)", "prediction flips (%)"],
        rows,
        0,
    )


def build_audit_report(
    audit: Audit,
    results: Mapping[str, Any],
    dataset: Dataset,
    settings: DivineSettings,
    maps: DominanceMaps,
    corrupted: Sheet | None,
) -> AuditReport:
    """The audit's page, headed by the warnings, with the paper's measures as further sections."""
    metrics, regions = results["models"]["audited"], _regions_table(results)
    curves = {name: metrics[f"{name}_removed_accuracy"] for name in ("dominant", "random")}
    lines = {name: ([*map(float, c)], [100 * a for a in c.values()]) for name, c in curves.items()}
    chart = line_charts(
        "Accuracy on training images as dominant pixels, or random ones, are set to zero.",
        "pixels removed (%)",
        {"balanced accuracy (%)": lines},
    )
    sections = [
        maps.section(dataset.classes),
        Section("What happens when dominant pixels are moved or removed", [regions, chart]),
    ]
    if corrupted:
        sections.append(corruption_section(results, [corrupted]))
    by_class = class_section(results, dataset)
    if results["held_out"]["status"] == "not_checked":
        caveat = "These figures come from images that the model may have been trained on."
        by_class = Section(by_class.title, [caveat, *by_class.blocks])
    sections += [by_class, *group_section(results)]
    used = RunSettings.of(settings).changes() | {"input_range": results["input_range"]}
    flags = [f"--{name}={as_flag(value)}" for name, value in used.items()]
    verdict = _verdict(results)
    page = render_page(audit, dataset, [], flags, sections=sections, verdict=verdict)
    summary = [f"{regions.caption}.", regions.text()]
    return AuditReport(f"Audit of {dataset.name}", verdict, (), page, summary)
