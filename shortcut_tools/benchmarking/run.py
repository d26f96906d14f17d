"""The `benchmark` verb: every entry on every task, for each seed."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.config.presets import resolve
from shortcut_core.data.loading import load_dataset
from shortcut_core.evaluation.groups import group_attributes
from shortcut_core.evaluation.intervals import confidence_interval
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import open_workspace, publish
from shortcut_core.runs.migrations import stored_result
from shortcut_core.runs.results import Result
from shortcut_core.runtime.devices import open_devices
from shortcut_core.runtime.stages import Workspace
from shortcut_tools.benchmarking.entries import entry_named
from shortcut_tools.benchmarking.problem import MissingData, Problem
from shortcut_tools.benchmarking.runner import TaskRunner
from shortcut_tools.benchmarking.settings import BenchmarkSettings
from shortcut_tools.benchmarking.tables import MEASURES, benchmark_report
from shortcut_tools.benchmarking.tasks import Task, all_tasks

_SMALL_SIDE = 64


def _own_task(path: str, call: Call[BenchmarkSettings]) -> Task:
    """A user's data. Its groups are those of --groups, or else every column with few values."""
    settings = resolve(type(call.settings), {**call.chosen, "dataset": path})
    dataset = load_dataset(settings)
    groups = group_attributes(dataset, settings.groups, settings.evaluate_on)
    problem = Problem(dataset, tuple(groups))
    backbone = settings.photo_backbone if max(dataset.image_shape[:2]) > _SMALL_SIDE else "none"
    return Task(
        path, "The user's data.", path, lambda *_: problem, {"backbone": backbone}, is_kept=True
    )


def _settings_for(task: Task, call: Call[BenchmarkSettings]) -> BenchmarkSettings:
    """The task's settings, under the user's flags and under a backbone that the preset names."""
    backbone = {"backbone": call.settings.backbone} if call.settings.backbone else {}
    return resolve(type(call.settings), {**task.settings, **backbone, **call.chosen})


def _draw(task: Task, settings: BenchmarkSettings, seed: int) -> Problem:
    return task.draw(Path(settings.data_dir or ".").expanduser(), settings.image_size or 0, seed)


def _available(
    call: Call[BenchmarkSettings],
) -> tuple[dict[str, Task], dict[str, Any], dict[str, str]]:
    """The tasks that can run, their data's fingerprints, and why each other one cannot."""
    named, known = call.settings.tasks, all_tasks()
    wanted = [known.get(name) or _own_task(name, call) for name in named]
    if not named and not call.settings.data_dir:
        raise UserError(
            "Give --data_dir, the folder that holds the tasks' data (docs/results/benchmark.md).\n"
            "--tasks=colored_digits needs none."
        )
    tasks, fingerprints, skipped = {}, {}, {}
    for task in wanted or [task for task in known.values() if task.is_standard]:
        try:
            problem = _draw(task, _settings_for(task, call), call.settings.seed)
        except MissingData as error:
            if named:
                raise UserError(
                    f"{error}\nGive --data_dir the folder above {task.needs}."
                ) from None
            skipped[task.name] = f"It needs {task.needs}."
        else:
            tasks[task.name], fingerprints[task.name] = task, problem.dataset.fingerprint()
    if not tasks:
        raise UserError(
            f"{call.settings.data_dir} holds no task's data. `shortcut list tasks` says what each "
            "needs; unpack any archives."
        )
    return tasks, fingerprints, skipped


def _over_seeds(seeds: list[dict[str, Any]]) -> dict[str, Any]:
    values = {measure: [seed[measure] for seed in seeds] for measure in MEASURES}
    return {
        **{measure: sum(own) / len(own) for measure, own in values.items()},
        "intervals": {measure: confidence_interval(own) for measure, own in values.items()},
        "seeds": seeds,
    }


def _run_task(
    task: Task,
    settings: BenchmarkSettings,
    workspace: Workspace,
) -> Mapping[str, Any]:
    figures: dict[str, list[dict[str, Any]]] = {}
    for seed in settings.all_seeds:
        problem = _draw(task, settings, seed)
        title = f"{task.name}, seed {seed}"
        runner = TaskRunner(title, problem, settings, workspace, seed)
        for entry in filter(runner.admits, map(entry_named, settings.methods)):
            figures.setdefault(entry.name, []).append(runner.figures(entry))
    return {
        "kind": task.kind,
        "in_development": not task.is_kept,
        "network": settings.backbone if settings.uses_backbone else settings.network,
        "image_shape": list(problem.dataset.image_shape),
        "splits": {name: len(split) for name, split in problem.dataset.splits.items()},
        "methods": {name: _over_seeds(seeds) for name, seeds in figures.items()},
    }


def run_benchmark(call: Call[BenchmarkSettings]) -> Result:
    """Runs what the folder does not yet hold, and writes the tables."""
    started, settings = time.monotonic(), call.settings
    if "dataset" in call.chosen:
        raise UserError("benchmark does not take --dataset. Give your data's path in --tasks.")
    devices = open_devices(settings)
    tasks, fingerprints, skipped = _available(call)
    for name, reason in skipped.items():
        say(f"Skipped the task {name}. {reason}")
    with open_workspace(settings, devices, "benchmark", {"tasks": fingerprints}) as workspace:
        if finished := stored_result(workspace.folder):
            return finished
        results = {
            "evaluate_on": settings.evaluate_on,
            "seeds": list(settings.all_seeds),
            "labels": {name: entry_named(name).labels for name in settings.methods},
            "tasks": {
                name: _run_task(task, _settings_for(task, call), workspace)
                for name, task in tasks.items()
            },
            "skipped": skipped,
            "models": {},
        }
        return publish(workspace, results, benchmark_report(results), started)
