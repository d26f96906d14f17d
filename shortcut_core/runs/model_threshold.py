"""Finds the decision threshold that --model carries."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shortcut_core.base.errors import UserError
from shortcut_core.models import threshold
from shortcut_core.models.loaders.model_paths import beside_export
from shortcut_core.models.threshold import Threshold

if TYPE_CHECKING:
    from shortcut_core.models.loaders.user_model import UserModel


def threshold_of(source: Any, model: "UserModel", classes: Sequence[str]) -> Threshold | None:
    """The model's threshold, if it has one.

    `classes` names its outputs as the caller will, which may differ from its own names.
    """
    stored = model.threshold or Threshold.load(beside_export(source, threshold.FILE))
    if stored is None:
        return None
    own = list(model.classes or classes)
    if stored.label not in own:
        raise UserError(
            f"The model's threshold is for {stored.label!r}, which is not one of its classes. "
            "Copy the model again from the run folder."
        )
    return Threshold(classes[own.index(stored.label)], stored.value)


def threshold_sentence(rule: Threshold) -> str:
    """Tells a reader why the label is not always the likeliest class."""
    return (
        f"The model's threshold applies: an image is labelled {rule.label!r} if that class's "
        f"probability is at least {rule.value:.3g}."
    )
