"""Lays out a DIVINE run's results."""

from collections.abc import Mapping, Sequence
from typing import Any

from divine_tf.settings import DivineSettings
from shortcut_core.data.dataset import Dataset
from shortcut_core.report.cells import cell
from shortcut_core.report.page import Block, Picture, Report, Section, Table
from shortcut_core.report.plots import line_charts
from shortcut_core.runs.sections import (
    Results,
    class_section,
    group_section,
    opening_sentences,
    provenance,
    seeds_phrase,
    training_curves,
)

_FEATURED = {"divine_plus": "the divine_plus model", "divine": "DIVINE's model"}


def finding(results: Results, dataset: Dataset, settings: DivineSettings) -> str:
    """The report's opening sentences.

    Clean accuracy comes first, because a gain on suppressed images does not show that a shortcut is
    gone.
    """
    models, last = results["models"], str(settings.rounds)
    baseline, split = models["baseline"], settings.evaluate_on
    removal = f"the {settings.rounds * settings.suppress_percent:g}% of pixels that matter most"
    before, without = baseline["clean_accuracy"], baseline["suppressed_accuracy"][last]
    name = next((name for name in _FEATURED if name in models), None)
    if name is None:
        body = f"Removing {removal} takes the baseline from {before:.1%} to {without:.1%} accuracy."
    else:
        ours = models[name]
        body = (
            f"On clean {split} images {_FEATURED[name]} scores {ours['clean_accuracy']:.1%}, "
            f"and the baseline {before:.1%}. After removing {removal}, they score "
            f"{ours['suppressed_accuracy'][last]:.1%} and {without:.1%}. That measures robustness "
            "to losing those pixels; it does not show whether a shortcut is gone."
        )
    return " ".join([*opening_sentences(results, dataset, settings.evaluate_on), body])


def accuracy_table(results: Results, settings: DivineSettings) -> Table:
    """The paper's Table 1, with the stricter measures."""
    columns: dict[str, tuple[str, ...]] = {
        "clean": ("clean_accuracy",),
        **{f"X_s{n}": ("suppressed_accuracy", str(n)) for n in range(1, settings.rounds + 1)},
        "mean": ("mean_accuracy",),
        "own-gradient": ("own_gradient_accuracy",),
        "label-free": ("label_free_accuracy",),
    }
    if "worst_group_accuracy" in results["models"]["baseline"]:
        columns["worst group"] = ("worst_group_accuracy",)
    rows = [
        [name, *(cell(results, name, *path) for path in columns.values())]
        for name in results["models"]
    ]
    caption = f"Accuracy (%) on the {settings.evaluate_on} split, {seeds_phrase(results)}"
    return Table(caption, ["method", *columns], rows)


def corruption_section(results: Results, pictures: Sequence[Block]) -> Section:
    """The paper's Tables 2 and 3."""
    names = list(results["models"])
    corruptions = list(results["models"][names[0]]["error_by_corruption"])

    def row(title: str, *path: str, **style: Any) -> list[str]:
        return [title, *(cell(results, name, *path, **style) for name in names)]

    def accuracy_row(title: str) -> list[str]:
        errors = (results["models"][name]["error_by_corruption"][title] for name in names)
        return [title, *(f"{100 * (1 - error):.1f}" for error in errors)]

    summary = [
        row("mean corruption error", "corruption_error"),
        row("calibration error, clean", "calibration_error"),
        row("calibration error, corrupted", "corruption_calibration_error"),
    ]
    relative = []
    if len(names) > 1:
        summary += [row("mCE", "mce", scale=1), row("relative mCE", "relative_mce", scale=1)]
        relative = [
            Table(
                "Relative corruption error (the paper's Table 2). Under 100 beats the baseline; "
                "n/a means that the corruption did not hurt the baseline.",
                ["corruption", *names],
                [row(title, "relative_ce", title, scale=1) for title in corruptions],
            )
        ]
    accuracies = Table(
        "Accuracy (%) by corruption, over all severities (the paper's Table 3)",
        ["corruption", *names],
        [accuracy_row(title) for title in corruptions],
    )
    overview = Table("Errors (%); lower is better", ["measure", *names], summary)
    return Section(
        "Corruptions", [results["corruption_source"], overview, *relative, accuracies, *pictures]
    )


def _curves(results: Results, settings: DivineSettings) -> list[Picture]:
    removed = [n * settings.suppress_percent for n in range(settings.rounds + 1)]
    lines = {
        name: (
            removed,
            [100 * a for a in (m["clean_accuracy"], *m["suppressed_accuracy"].values())],
        )
        for name, m in results["models"].items()
    }
    return [
        line_charts(
            "Accuracy as more dominant pixels are suppressed.",
            "pixels suppressed (%)",
            {"accuracy (%)": lines},
        ),
        *training_curves(results, "loss", "validation_accuracy"),
    ]


def build_report(
    results: Results,
    dataset: Dataset,
    settings: DivineSettings,
    pictures: Mapping[str, Sequence[Block]],
) -> Report:
    """Builds the run's report."""
    search = results["seeds"][0]["search"]
    rounds = [
        [
            str(index + 1),
            "yes" if index < search["accepted_rounds"] else "no",
            f"{100 * accuracy:.1f}",
        ]
        for index, accuracy in enumerate(search["validation_accuracies"])
    ]
    accuracy: list[Block] = [
        accuracy_table(results, settings),
        "The columns from clean to mean are the paper's Table 1. In X_s1 the baseline's dominant "
        "pixels are set to zero, in X_s2 those of round 2's model as well, and so on. These masks "
        "are computed with the true labels and can leak them, so we add two stricter measures. "
        "Own-gradient zeroes as many pixels as the last X_s set, but chooses them by the scored "
        "model's own gradients (the worse of two rankings). Label-free zeroes random pixels until "
        "it has removed as much intensity as that set.",
    ]
    features = [
        search["reason"],
        Table(
            "Rounds, for the first seed",
            ["round", "used by the unified model", "validation accuracy (%)"],
            rounds,
            2,
        ),
        *pictures["suppression"],
    ]
    sections = [
        Section("Accuracy", accuracy),
        Section("Curves", _curves(results, settings)),
        Section("What the models rely on", features),
    ]
    if settings.corruptions:
        sections.append(corruption_section(results, pictures["corruptions"]))
    sections += [
        class_section(results, dataset),
        *group_section(results),
        provenance(dataset, settings),
    ]
    return Report(f"DIVINE on {dataset.name}", finding(results, dataset, settings), sections)
