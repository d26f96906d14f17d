"""model_card.json, in which `fix` leaves its verdict beside the model for `predict` to repeat."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.models.loaders.model_paths import beside_export

NAME = "model_card.json"


def write_card(path: Path, verdict: str, warning: str | None, facts: Mapping[str, Any]) -> None:
    """`warning` is the part of the verdict that anyone who uses the model should read."""
    files.write_json(path, {"verdict": verdict, "warning": warning, **facts})


def warning_of(model: Any) -> str | None:
    """That of --model's card, if it has one."""
    card = beside_export(model, NAME)
    if card is None or not card.is_file():
        return None
    try:
        warning = files.read_json(card)["warning"]
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{card} is damaged. Copy it again from the run folder.") from None
    return None if warning is None else str(warning)
