"""What `fix` returns in Python. All of it is read from the run folder, so a resumed run has it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shortcut_core.config.data import DataConfig
from shortcut_core.runs.launch import Call
from shortcut_core.runs.prediction import Prediction
from shortcut_core.runs.results import Result
from shortcut_tools.evaluating.api import evaluate
from shortcut_tools.evaluating.result import Evaluation
from shortcut_tools.exporting.api import export

if TYPE_CHECKING:
    import keras
    import pandas as pd

    from shortcut_core.methods.fix.status import Status
    from shortcut_tools.exporting.result import ExportResult

_GROUP_COLUMNS = (
    *("class", "condition", "images", "baseline_accuracy", "accuracy", "low", "high"),
    *("rare", "too_small", "edited", "model"),
)


@dataclass(frozen=True)
class Verdict:
    """The conclusion of a repair.

    Attributes:
      status: repaired, likely_repaired, partly_repaired, not_repaired, undecided or no_shortcut.
        It is None for a run that was stored before `fix` had these.
      text: What was found, which model to use, and the next step.
    """

    status: "Status | None"
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class FixResult(Result):
    """What `fix` returns: a `Result` that knows which of its models to use.

    Any function that takes a model's path also takes this result, and then uses that model.

    Example:
      repair = shortcut_tools.fix(audit, deploy="mobilenet")
      print(repair.verdict.status, repair.groups)
      repair.export(format="onnx", int8=True)
    """

    call: Call[Any] | None = field(default=None, kw_only=True, compare=False)

    def __fspath__(self) -> str:
        return str(self.model_folder())

    @property
    def verdict(self) -> Verdict:
        """Whether the repair worked, as a `status` and as `text`."""
        return Verdict(self.results.get("verdict"), self.results["finding"])

    @property
    def model_name(self) -> str:
        """The model that the verdict says to use: `small` with `deploy`, and otherwise `fixed`.

        It is `baseline` if the repair did harm.
        """
        return self.results.get("use", "fixed")

    @cached_property
    def model(self) -> "keras.Model":
        """That model in Keras. It maps float32 images in [0, 1] to logits.

        It does not apply the threshold that `recall` sets. `predict` and the exports do.
        """
        return self.load_model(self.model_name)

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the model's outputs."""
        return list(self.results["data"]["classes"])

    @property
    def groups(self) -> "pd.DataFrame":
        """A DataFrame with a row for each class under each condition, empty if none was found.

        `accuracy` is that of the row's `model`, with a 95% interval from `low` to `high`.
        `baseline_accuracy` is on the same `images`, which took no part in choosing the repair.
        `rare` marks the groups that conflict with the shortcut, `too_small` those with too few
        images to judge, and `edited` those whose images were edited for lack of real ones.
        """
        import pandas as pd

        record = self.results["small"] if self.model_name == "small" else self.results
        proof = record.get("proof") or {}
        rows = [_group_row(group, proof) for group in proof.get("groups", ())]
        shares = dict.fromkeys(("baseline_accuracy", "accuracy", "low", "high"), float)
        return pd.DataFrame(rows, columns=_GROUP_COLUMNS).astype(shares)

    def model_folder(self, name: str | None = None) -> Path:
        """The folder models/NAME, by default that of the model to use."""
        return super().model_folder(name or self.model_name)

    def predict(self, images: Any, **settings: Any) -> list[Prediction]:
        """`shortcut_tools.predict` with the model to use."""
        from shortcut_tools import api

        return api.predict(self, images, **settings)

    def evaluate(self, data: Any, **settings: Any) -> Evaluation:
        """`shortcut_tools.evaluate` with the model to use. By default it keeps no run folder."""
        settings.setdefault("out", False)
        return evaluate(data, self, **settings)

    def export(self, data: Any = None, **settings: Any) -> "ExportResult":
        """`shortcut_tools.export` with the model to use, checked by default on the run's data."""
        if data is None and self.call and self.call.given:
            chosen = self.call.chosen
            data = self.call.given
            settings = {
                name: chosen[name] for name in chosen.keys() & DataConfig.names()
            } | settings
        return export(self, data, **settings)


def _group_row(group: dict[str, Any], proof: dict[str, Any]) -> dict[str, Any]:
    low, high = group["after"]["interval"] or (None, None)
    return group | {
        "images": group["after"]["images"],
        "baseline_accuracy": group["before"]["accuracy"],
        "accuracy": group["after"]["accuracy"],
        "low": low,
        "high": high,
        "edited": proof["edited"],
        "model": proof["model"],
    }
