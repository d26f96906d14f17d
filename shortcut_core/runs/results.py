"""A finished run, and the statistics over its seeds."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.evaluation.intervals import confidence_interval
from shortcut_core.runs.temporary import TemporaryFolder, owner_of

DROP_IN = "drop_in.keras"
_REPR_CHARACTERS = 600
# Without allow-same-origin, the report's script cannot reach the notebook or its server.
_FRAME = (
    '<iframe title="Report" sandbox="allow-scripts allow-forms allow-downloads" '
    'style="width: 100%; height: 44rem; border: 1px solid #d8dee4" srcdoc="{page}"></iframe>'
)


@dataclass(frozen=True, repr=False)
class Result:
    """What a verb returns. As the last value of a notebook's cell, it shows its report.

    Attributes:
      folder: The run folder. With `out=False` it is temporary, and is deleted with the result.
      results: The content of the folder's results.json.
      summary: The main finding and the main table, as the command line prints them.
      exit_status: The status that the command line exits with.

    Example:
      result = shortcut_tools.train("photos/")
      print(result.summary, result.models["baseline"]["accuracy"])
    """

    folder: Path
    results: Mapping[str, Any]
    summary: str
    exit_status: int = 0
    _temporary: TemporaryFolder | None = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_temporary", owner_of(self.folder))

    def __repr__(self) -> str:
        place = "" if self._temporary else f" in {self.folder}"
        opening = textwrap.shorten(self.summary.partition("\n\n")[0], _REPR_CHARACTERS)
        return f"<{type(self).__name__}{place}: {opening}>"

    def _repr_html_(self) -> str | None:
        """The report, in a frame that keeps its styles and script apart from the notebook's."""
        if not self.report.is_file():
            return None
        return _FRAME.format(page=html.escape(self.report.read_text(encoding="utf-8")))

    @property
    def report(self) -> Path:
        """The path of report.html, which is self-contained and can be copied anywhere."""
        return self.folder / "report.html"

    @property
    def models(self) -> Mapping[str, Mapping[str, Any]]:
        """Each model's metrics by the model's name, as means over the seeds."""
        return self.results["models"]

    def model_folder(self, name: str) -> Path:
        """The folder models/NAME, which any verb takes as its `model`."""
        names = sorted(path.parent.name for path in self.folder.glob("models/*/model.keras"))
        if name not in names:
            raise UserError(
                f"This run has no model named {name!r}. It has {', '.join(names) or 'none'}."
            )
        return self.folder / "models" / name

    def load_model(self, name: str, drop_in: bool = False) -> Any:
        """Loads the Keras model of models/NAME, which maps float32 images in [0, 1] to logits.

        With `drop_in`, it has instead the input and output of the model that `fix` was given.
        """
        from shortcut_core.models.loaders.adapter import load_model

        return load_model(self.model_folder(name) / (DROP_IN if drop_in else "model.keras"))


def _mean(values: Sequence[Any]) -> Any:
    """Averages matching numbers in nested dicts and lists. A number that any seed lacks is None."""
    first = values[0]
    if all(value == first for value in values):
        return first
    if any(value is None for value in values) or isinstance(first, str | bool):
        return None
    if isinstance(first, Mapping):
        return {key: _mean([value.get(key) for value in values]) for key in _keys(values)}
    if isinstance(first, list):
        return [_mean(items) for items in zip(*values, strict=True)]
    return float(np.mean(values))


def _interval(values: Sequence[Any]) -> Any:
    """The interval over seeds of each number in nested dicts. Lists and texts have none."""
    if trees := [value for value in values if isinstance(value, Mapping)]:
        found = [value if isinstance(value, Mapping) else {} for value in values]
        return {key: _interval([tree.get(key) for tree in found]) for key in _keys(trees)}
    if all(isinstance(value, int | float) for value in values):
        return confidence_interval(values)
    return None


def _keys(trees: Sequence[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for tree in trees for key in tree))


def over_seeds(seeds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The `models`, `intervals` and `seeds` of results.json, from each seed's own results."""
    models = [seed["models"] for seed in seeds]
    return {"models": _mean(models), "intervals": _interval(models), "seeds": list(seeds)}
