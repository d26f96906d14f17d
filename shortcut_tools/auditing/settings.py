"""The settings of `shortcut audit`."""

from dataclasses import dataclass
from typing import ClassVar

from shortcut_core.config.fields import execution, setting
from shortcut_core.config.model import UserModelConfig
from shortcut_core.config.settings import BACKBONE_IMAGE_SIZE, RunSettings
from shortcut_core.config.thresholds import EDITED_IMAGES, SAMPLED_IMAGES
from shortcut_core.config.words import WordsConfig


@dataclass(frozen=True, kw_only=True)
class AuditSettings(WordsConfig, UserModelConfig, RunSettings):
    """What is checked, on how many images, and what fails a user's CI."""

    command: ClassVar[str] = "shortcut"
    preset_families: ClassVar[tuple[str, ...]] = ("audit",)

    preset: str = execution("cpu", "smoke, cpu, or the path of a flag file.")
    seed: int = setting(0, "Seed of the sample, the folds and the swaps.", low=0)
    backbone: str | None = setting(
        None,
        "The pretrained network that looks at backgrounds and patches, or none. Default: resnet18 "
        "for images over 64 px.",
    )
    cues: tuple[str, ...] = setting(
        (), "The cues to check, from `shortcut list cues`. Default: all."
    )
    sample_images: int = setting(
        SAMPLED_IMAGES, "Pixels are checked in this many images, sampled by class. 0: all.", low=0
    )
    swaps: int = setting(
        EDITED_IMAGES,
        "Held-out images to edit for each cue, to test a model. At least 30 a class are.",
        low=20,
    )
    measure_all: bool = execution(
        True,
        "Measures the cues that were found in every image, and gives each a group and a weight. "
        "Turn it off to check a large dataset quickly.",
    )
    fail_above: float | None = execution(
        None,
        "Exits with status 3 if something stronger than this is found, if no cue could be checked, "
        "or if one that --cues names could not.",
        low=0,
        high=1,
    )
    allow: tuple[str, ...] = execution((), "Cues that --fail_above lets pass.")

    def __post_init__(self) -> None:
        super().__post_init__()
        from shortcut_core.audit.checks import checks_named  # --help need not wait for SciPy.

        for flag in ("cues", "allow"):
            object.__setattr__(self, flag, checks_named(getattr(self, flag)))

    @property
    def photo_size(self) -> int:
        """Frames and marks need this size too, so it holds without a backbone."""
        return BACKBONE_IMAGE_SIZE
