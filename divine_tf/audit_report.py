"""An audit's verdict, and its page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from divine_tf.regions import Region
from divine_tf.report import corruption_section
from divine_tf.settings import DivineSettings
from shortcut_core.config.settings import RunSettings
from shortcut_core.data.dataset import Dataset
from shortcut_core.evaluation.accuracy import Scores
from shortcut_core.report.page import Block, Report, Section, Table
from shortcut_core.report.plots import line_charts
from shortcut_core.runs.sections import class_section, group_section, provenance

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
        "the model relies on something that those lack."
    )


def warnings_of(
    results: Mapping[str, Any], training: Scores, regions: Sequence[Region], dataset: Dataset
) -> list[str]:
    """What stood out. Every accuracy is a mean over the classes, so their sizes do not matter."""
    metrics, first = results["models"]["audited"], regions[0]
    classes = sum(recall is not None for recall in training.class_recall.values())
    if training.balanced_accuracy <= 1 / max(2, classes) + CHANCE_MARGIN:
        return [
            f"The model scores {training.balanced_accuracy:.0%} on training images, as a mean over "
            "the classes. That is no better than guessing, so the audit says little. Check the "
            "order of its classes, and --input_range."
        ]
    warnings = []
    area = first.size**2 / (dataset.image_shape[0] * dataset.image_shape[1])
    if first.pull >= max(PULL_LIMIT, PULL_PER_AREA * area):
        warnings.append(
            f"The model takes a shortcut through the {first.size}x{first.size} pixels at row "
            f"{first.top}, column {first.left}: copied into an image of another class, they pull "
            f"its answer {first.pull:.0%} of the way there."
        )
    else:  # A mark too large for the gradients' windows.
        found = [f for f in results["findings"] if (f["scope"], f["status"]) == ("model", "found")]
        warnings += [finding["sentence"] for finding in found]
    if results["held_out"]["status"] == "checked" and (
        gap := _gap_warning(np.array(training.confusion), np.array(metrics["confusion"]))
    ):
        warnings.append(gap)
    overall, worst = metrics["balanced_accuracy"], metrics.get("worst_group_accuracy")
    if worst is not None:
        surely = overall - metrics["worst_group_interval"][1]
        if overall - worst >= GAP_LIMIT and surely >= GAP_LIMIT / 2:
            group = metrics["worst_group"]
            warnings.append(f"The group {group} scores {worst:.0%}, against {overall:.0%} overall.")
    return warnings


def _verdict(results: Mapping[str, Any]) -> str:
    sentences = list(results["warnings"]) or [
        "No shortcut stood out: no small fixed region decides the model's answers. `shortcut "
        "audit` checks for backgrounds, frames, watermarks and other kinds."
    ]
    if results["held_out"]["status"] == "not_checked":
        sentences.append(results["held_out"]["sentence"])
    elif not results["warnings"]:
        accuracy = results["models"]["audited"]["balanced_accuracy"]
        sentences.append(f"On held-out images the mean accuracy of the classes is {accuracy:.1%}.")
    return " ".join(sentences)


def build_audit_report(
    results: Mapping[str, Any],
    dataset: Dataset,
    settings: DivineSettings,
    pictures: Mapping[str, Sequence[Block]],
) -> Report:
    """The verdict, the regions, the maps, and then the scores."""
    metrics = results["models"]["audited"]
    regions = Table(
        "Dominant regions, by how far each pulls the answer when copied into another image",
        ["row", "column", "side", "share of dominance (%)", "pull (%)", "answer flips (%)"],
        [
            [
                *(str(r[k]) for k in ("top", "left", "size")),
                *(f"{100 * r[k]:z.1f}" for k in ("dominance_share", "pull", "takeover")),
            ]
            for r in results["regions"]
        ],
        0,
    )
    curves = {name: metrics[f"{name}_removed_accuracy"] for name in ("dominant", "random")}
    lines = {name: ([*map(float, c)], [100 * a for a in c.values()]) for name, c in curves.items()}
    blocks: list[Block] = [
        regions,
        *pictures["dominance"],
        line_charts(
            "Training images, as pixels are set to zero.",
            "pixels removed (%)",
            {"mean accuracy of the classes (%)": lines},
        ),
        f"The model was audited with --input_range={results['input_range']}.",
    ]
    sections = [Section("What the model leans on", blocks)]
    if settings.corruptions:
        sections.append(corruption_section(results, pictures["corruptions"]))
    by_class = class_section(results, dataset)
    if results["held_out"]["status"] == "not_checked":
        caveat = "These figures are of images that the model may have been trained on."
        by_class = Section(by_class.title, [caveat, *by_class.blocks])
    sections += [by_class, *group_section(results), provenance(dataset, RunSettings.of(settings))]
    return Report(f"Audit on {dataset.name}", _verdict(results), sections)
