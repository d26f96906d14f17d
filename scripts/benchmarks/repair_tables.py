"""Writes the tables of docs/benchmark.md, repair.md and tutorial.md from the results files.

    python scripts/benchmarks/repair_tables.py

A table lies between the lines `<!-- NAME -->` and `<!-- end -->`.
"""

import re
from pathlib import Path
from typing import Any

from shortcut_core.base.files import read_json
from shortcut_core.report.page import Table
from shortcut_tools.benchmark import tables
from shortcut_tools.benchmark.artefacts import ARTEFACTS
from shortcut_tools.benchmark.entries import STANDARD
from shortcut_tools.benchmark.tasks import all_tasks

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "docs" / f"{name}.md" for name in ("benchmark", "repair", "tutorial")]


def markdown(table: Table) -> str:
    """The table without its caption."""
    rules = [":--" if n < table.text_columns else "--:" for n in range(len(table.header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (table.header, rules, *table.rows))


def _benchmark() -> dict[str, Any]:
    """The runs in results/benchmark, one a task, as if one command had made them."""
    paths = [ROOT / "results" / "benchmark" / f"{name}.json" for name in all_tasks()]
    runs = [read_json(path) for path in paths if path.exists()]
    labels = {name: seen for run in runs for name, seen in run["labels"].items()}
    return {
        "tasks": {name: task for run in runs for name, task in run["tasks"].items()},
        "labels": {name: labels[name] for name in STANDARD if name in labels},
    }


def _won_back(results: Any) -> Table:
    def entries(percent: int, method: str, on_pacs: str) -> dict[str, str]:
        names = {f"{name}_{percent}": method for name in ARTEFACTS} | {f"pacs_{percent}": on_pacs}
        return {task: entry for task, entry in names.items() if task in results["tasks"]}

    most, every = entries(95, "fix", "fix"), entries(100, "fix", "fix+examples")
    sets = {
        "`fix`, 95% of a class has the cue": most,
        "`fix`, 100% (20 examples for PACS)": every,
        "`fix`, both together": most | every,
        "`fix --groups`, 95%": entries(95, "fix+groups", "fix+groups"),
    }
    rows = []
    for title, chosen in sets.items():
        each = [tables.won_back(results, {task: entry}) for task, entry in chosen.items()]
        ratios = [ratio for ratio in each if ratio is not None]
        shares = (tables.won_back(results, chosen), sum(ratios) / len(ratios))
        rows.append([title, str(len(chosen)), *(f"{share:.0%}" for share in shares)])
    return Table("", ["", "tasks", "of the summed loss", "mean of the tasks' shares"], rows)


def _some(results: Any, *tasks: str) -> Table:
    table = tables.task_table(results, [task for task in tasks if task in results["tasks"]])
    return Table("", table.header, [row for row in table.rows if row[2] == "classes"], 3)


def _tutorial(results: Any) -> Table:
    table = tables.task_table(results, ["bar_resnet18"])
    rows = [[row[1], *row[3:]] for row in table.rows if row[1] in ("baseline", "fix")]
    return Table("", ["", "worst class", "test", "validation"], rows)


def blocks() -> dict[str, str]:
    """What goes under each name."""
    results = _benchmark()
    made = {
        "means": tables.mean_table(results),
        "classes": tables.worst_group_table(results, "classes"),
        "groups": tables.worst_group_table(results, "groups"),
        "examples": tables.worst_group_table(results, "examples"),
        "won back": _won_back(results),
        "bar": _some(results, "bar_resnet18", "bar_dinov2"),
        "digits": _some(results, "colored_mnist_1", "colored_mnist_5"),
        "no shortcut": _some(results, "no_shortcut", "noisy_labels"),
        "two cues": tables.gap_table(results, "two_cues"),
        "tutorial": _tutorial(results),
    }
    verdict = read_json(ROOT / "results" / "fix-colored-digits.json")["finding"]
    return {name: markdown(table) for name, table in made.items()} | {"verdict": f"> {verdict}"}


def filled(page: str) -> str:
    """The page with every table as the results files give it."""
    known = blocks()
    return re.sub(
        r"<!-- ([a-z ]+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n{known[match[1]]}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
