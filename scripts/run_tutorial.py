"""Runs the `shortcut` commands of docs/tutorial.md, and records what they print.

usage: python scripts/solar_cells.py && python scripts/run_tutorial.py

Run both in an empty folder. This writes results/tutorial-solar.json and docs/tutorial.png, and
write_figures.py then puts the output into the tutorial. A second run resumes the first one's runs.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from shortcut_core.base.files import read_json, write_json
from shortcut_core.evaluation.intervals import wilson_interval

ROOT = Path(__file__).parents[1]
FIX_RUN = Path("runs/fix")


def tutorial_commands() -> list[str]:
    """The lines of the tutorial's shell blocks that start with `shortcut`."""
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    shell = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    return [line for line in shell.splitlines() if line.startswith("shortcut ")]


def run(command: str) -> dict[str, Any]:
    """Runs one command in the working folder. Status 3 is a failed check, and not an error."""
    words = [sys.executable, str(ROOT / "scripts/shortcut_main.py"), *shlex.split(command)[1:]]
    done = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode not in (0, 3):
        sys.exit(f"{command} ended with status {done.returncode}.")
    return {"command": command, "output": done.stdout.strip(), "status": done.returncode}


def accuracy_by_wafer() -> list[dict[str, Any]]:
    """Each model's accuracy for each class and true kind of wafer, with no threshold applied."""
    answers, wafers = pd.read_csv(FIX_RUN / "predictions.csv"), pd.read_csv("wafers.csv")
    wafer_of = {Path(row.path).name: row.wafer for row in wafers.itertuples()}
    test = answers[answers["split"] == "test"]
    test = test.assign(
        wafer=[wafer_of[Path(path).name] for path in test["path"]],
        right=test["label"] == test["answer"],
    )
    return [
        {
            "model": model,
            "class": label,
            "wafer": wafer,
            "images": len(right),
            "accuracy": float(right.mean()),
            "interval": wilson_interval(int(right.sum()), len(right)),
        }
        for (model, label, wafer), right in test.groupby(["model", "label", "wafer"])["right"]
    ]


def draw_groups(groups: pd.DataFrame, path: Path) -> None:
    """A bar for each model's accuracy in each group, with its 95% interval."""
    figure = Figure((7.5, 3.4), layout="constrained")
    axes = figure.add_subplot(ylabel="accuracy on test cells (%)", ylim=(0, 100))
    width = 0.8 / groups["model"].nunique()
    for number, (name, own) in enumerate(groups.groupby("model")):
        accuracy = 100 * own["accuracy"].to_numpy()
        errors = np.abs(100 * np.array(own["interval"].tolist()).T - accuracy)
        places = np.arange(len(own)) + (number + 0.5) * width - 0.4
        axes.bar(places, accuracy, width, yerr=errors, ecolor="0.3", label=f"models/{name}")
    axes.set_xticks(range(len(own)), own["class"] + ", " + own["wafer"])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    """Records each command's output, and the figures behind the chart."""
    commands = [run(command) for command in tutorial_commands()]
    groups, machine = accuracy_by_wafer(), read_json(FIX_RUN / "results.json")["cost"]["machine"]
    record = {"commands": commands, "groups": groups, "machine": machine}
    write_json(ROOT / "results/tutorial-solar.json", record)
    draw_groups(pd.DataFrame(groups), ROOT / "docs/tutorial.png")


if __name__ == "__main__":
    main()
