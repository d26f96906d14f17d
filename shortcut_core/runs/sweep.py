"""Runs one experiment for each value of a setting. Stages that do not change are done once."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import list_items
from shortcut_core.config.presets import refuse_unknown
from shortcut_core.config.settings import Settings
from shortcut_core.report.cells import cell, look_up
from shortcut_core.report.page import Block, Picture, Report, Section, Table
from shortcut_core.report.plots import line_charts
from shortcut_core.runs.experiment import Experiment, run_experiment
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import Inputs, load_inputs, open_workspace, publish
from shortcut_core.runs.results import Result

S = TypeVar("S", bound=Settings)
Measures = Mapping[str, tuple[str, ...]]
"""By column title, the keys of a figure in a model's results. The first is the main measure."""


def run_sweep(
    call: Call[S],
    over: str,
    values: Sequence[Any] | str,
    experiment: Callable[[Inputs], Experiment],
    measures: Callable[[Mapping[str, Any]], Measures],
    more_pictures: Callable[[Mapping[str, Any]], Sequence[Picture]] = lambda runs: (),
) -> Result:
    """Runs the experiment for each of the `values` of the setting `over`, and compares them."""
    over, base, kind = over.lstrip("-"), call.settings, type(call.settings)
    refuse_unknown([over], kind)
    if over not in base.identity():
        raise UserError(
            f"--{over} cannot be swept. Choose a setting of the method or its training."
        )
    texts = list_items("values", values) if isinstance(values, str) else map(str, values)
    variants = {v: call.settings_with(**{over: v}) for text in texts if (v := text.strip())}
    if not variants:
        raise UserError("--values is empty. Give values separated by commas.")
    inputs = load_inputs(call, verb="sweep", split=lambda dataset, _: dataset)
    fingerprints = {"data": inputs.dataset.fingerprint(), "sweep": [over, *variants]}
    with open_workspace(inputs.settings, inputs.devices, "sweep", fingerprints) as workspace:
        runs: dict[str, dict[str, Any]] = {}
        for value, variant in variants.items():
            folder = workspace.folder / re.sub(r"[^\w.=+-]", "_", f"{over}={value}")
            settings = dataclasses.replace(
                variant, out=str(folder), stage_dir=str(workspace.stage_folder)
            )
            own = load_inputs(dataclasses.replace(call, settings=settings), inputs)
            results = run_experiment(experiment(own)).results
            runs[value] = {k: results[k] for k in ("models", "intervals")} | {"folder": folder.name}
        report = _report(over, runs, measures(next(iter(runs.values()))), more_pictures(runs))
        models = {
            f"{name}, {over}={v}": m for v, run in runs.items() for name, m in run["models"].items()
        }
        return publish(
            workspace, {"over": over, "models": models, "runs": runs}, report, inputs.started
        )


def _report(
    over: str, runs: Mapping[str, Any], measures: Measures, pictures: Sequence[Picture]
) -> Report:
    points = [(value, name) for value, run in runs.items() for name in run["models"]]
    rows = [[v, n, *(cell(runs[v], n, *path) for path in measures.values())] for v, n in points]
    panels: dict[str, dict[str, tuple[list[str], list[float]]]] = {}
    for title, path in measures.items():
        for value, name in points:
            if (score := look_up(runs[value]["models"], name, *path)) is not None:
                x, y = panels.setdefault(f"{title} (%)", {}).setdefault(name, ([], []))
                x.append(value)
                y.append(100 * score)
    title, path = next(iter(measures.items()))
    value, name = max(points, key=lambda p: look_up(runs[p[0]]["models"], p[1], *path) or 0)
    finding = (
        f"The highest {title} is {cell(runs[value], name, *path)}%, for {name} at {over}={value}."
    )
    blocks: list[Block] = [
        Table("Results (%)", [over, "model", *measures], rows, 2),
        line_charts(f"Each measure by {over}.", over, panels),
        *pictures,
        "Each run has its own report. To choose a value, sweep with --evaluate_on=validation.",
    ]
    return Report(f"Sweep over {over}", finding, [Section("Results", blocks)])
