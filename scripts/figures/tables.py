"""Reads the results files, and writes their figures as Markdown."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parents[2] / "results"
NOT_MEASURED = "Not measured."
Record = Mapping[str, Any]


@cache
def results(name: str) -> Record:
    """The contents of results/NAME.json, or nothing if there is no such file."""
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """The first `text_columns` are set to the left, and the others to the right."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    rules = "|".join("---" if n < text_columns else "--:" for n in range(len(header)))
    return "\n".join([lines[0], f"|{rules}|", *lines[1:]]) if lines[1:] else NOT_MEASURED


def figure(mean: float, interval: Sequence[float] | None = None, percent: bool = True) -> str:
    """A share, with half its interval if it has one."""
    parts = [mean, interval[1] - mean] if interval else [mean]
    return " ± ".join(f"{100 * part:z.1f}" if percent else f"{part:z.2f}" for part in parts)


def metric(run: Record, model: str, key: str, percent: bool = True, spread: bool = False) -> str:
    """A model's figure under a key such as `cue_share.color`, or "" if it has none.

    With `spread`, a mean over several seeds has its interval.
    """
    mean, interval = run["models"][model], run["intervals"][model]
    for part in key.split("."):
        mean, interval = (mean or {}).get(part), (interval or {}).get(part)
    if mean is None:
        return ""
    if key.endswith("mce"):  # These are percentages already.
        return f"{mean:.1f}"
    return figure(mean, interval if spread else None, percent)
