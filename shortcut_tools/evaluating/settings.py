"""The settings of `shortcut evaluate`."""

from dataclasses import dataclass
from typing import ClassVar

from shortcut_core.config.fields import execution, setting
from shortcut_core.config.model import UserModelConfig
from shortcut_core.config.settings import (
    BACKBONE_IMAGE_SIZE,
    MIN_GROUP_SIZE,
    NOT_IN_INSPECT,
    RunSettings,
)

CUES = ("exposure", "quality", "color", "conditions", "features")
_FOR_SPLITS = frozenset({"split_seed", "validation_fraction", "test_fraction"}) | NOT_IN_INSPECT


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(UserModelConfig, RunSettings):
    """How the images are read and grouped, and what fails a scheduled check."""

    command: ClassVar[str] = "shortcut"
    preset_families: ClassVar[tuple[str, ...]] = ("evaluate",)
    unused: ClassVar[frozenset[str]] = RunSettings.unused | _FOR_SPLITS | {"seed", "check_memory"}

    preset: str = execution("cpu", "The path of a flag file. The default, cpu, sets nothing.")
    min_group_size: int = setting(
        MIN_GROUP_SIZE, "A group of fewer images is listed, but is never the worst group.", low=1
    )
    fail_above: float | None = execution(
        None,
        "Exits with status 3 if the images have moved from the training images by more than this "
        "strength, or could not be checked. 0 fails on any change that is found.",
        low=0,
        high=1,
    )
    allow: tuple[str, ...] = execution(
        (), f"Changes that --fail_above lets pass: {', '.join(CUES)}.", choices=CUES
    )

    @property
    def photo_size(self) -> int:
        """The side of large images for a model that takes any size, as in `predict`."""
        return BACKBONE_IMAGE_SIZE
