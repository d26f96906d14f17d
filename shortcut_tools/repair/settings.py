"""The settings of `shortcut fix`."""

from dataclasses import dataclass

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import Config, setting
from shortcut_core.cues.registry import CUES
from shortcut_tools.settings import ToolSettings


@dataclass(frozen=True, kw_only=True)
class RepairConfig(Config):
    """What is repaired, and at what cost."""

    remove: tuple[str, ...] = setting(
        (), "Removes just these cues. Default: those that the audit finds.", choices=tuple(CUES)
    )
    allow: tuple[str, ...] = setting(
        (), "Cues that are fair to use, and are left alone.", choices=tuple(CUES)
    )
    max_cost: float | None = setting(
        None,
        "Points of accuracy on ordinary images that the repair may cost. Default: from 0.5 up, "
        "by the cue's strength; no limit with --remove, --groups or --examples.",
        low=0,
        high=100,
        unset="",
    )
    sample_images: int = setting(1200, "How many training images are audited. 0 takes all.", low=0)
    repair_swaps: int = setting(
        400, "Images with a cue swapped that a new last layer learns from.", low=10
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if both := sorted(set(self.remove) & set(self.allow)):
            raise UserError(f"{both[0]} is in both --remove and --allow. Keep it in one.")
        if "duplicates" in self.remove:
            raise UserError(
                "No training removes duplicates. Delete the copies that `shortcut audit` lists."
            )


@dataclass(frozen=True, kw_only=True)
class FixSettings(RepairConfig, ToolSettings):
    """The settings of `fix`, less those of the methods."""

    examples: str = setting(
        "",
        "A few labelled images of the kind that goes wrong, or marks.csv from the audit's page.",
        changes_results=False,  # Their fingerprint stands for them, so they may move.
    )
    proof_images: int = setting(
        120, "Held-out images on which the main cue is swapped, before and after.", low=30
    )
