"""What `evaluate` returns. Importing this loads neither TensorFlow nor pandas."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from shortcut_core.report.finding import Status
from shortcut_core.runs.results import Result

if TYPE_CHECKING:
    import pandas as pd

    from shortcut_core.monitoring.drift import Change

PREDICTIONS = "predictions.csv"


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
    """The result of `evaluate`. With labels, `models[NAME]` has that model's accuracy.

    Example:
      result = shortcut_tools.evaluate("today/", "run/models/fixed", out=False)
      print(result.drift, [change.sentence for change in result.changes["fixed"]])
    """

    @property
    def drift(self) -> Status:
        """Whether a change from the training images was "found", or "clear" or "not_checked"."""
        return self.results["drift"]

    @property
    def changes(self) -> dict[str, list["Change"]]:
        """For each model by name, the result of comparing each cue with its training images."""
        from shortcut_core.monitoring.drift import Change

        return {
            name: [Change(**change) for change in model["drift"]["changes"]]
            for name, model in self.models.items()
        }

    @property
    def groups(self) -> "pd.DataFrame":
        """Each model's accuracy in each group, with its 95% interval. Empty without labels."""
        import pandas as pd

        rows = [
            [name, g["class"], g["attributes"], g["images"], g["accuracy"], *g["interval"]]
            for name, model in self.models.items()
            for g in model.get("groups", ())
        ]
        header = ["model", "class", "condition", "images", "accuracy", "low", "high"]
        table = pd.DataFrame(rows, columns=header)
        table["condition"] = [", ".join(values.values()) for values in table["condition"]]
        return table

    @property
    def images(self) -> "pd.DataFrame":
        """Each model's answer for each image, as in the run folder's predictions.csv."""
        import pandas as pd

        table = pd.read_csv(self.folder / PREDICTIONS, dtype=str, keep_default_na=False)
        return table.astype({"probability": float})
