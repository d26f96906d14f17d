"""Figures of results.json, as tables show them."""

from collections.abc import Mapping
from typing import Any


def look_up(tree: Any, *path: str) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def cell(results: Mapping[str, Any], *path: str, scale: float = 100, digits: int = 1) -> str:
    """A metric as a table shows it, with the half-width of its interval if there is one."""
    mean, interval = (look_up(results.get(key), *path) for key in ("models", "intervals"))
    if mean is None:
        return "n/a"
    spread = f" ± {scale * (interval[1] - mean):.{digits}f}" if interval else ""
    return f"{scale * mean:.{digits}f}{spread}"
