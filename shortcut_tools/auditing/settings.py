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
    """Which cues are checked, on how many images, and when the command fails."""

    command: ClassVar[str] = "shortcut"
    preset_families: ClassVar[tuple[str, ...]] = ("audit",)

    preset: str = execution("cpu", "smoke, cpu, or the path of a flag file.")
    seed: int = setting(0, "Seed of the sample, the folds and the swaps.", low=0)
    backbone: str | None = setting(
        None,
        "The pretrained network whose features measure backgrounds and patches, or none. Default: "
        "resnet18 for images over 64 px.",
    )
    cues: tuple[str, ...] = setting(
        (), "The cues to check, from `shortcut list cues`. Default: all."
    )
    sample_images: int = setting(
        SAMPLED_IMAGES, "How many images are searched for cues, sampled by class. 0: all.", low=0
    )
    swaps: int = setting(
        EDITED_IMAGES,
        "How many held-out images are edited to test a model on each cue. It is raised to 30 for "
        "each class.",
        low=20,
    )
    measure_all: bool = execution(
        True,
        "Measures the cues that were found in every image, and gives each a group and a weight. "
        "Turn it off to check a large dataset quickly.",
    )
    fail_above: float | None = execution(
        None,
        "Exits with status 3 if a finding is stronger than this, if no cue could be checked, or if "
        "a cue named in --cues could not be.",
        low=0,
        high=1,
    )
    allow: tuple[str, ...] = execution((), "Cues that do not fail --fail_above.")

    def __post_init__(self) -> None:
        super().__post_init__()
        from shortcut_core.audit.checks import checks_named  # --help need not wait for SciPy.

        for flag in ("cues", "allow"):
            object.__setattr__(self, flag, checks_named(getattr(self, flag)))

    @property
    def photo_size(self) -> int:
        """Frames and marks need the backbone's image size even when there is no backbone."""
        return BACKBONE_IMAGE_SIZE
