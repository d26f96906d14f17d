"""A finished run, and the statistics over its seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.evaluation.intervals import confidence_interval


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
        from shortcut_core.models.adapter import load_model

        return load_model(self.folder / "models" / name / "model.keras")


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
