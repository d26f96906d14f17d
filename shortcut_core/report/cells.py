"""Formats figures and names for the cells of tables."""

import re
from collections.abc import Mapping
from typing import Any


def look_up(tree: Any, *path: str) -> Any:
    """The value at a path of keys, or None."""
    for key in path:
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def cell(results: Mapping[str, Any], *path: str, scale: float = 100, digits: int = 1) -> str:
    """A metric as a table shows it, with the half-width of its interval if there is one."""
    mean, interval = (look_up(results.get(key), *path) for key in ("models", "intervals"))
    if mean is None:
        return "n/a"
    spread = f" ± {scale * (interval[1] - mean):z.{digits}f}" if interval else ""
    return f"{scale * mean:z.{digits}f}{spread}"


def as_text(cell: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    formula = re.match(r"\s*[=+\-@].", cell, re.DOTALL) and not re.fullmatch(r"[+-][\d.]+", cell)
    return f"'{cell}" if formula else cell
