"""Lays out a DIVINE run's results."""

from collections.abc import Mapping, Sequence
from typing import Any

from divine_tf.settings import DivineSettings
from shortcut_core.data.dataset import Dataset
from shortcut_core.report.cells import cell
from shortcut_core.report.page import Picture, Report, Section, Table
from shortcut_core.report.plots import line_charts
from shortcut_core.runs.sections import group_section, provenance

Results = Mapping[str, Any]
_FEATURED = {"divine_plus": "the divine_plus model", "divine": "DIVINE's model"}


def finding(results: Results, settings: DivineSettings) -> str:
    models, last = results["models"], str(settings.rounds)
    baseline = models["baseline"]
    percent = settings.rounds * settings.suppress_percent
    sentence = (
        f"Removing the {percent:g}% of pixels that matter most takes the baseline from "
        f"{baseline['clean_accuracy']:.1%} to {baseline['suppressed_accuracy'][last]:.1%} accuracy"
    )
    name = next((name for name in _FEATURED if name in models), None)
    if name is None:
        return f"{sentence}."
    divine = models[name]
    gain = 100 * (divine["mean_accuracy"] - baseline["mean_accuracy"])
    return (
        f"{sentence}, and {_FEATURED[name]} from {divine['clean_accuracy']:.1%} to "
        f"{divine['suppressed_accuracy'][last]:.1%}: over all {settings.rounds + 1} "
        f"{settings.evaluate_on} sets it scores {abs(gain):.1f} points "
        f"{'more' if gain >= 0 else 'less'} than the baseline."
    )


def accuracy_table(results: Results, settings: DivineSettings) -> Table:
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
    seeds = (
        f", mean of {settings.seeds} seeds ± 95% interval" if settings.seeds > 1 else ", one seed"
    )
    return Table(
        f"Accuracy (%) on the {settings.evaluate_on} split{seeds}", ["method", *columns], rows
    )


def corruption_section(results: Results, pictures: Sequence[Picture]) -> Section:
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
    histories = {name: rows for name, rows in results["seeds"][0]["history"].items() if rows}
    training = {
        key.replace("_", " "): {
            name: ([row["step"] for row in rows], [row[key] for row in rows])
            for name, rows in histories.items()
        }
        for key in ("loss", "validation_accuracy")
    }
    return [
        line_charts(
            "Accuracy as dominant pixels go.", "pixels suppressed (%)", {"accuracy (%)": lines}
        ),
        line_charts("Training, for the first seed.", "step", training),
    ]


def build_report(
    results: Results,
    dataset: Dataset,
    settings: DivineSettings,
    pictures: Mapping[str, Sequence[Picture]],
) -> Report:
    search = results["seeds"][0]["search"]
    rounds = [
        [
            str(index + 1),
            "yes" if index < search["accepted_rounds"] else "no",
            f"{100 * accuracy:.1f}",
        ]
        for index, accuracy in enumerate(search["validation_accuracies"])
    ]
    accuracy: list[str | Table | Picture] = [
        accuracy_table(results, settings),
        "Up to the mean, this is the paper's Table 1. X_s1 is the images without the baseline's "
        "dominant pixels, X_s2 also lacks round 2's, and so on. Those masks are made "
        "with the true labels and can leak them, so two stricter measures stand beside them. "
        "Own-gradient removes as many pixels as the last set, chosen by the scored model's own "
        "gradients (the worse of two rankings). Label-free removes as much intensity, at random.",
    ]
    features = [
        search["reason"],
        Table(
            "Rounds, for the first seed",
            ["round", "gives a map", "validation accuracy (%)"],
            rounds,
            2,
        ),
        *pictures["suppression"],
    ]
    sections = [
        Section("Accuracy", accuracy),
        Section("Curves", _curves(results, settings)),
        Section("What the models lean on", features),
    ]
    if settings.corruptions:
        sections.append(corruption_section(results, pictures["corruptions"]))
    sections += [*group_section(results), provenance(dataset, settings)]
    return Report(f"DIVINE on {dataset.name}", finding(results, settings), sections)
