"""The benchmark's tables, made from its results.json alone."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shortcut_core.report.page import Block, Report, Section, Table
from shortcut_tools.benchmarking.entries import GIVEN, UNBIASED, entry_named
from shortcut_tools.benchmarking.tasks import KINDS

Results = Mapping[str, Any]
MEASURES = {
    "worst_group_accuracy": "worst group",
    "accuracy": "accuracy",
    "validation_accuracy": "validation",
}
_WORST = "worst_group_accuracy"


def figure(results: Results, task: str, method: str, measure: str = _WORST) -> float:
    """A mean over seeds, from 0 to 1."""
    return results["tasks"][task]["methods"][method][measure]


def _cell(scores: Mapping[str, Any], measure: str) -> str:
    interval, mean = scores["intervals"][measure], scores[measure]
    return f"{100 * mean:.1f}" + (f" ± {100 * (interval[1] - mean):z.1f}" if interval else "")


def methods_given(results: Results, given: str) -> list[str]:
    """The entries that saw one kind of label, and ran on some task."""
    ran = {name for task in results["tasks"].values() for name in task["methods"]}
    entries = [entry_named(name) for name in results["labels"] if name in ran]
    return [e.name for e in entries if e.given == given and e.method != UNBIASED]


def _comparisons(results: Results) -> Iterator[tuple[str, str, list[str], list[str]]]:
    """Each kind of task and of label, with its entries and the tasks on which all those ran.

    Real and planted tasks never share a mean.
    """
    for kind, given in itertools.product(KINDS, GIVEN):
        ran = {n: task["methods"] for n, task in results["tasks"].items() if task["kind"] == kind}
        methods = [m for m in methods_given(results, given) if any(m in r for r in ran.values())]
        if methods and (tasks := [name for name, own in ran.items() if {*methods} <= {*own}]):
            yield kind, given, methods, tasks


def mean_tables(results: Results) -> list[Table]:
    """For each kind of task, each entry's means."""
    rows: dict[str, list[list[str]]] = {}
    for kind, _, methods, tasks in _comparisons(results):
        for method in methods:
            means = [np.mean([figure(results, t, method, m) for t in tasks]) for m in MEASURES]
            cells = [str(len(tasks)), *(f"{100 * mean:.1f}" for mean in means)]
            rows.setdefault(kind, []).append([method, results["labels"][method], *cells])
    header = ["method", "labels seen", "tasks", *MEASURES.values()]
    return [
        Table(f"{KINDS[kind]}: accuracy (%), as means over tasks and seeds", header, own, 2)
        for kind, own in rows.items()
    ]


def worst_group_table(results: Results, given: str) -> Table:
    """Tasks by the entries that saw one kind of label, with the unbiased reference last."""
    methods = methods_given(results, given)
    columns = [*methods, *([UNBIASED] if UNBIASED in results["labels"] else [])]
    rows = [
        [name, *(f"{100 * scores[m][_WORST]:.1f}" if m in scores else "" for m in columns)]
        for name, task in results["tasks"].items()
        if {*methods} & {*(scores := task["methods"])}
    ]
    return Table(
        f"Worst group (%) of the methods that saw {GIVEN[given]}", ["task", *columns], rows
    )


def task_table(results: Results, tasks: Sequence[str]) -> Table:
    """A row for each entry on each of these tasks, with intervals over the seeds."""
    rows = [
        [
            task,
            "yes" if results["tasks"][task]["in_development"] else "no",
            method,
            results["labels"][method],
            *(_cell(scores, m) for m in MEASURES),
        ]
        for task in tasks
        for method, scores in results["tasks"][task]["methods"].items()
    ]
    header = ["task", "used in development", "method", "labels seen", *MEASURES.values()]
    return Table("Accuracy (%), with the 95% interval over seeds", header, rows, 4)


def gap_table(results: Results, task: str) -> Table:
    """How far each entry's accuracy depends on each of a task's cues."""
    methods = results["tasks"][task]["methods"]
    cues = list(next(iter(methods.values()))["seeds"][0]["gaps"])
    rows = [
        [
            method,
            results["labels"][method],
            *(f"{100 * np.mean([s['gaps'][cue] for s in scores['seeds']]):.1f}" for cue in cues),
        ]
        for method, scores in methods.items()
    ]
    caption = f"{task}: the gap in accuracy between each cue's values within a class, in points"
    return Table(caption, ["method", "labels seen", *cues], rows, 2)


def _finding(results: Results) -> str:
    sentences, comparisons = [], list(_comparisons(results))
    for kind, given, methods, tasks in comparisons:
        if given == "classes" or kind == comparisons[0][0]:
            means = {m: np.mean([figure(results, task, m) for task in tasks]) for m in methods}
            scores = [f"{m} {means[m]:.1%}" for m in sorted(means, key=lambda m: -means[m])]
            count = "one task" if len(tasks) == 1 else f"{len(tasks)} tasks"
            sentences.append(
                f"{KINDS[kind]} ({count}), worst group with {GIVEN[given]}: {', '.join(scores)}."
            )
    if results["skipped"]:
        sentences.append(f"{len(results['skipped'])} tasks were skipped for lack of data.")
    return " ".join(sentences) or "No task has the labels that these methods need."


def benchmark_report(results: Results) -> Report:
    """The page: means first, then every task."""
    by_labels = [worst_group_table(results, given) for given in GIVEN]
    gaps = [
        gap_table(results, name)
        for name, task in results["tasks"].items()
        if any(len(scores["seeds"][0]["gaps"]) > 1 for scores in task["methods"].values())
    ]
    notes: list[Block] = [
        f"Scored on the {results['evaluate_on']} split, with seeds "
        f"{', '.join(map(str, results['seeds']))}. A task with no groups is scored by class.",
        *(f"Skipped {name}. {reason}" for name, reason in results["skipped"].items()),
    ]
    sections = [
        Section("Means", [*mean_tables(results), *notes]),
        Section("Worst groups", [*(table for table in by_labels if table.rows), *gaps]),
        Section("Every task", [task_table(results, list(results["tasks"]))]),
    ]
    return Report("Benchmark", _finding(results), sections)
