"""A finished run, and the statistics over its seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Result:
    folder: Path
    results: Mapping[str, Any]  # The content of results.json.
    summary: str  # The finding and the main table, as text.

    @property
    def models(self) -> Mapping[str, Mapping[str, Any]]:
        """Each model's metrics, as means over seeds."""
        return self.results["models"]

    def load_model(self, name: str) -> Any:
        """The exported Keras model: float32 images in [0, 1] to logits."""
        from shortcut_core.networks.adapter import load_model

        return load_model(self.folder / "models" / name / "model.keras")


def confidence_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean."""
    from scipy import stats

    if len(values) < 2:
        return None
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return [float(np.mean(values) - half), float(np.mean(values) + half)]


def _combined(trees: Sequence[Any], combine: Callable[[Sequence[float]], Any]) -> Any:
    """Combines matching numbers of nested dicts. One undefined value makes the result undefined."""
    if isinstance(trees[0], Mapping):
        return {key: _combined([tree[key] for tree in trees], combine) for key in trees[0]}
    return None if any(value is None for value in trees) else combine(trees)


def over_seeds(seeds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The `models`, `intervals` and `seeds` of results.json, from each seed's own results."""
    models = [seed["models"] for seed in seeds]
    return {
        "models": _combined(models, lambda values: float(np.mean(values))),
        "intervals": _combined(models, confidence_interval),
        "seeds": list(seeds),
    }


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
