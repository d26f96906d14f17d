"""An audit's verdict, and its page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from divine_tf.regions import Region
from divine_tf.report import corruption_section
from divine_tf.settings import DivineSettings
from shortcut_core.data.dataset import Dataset
from shortcut_core.report.page import Block, Report, Section, Table
from shortcut_core.report.plots import line_charts
from shortcut_core.runs.sections import group_section, provenance

PULL_LIMIT = 0.05
PULL_PER_AREA = 8
GAP_LIMIT = 0.2
CHANCE_MARGIN = 0.05


def warnings_of(
    metrics: Mapping[str, Any], regions: Sequence[Region], dataset: Dataset
) -> list[str]:
    seen, unseen = metrics["training_accuracy"], metrics["clean_accuracy"]
    labels, first = dataset.splits["train"].labels, regions[0]
    if seen <= np.bincount(labels).max() / len(labels) + CHANCE_MARGIN:
        return [
            f"The model scores {seen:.0%} on training images, no better than guessing, so the "
            "audit says little. Check the order of its classes, and --input_range."
        ]
    warnings = []
    area = first.size**2 / (dataset.image_shape[0] * dataset.image_shape[1])
    if first.pull >= max(PULL_LIMIT, PULL_PER_AREA * area):
        warnings.append(
            f"The model takes a shortcut through the {first.size}x{first.size} pixels at row "
            f"{first.top}, column {first.left}: copied into an image of another class, they pull "
            f"its answer {first.pull:.0%} of the way there."
        )
    if seen - unseen >= GAP_LIMIT:
        warnings.append(
            f"Accuracy falls from {seen:.0%} on training images to {unseen:.0%} on held-out ones: "
            "the model relies on something that those lack."
        )
    worst = metrics.get("worst_group_accuracy")
    if worst is not None and unseen - worst >= GAP_LIMIT:
        group = metrics["worst_group"]
        warnings.append(f"The group {group} scores {worst:.0%}, against {unseen:.0%} overall.")
    return warnings


def build_audit_report(
    results: Mapping[str, Any],
    dataset: Dataset,
    settings: DivineSettings,
    pictures: Mapping[str, Sequence[Block]],
) -> Report:
    metrics = results["models"]["audited"]
    verdict = " ".join(results["warnings"]) or (
        f"No shortcut stood out: the model scores {metrics['clean_accuracy']:.1%} on held-out "
        "images, and no small fixed region decides its answers. One that moves or is spread out "
        "could remain."
    )
    regions = Table(
        "Dominant regions, by how far each pulls the answer when copied into another image",
        ["row", "column", "side", "share of dominance (%)", "pull (%)", "answer flips (%)"],
        [
            [
                *(str(r[k]) for k in ("top", "left", "size")),
                *(f"{100 * r[k]:.1f}" for k in ("dominance_share", "pull", "takeover")),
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
            {"accuracy (%)": lines},
        ),
        f"The model was audited with --input_range={results['input_range']}.",
    ]
    sections = [Section("What the model leans on", blocks)]
    if settings.corruptions:
        sections.append(corruption_section(results, pictures["corruptions"]))
    sections += [*group_section(results), provenance(dataset, settings)]
    return Report(f"Audit on {dataset.name}", verdict, sections)
