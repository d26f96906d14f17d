"""The report that compares methods trained on the same splits and settings."""

from collections.abc import Mapping

import numpy as np

from shortcut_core.config.settings import Settings
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.report.cells import cell
from shortcut_core.report.page import Block, Report, Section, Sheet, Table
from shortcut_core.report.plots import image_grid
from shortcut_core.runs import sections
from shortcut_core.runs.answers import Answers
from shortcut_core.runs.sections import Results

_COLUMNS = {
    "accuracy": "accuracy",
    "validation": "validation_accuracy",
    "balanced": "balanced_accuracy",
    "worst class": "worst_class_accuracy",
    "worst group": "worst_group_accuracy",
}
_MISTAKES = 10


def finding(results: Results, dataset: Dataset, scored: Split, split_name: str) -> str:
    """Any warnings, then each model's accuracy. It names no winner, as the split may be test."""
    models = results["models"]
    scores = ", ".join(f"{name} scores {m['accuracy']:.1%}" for name, m in models.items())
    sources = len(np.unique(scored.sources))
    origin = f" from {sources:,} independent sources" if sources < len(scored) else ""
    sentences = [
        *sections.opening_sentences(results, dataset, split_name),
        f"On {len(scored):,} {split_name} images{origin}, {scores}.",
    ]
    commonest = np.bincount(scored.labels).max() / len(scored)
    if all(metrics["accuracy_interval"][0] <= commonest for metrics in models.values()):
        sentences.append(f"Always predicting the commonest class would score {commonest:.1%}.")
    name, first = next(iter(models.items()))
    worst = first.get("worst_group_interval")
    if worst and first["accuracy"] - worst[1] >= sections.FALL:
        sentences.append(f"The worst group of {name} scores {first['worst_group_accuracy']:.1%}.")
    return " ".join(sentences)


def _mistakes(name: str, answers: Answers, scored: Split, classes: tuple[str, ...]) -> list[Sheet]:
    given, confidence = answers.scored.argmax(1), answers.scored.max(1)
    wrong = np.flatnonzero(given != scored.labels)
    shown = wrong[np.argsort(-confidence[wrong], kind="stable")[:_MISTAKES]]
    if not len(shown):
        return []
    titles = [f"{classes[scored.labels[n]]} as {classes[given[n]]}" for n in shown]
    return [
        image_grid(f"The most confident mistakes of {name}.", {name: scored.images[shown]}, titles)
    ]


def comparison_report(
    results: Results,
    dataset: Dataset,
    settings: Settings,
    scored: Split,
    answers: Mapping[str, Answers],
) -> Report:
    """Accuracy, mistakes, classes, groups and training curves."""
    models = results["models"]
    columns = {title: key for title, key in _COLUMNS.items() if key in next(iter(models.values()))}
    rows = [[name, *(cell(results, name, key) for key in columns.values())] for name in models]
    caption = f"Accuracy (%) on the {settings.evaluate_on} split, {sections.seeds_phrase(results)}"
    blocks: list[Block] = [Table(caption, ["method", *columns], rows)]
    for name, own in answers.items():
        blocks += _mistakes(name, own, scored, dataset.classes)
    parts = [
        Section("Accuracy", blocks),
        sections.class_section(results, dataset),
        *sections.group_section(results),
    ]
    if curves := sections.training_curves(results, "loss", "validation_accuracy"):
        parts.append(Section("Training", curves))
    parts.append(sections.provenance(dataset, settings))
    headline = finding(results, dataset, scored, settings.evaluate_on)
    return Report(f"Training on {dataset.name}", headline, parts)
