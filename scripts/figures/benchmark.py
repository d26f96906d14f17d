"""The figures of `benchmark` and `fix`, for whichever tasks and entries have been run."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from figures.tables import RESULTS, Record, figure, results, table
from shortcut_tools.benchmarking.entries import STANDARD, UNBIASED, entry_named
from shortcut_tools.benchmarking.tasks import KINDS, all_tasks

Tasks = Mapping[str, Record]  # Each task's entries, and each entry's scores.
WORST = "worst_group_accuracy"
COMPARED = ("baseline", "fix")
BAR = {"bar": "SigLIP, the default", "bar_dinov2": "DINOv2-small", "bar_resnet18": "ResNet-18"}


def all_run() -> Tasks:
    """Every task of the files in results/benchmark. Several files may hold one task's entries."""
    ran: dict[str, Record] = {}
    for path in sorted((RESULTS / "benchmark").glob("*.json")):
        for name, task in results(f"benchmark/{path.stem}")["tasks"].items():
            ran[name] = {**ran.get(name, {}), **task["methods"]}
    return ran


def tasks_of(kind: str, ending: str = "") -> Tasks:
    """The tasks of one kind that have been run, with their entries."""
    names = [n for n, task in all_tasks().items() if task.kind == kind and n.endswith(ending)]
    ran = all_run()
    return {name: ran[name] for name in names if name in ran}


def partly_biased_experts() -> Tasks:
    """The expert tasks in which some training images go against the shortcut."""
    return {name: task for name, task in tasks_of("expert").items() if not name.endswith("_100")}


def _having(tasks: Tasks, entries: Sequence[str]) -> Tasks:
    return {name: task for name, task in tasks.items() if {*entries} <= {*task}}


def mean(tasks: Tasks, entry: str, measure: str = WORST) -> str:
    """Empty unless the entry ran on all the tasks."""
    if not tasks or not all(entry in task for task in tasks.values()):
        return ""
    return figure(fmean(task[entry][measure] for task in tasks.values()))


def won_back(tasks: Tasks, entry: str) -> str:
    """The share of the worst-group accuracy that the shortcuts cost which the entry won back.

    Gains and costs are summed before they are divided, as a task that cost little has a wild ratio.
    """
    if not tasks or len(_having(tasks, (entry, "baseline", UNBIASED))) < len(tasks):
        return ""
    gain, cost = (
        sum(task[other][WORST] - task["baseline"][WORST] for task in tasks.values())
        for other in (entry, UNBIASED)
    )
    return f"{gain / cost:z.0%}" if cost > 0 else ""


def _worst_groups(tasks: Tasks, given: Sequence[str] = ("classes",)) -> str:
    """A row for each task, then a mean for each set of entries that several tasks share."""
    ran = {entry for task in tasks.values() for entry in task}
    order = [entry for entry in dict.fromkeys([*STANDARD, *sorted(ran)]) if entry in ran]
    references = ("baseline", UNBIASED)
    own = [e for e in order if e not in references and entry_named(e).given in given]
    columns = [entry for entry in order if entry in (*own, *references)]
    tasks = {name: task for name, task in tasks.items() if {*own} & {*task}}
    rows = [[name, *(mean({name: task}, e) for e in columns)] for name, task in tasks.items()]
    sets = dict.fromkeys(tuple(e for e in own if e in task) for task in tasks.values())
    for entries in sorted(sets, key=len):
        if len(shared := _having(tasks, entries)) > 1:
            rows.append([f"**mean of {len(shared)}**", *(mean(shared, e) for e in columns)])
    return table(["task", *columns], rows)


def _shares() -> str:
    sets = {
        "95% of a class has the cue": tasks_of("real", "_95"),
        "All of it does": tasks_of("real", "_100"),
        "95%, with the classes called `a` and `b`": tasks_of("unnamed"),
    }
    rows = [
        [title, *(mean(tasks, e) for e in (*COMPARED, UNBIASED)), won_back(tasks, "fix")]
        for title, tasks in sets.items()
        if tasks
    ]
    return table(["tasks", "baseline", "`fix`", "unbiased", "won back"], rows)


def _bar() -> str:
    tasks, measures = tasks_of("development"), ("accuracy", WORST, "validation_accuracy")
    rows = [
        [title, entry, *(figure(scores[m], scores["intervals"][m]) for m in measures)]
        for name, title in BAR.items()
        for entry, scores in tasks.get(name, {}).items()
    ]
    return table(["encoder", "method", "test", "worst class", "validation"], rows, 2)


def _controls() -> str:
    tasks = tasks_of("control")
    entries = [e for e in STANDARD if any(e in task for task in tasks.values())]
    rows = [[n, *(mean({n: task}, e, "accuracy") for e in entries)] for n, task in tasks.items()]
    return table(["task", *entries], rows)


def _losses(tasks: Tasks) -> str:
    """Names every task on which `fix` is a point or more below the baseline."""
    sentences = []
    for measure, words in (("accuracy", "test accuracy"), (WORST, "worst group")):
        lower = [
            f"`{name}`"
            for name, task in _having(tasks, COMPARED).items()
            if task["fix"][measure] <= task["baseline"][measure] - 0.01
        ]
        if lower:
            sentences.append(f"`fix` lowers the {words} by a point or more on {', '.join(lower)}.")
    return " ".join(sentences) or "`fix` is a point below the baseline on no task."


def _headline() -> str:
    development = tasks_of("development")
    sets: dict[str, Tasks] = {
        "Materials, species and laboratories in 90% or 95%": partly_biased_experts(),
        "Styles, sources and ages in all of a class": tasks_of("real", "_100"),
        "The same in 95% of it": tasks_of("real", "_95"),
        **{
            f"BAR, actions out of their usual places, with {title}": {name: development[name]}
            for name, title in BAR.items()
            if name in development
        },
        "Planted artefacts": tasks_of("planted"),
    }
    rows = [
        [title, len(tasks), *(mean(tasks, e, m) for m in ("accuracy", WORST) for e in COMPARED)]
        for title, tasks in sets.items()
        if tasks
    ]
    header = ["shortcut", "tasks", "accuracy: baseline", "`fix`", "worst group: baseline", "`fix`"]
    every = {name: task for kind in KINDS for name, task in tasks_of(kind).items()}
    return f"{table(header, rows)}\n\n{_losses(every)}"


def blocks() -> dict[str, str]:
    """By name."""
    real, planted = tasks_of("real"), tasks_of("planted")
    return {
        "demo": f"> {results('fix-plates').get('finding')}",
        "repair headline": _headline(),
        "won back": _shares(),
        "real": _worst_groups(real),
        "real groups": _worst_groups(real, ("groups",)),
        "real examples": _worst_groups(real, ("examples", "unlabeled")),
        "unnamed": _worst_groups(tasks_of("unnamed")),
        "bar": _bar(),
        "planted": _worst_groups(planted, ("classes", "remove")),
        "controls": _controls(),
    }
