"""From a folder of images to a named shortcut, a repaired model and the proof.

Each verb of the `shortcut` command is a function here.
"""

from typing import TYPE_CHECKING, Any

from shortcut_core.methods.registry import register_method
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

if TYPE_CHECKING:
    from shortcut_core.methods.estimator.classifier import RepairedClassifier

list = list_names  # The verb's own name. It is left out of __all__, as it hides a built-in.

__all__ = [
    "RepairedClassifier",
    "audit",
    "benchmark",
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
