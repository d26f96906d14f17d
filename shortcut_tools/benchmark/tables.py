"""The benchmark's tables, made from its results.json alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shortcut_core.report.page import Block, Report, Section, Table
from shortcut_tools.benchmark.entries import UNBIASED, entry_named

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


def common_tasks(results: Results, methods: Sequence[str]) -> list[str]:
    """The tasks on which all these entries ran."""
    return [name for name, task in results["tasks"].items() if {*methods} <= {*task["methods"]}]


def mean_table(results: Results) -> Table:
    """Each entry's means, over the tasks that all entries with the same labels share."""
    rows = []
    for given in ("classes", "groups", "examples"):
        methods = methods_given(results, given)
        tasks = common_tasks(results, methods)
        for method in methods if tasks else ():
            means = [np.mean([figure(results, t, method, m) for t in tasks]) for m in MEASURES]
            cells = [f"{100 * mean:.1f}" for mean in means]
            rows.append([method, results["labels"][method], str(len(tasks)), *cells])
    header = ["method", "labels seen", "tasks", *MEASURES.values()]
    return Table("Accuracy (%), as means over tasks and seeds", header, rows, 2)


def worst_group_table(results: Results, given: str) -> Table:
    """Tasks by the entries that saw one kind of label, with the unbiased reference last."""
    methods = methods_given(results, given)
    columns = [*methods, *([UNBIASED] if UNBIASED in results["labels"] else [])]
    rows = [
        [name, *(f"{100 * scores[m][_WORST]:.1f}" if m in scores else "" for m in columns)]
        for name, task in results["tasks"].items()
        if {*methods} & {*(scores := task["methods"])}
    ]
    return Table(f"Worst group (%) of the methods that saw {given}", ["task", *columns], rows)


def task_table(results: Results, tasks: Sequence[str]) -> Table:
    """A row for each entry on each of these tasks, with intervals over the seeds."""
    rows = [
        [task, method, results["labels"][method], *(_cell(scores, m) for m in MEASURES)]
        for task in tasks
        for method, scores in results["tasks"][task]["methods"].items()
    ]
    header = ["task", "method", "labels seen", *MEASURES.values()]
    return Table("Accuracy (%), with the 95% interval over seeds", header, rows, 3)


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
    caption = f"{task}: the points of accuracy that each cue moves within a class"
    return Table(caption, ["method", "labels seen", *cues], rows, 2)


def won_back(results: Results, entries: Mapping[str, str]) -> float | None:
    """The share of the worst-group accuracy that the shortcuts cost which the entries won back.

    `entries` names one for each task. Gains and costs are summed over the tasks before they are
    divided, as a task whose shortcut cost little has a wild ratio. None if they cost nothing.
    """
    gain = sum(figure(results, t, m) - figure(results, t, "baseline") for t, m in entries.items())
    cost = sum(figure(results, t, UNBIASED) - figure(results, t, "baseline") for t in entries)
    return gain / cost if cost > 0 else None


def _finding(results: Results) -> str:
    sentences = []
    for given in ("classes", "groups", "examples"):
        methods = methods_given(results, given)
        if methods and (tasks := common_tasks(results, methods)):
            means = {m: np.mean([figure(results, task, m) for task in tasks]) for m in methods}
            scores = [f"{m} {means[m]:.1%}" for m in sorted(means, key=lambda m: -means[m])]
            count = "one task" if len(tasks) == 1 else f"{len(tasks)} tasks"
            sentences.append(f"Worst group with {given}, over {count}: {', '.join(scores)}.")
    if results["skipped"]:
        sentences.append(f"{len(results['skipped'])} tasks were skipped for lack of data.")
    return " ".join(sentences) or "No task has the labels that these methods need."


def benchmark_report(results: Results) -> Report:
    """The page: means first, then every task."""
    by_labels = [worst_group_table(results, given) for given in ("classes", "groups", "examples")]
    gaps = [
        gap_table(results, name)
        for name, task in results["tasks"].items()
        if any(len(scores["seeds"][0]["gaps"]) > 1 for scores in task["methods"].values())
    ]
    notes: list[Block] = [
        f"Scored on the {results['evaluate_on']} split, with seeds "
        f"{', '.join(map(str, results['seeds']))}. Where a task has no groups, its classes serve.",
        *(f"Skipped {name}. {reason}" for name, reason in results["skipped"].items()),
    ]
    sections = [
        Section("Means", [mean_table(results), *notes]),
        Section("Worst groups", [*(table for table in by_labels if table.rows), *gaps]),
        Section("Every task", [task_table(results, list(results["tasks"]))]),
    ]
    return Report("Benchmark", _finding(results), sections)
