"""Finds the shortcut in a set of images, trains a model without it, and measures the difference.

Each verb of the `shortcut` command is a function here.
"""

from typing import TYPE_CHECKING, Any

from shortcut_core.methods.registry import register_method
from shortcut_core.report.finding import Finding
from shortcut_core.runs.prediction import Prediction
from shortcut_tools.api import (
    audit,
    benchmark,
    fix,
    inspect,
    list_names,
    predict,
    register_cue,
    train,
)
from shortcut_tools.auditing.result import AuditResult
from shortcut_tools.evaluating.api import evaluate
from shortcut_tools.evaluating.result import Evaluation
from shortcut_tools.exporting.api import export
from shortcut_tools.exporting.result import ExportResult
from shortcut_tools.fixing.result import FixResult, Verdict

if TYPE_CHECKING:
    from shortcut_core.methods.estimator.classifier import RepairedClassifier

list = list_names  # The verb's own name. It is left out of __all__, as it hides a built-in.

__all__ = [
    "AuditResult",
    "Evaluation",
    "ExportResult",
    "Finding",
    "FixResult",
    "Prediction",
    "RepairedClassifier",
    "Verdict",
    "audit",
    "benchmark",
    "evaluate",
    "export",
    "fix",
    "inspect",
    "list_names",
    "predict",
    "register_cue",
    "register_method",
    "train",
]


def __getattr__(name: str) -> Any:
    """Imports scikit-learn only when the estimator is asked for, so that --help stays quick."""
    if name != "RepairedClassifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from shortcut_core.methods.estimator.classifier import RepairedClassifier

    return RepairedClassifier
