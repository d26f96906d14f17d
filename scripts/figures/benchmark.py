"""The figures of `benchmark` and `fix`, for whichever tasks and entries have been run."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from figures.tables import Record, figure, results, table
from shortcut_tools.benchmark.entries import STANDARD, UNBIASED, entry_named
from shortcut_tools.benchmark.tasks import all_tasks

Tasks = Mapping[str, Record]  # Each task's entries, and each entry's scores.
WORST = "worst_group_accuracy"
REAL = ("bar_", "pacs_", "utkface", "waterbirds", "celeba")
CONTROLS = ("no_shortcut", "noisy_labels")
COMPARED = ("baseline", "fix")
HEADLINES = {
    "bar_resnet18": "BAR, actions out of their usual places, with ResNet-18",
    "bar_dinov2": "BAR, with DINOv2",
    "pacs_95": "PACS, cartoons for 95% of a class",
    "utkface": "UTKFace, age that goes with gender",
}


def _having(tasks: Tasks, entries: Sequence[str]) -> Tasks:
    return {name: task for name, task in tasks.items() if {*entries} <= {*task}}


def _mean(tasks: Tasks, entry: str, measure: str = WORST) -> str:
    """Empty unless the entry ran on all the tasks."""
    if not all(entry in task for task in tasks.values()):
        return ""
    return figure(fmean(task[entry][measure] for task in tasks.values()))


def _worst_groups(tasks: Tasks, guided: bool) -> str:
    """A row for each task, then a mean for each set of entries that several tasks share."""
    ran = {entry for task in tasks.values() for entry in task}
    order = [entry for entry in dict.fromkeys([*STANDARD, *sorted(ran)]) if entry in ran]
    references = ("baseline", UNBIASED)
    own = [
        e for e in order if e not in references and (entry_named(e).given != "classes") == guided
    ]
    columns = [entry for entry in order if entry in (*own, *references)]
    tasks = {name: task for name, task in tasks.items() if {*own} & {*task}}
    rows = [[name, *(_mean({name: task}, e) for e in columns)] for name, task in tasks.items()]
    sets = dict.fromkeys(tuple(e for e in own if e in task) for task in tasks.values())
    for entries in sorted(sets, key=len):
        if len(shared := _having(tasks, entries)) > 1:
            rows.append([f"**mean of {len(shared)}**", *(_mean(shared, e) for e in columns)])
    return table(["task", *columns], rows)


def _accuracies(tasks: Tasks) -> str:
    measures = ("accuracy", "validation_accuracy")
    rows = [
        [name, entry, *(figure(task[entry][m], task[entry]["intervals"][m]) for m in measures)]
        for name, task in _having(tasks, COMPARED).items()
        for entry in COMPARED
    ]
    return table(["task", "method", "test", "validation"], rows, 2)


def _losses(tasks: Tasks) -> str:
    """Names every task on which `fix` has a lower figure than the baseline."""
    sentences = []
    for measure, words in (("accuracy", "test accuracy"), (WORST, "worst group")):
        lower = [
            f"`{name}`"
            for name, task in _having(tasks, COMPARED).items()
            if round(task["fix"][measure], 3) < round(task["baseline"][measure], 3)
        ]
        if lower:
            sentences.append(f"`fix` has a lower {words} than the baseline on {', '.join(lower)}.")
    return " ".join(sentences) or "`fix` is below the baseline on no task."


def _headline(real: Tasks, planted: Tasks) -> str:
    real, planted = _having(real, COMPARED), _having(planted, COMPARED)
    sets: dict[str, Tasks] = {
        title: {name: real[name]} for name, title in HEADLINES.items() if name in real
    }
    if planted:
        sets[f"Planted shortcuts, mean of {len(planted)} tasks"] = planted
    rows = [
        [title, *(_mean(tasks, entry, m) for m in ("accuracy", WORST) for entry in COMPARED)]
        for title, tasks in sets.items()
    ]
    header = ["task", "accuracy: baseline", "`fix`", "worst group: baseline", "`fix`"]
    return f"{table(header, rows)}\n\n{_losses({**real, **planted})}"


def blocks() -> dict[str, str]:
    """By name."""
    runs = {name: results(f"benchmark/{name}") for name in all_tasks()}
    tasks = {name: run["tasks"][name]["methods"] for name, run in runs.items() if run}
    real = {name: task for name, task in tasks.items() if name.startswith(REAL)}
    controls = {name: task for name, task in tasks.items() if name in CONTROLS}
    planted = {name: task for name, task in tasks.items() if name not in real | controls}
    return {
        "demo": f"> {results('fix-colored-digits')['finding']}",
        "repair headline": _headline(real, planted),
        "real accuracy": f"{_accuracies(real)}\n\n{_losses(real)}",
        "real": _worst_groups(real, guided=False),
        "real guided": _worst_groups(real, guided=True),
        "planted": _worst_groups(planted, guided=False),
        "planted guided": _worst_groups(planted, guided=True),
        "no shortcut": _worst_groups(controls, guided=False),
    }
