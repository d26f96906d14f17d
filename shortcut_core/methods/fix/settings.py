"""The settings of a repair. Importing this loads neither TensorFlow nor SciPy."""

from dataclasses import dataclass

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import setting
from shortcut_core.config.thresholds import SAMPLED_IMAGES
from shortcut_core.config.words import WordsConfig


@dataclass(frozen=True, kw_only=True)
class RepairConfig(WordsConfig):
    """What is repaired, and at what cost."""

    remove: tuple[str, ...] = setting(
        (), "Removes just these cues. Default: those that the audit finds."
    )
    allow: tuple[str, ...] = setting((), "Cues that are fair to use, and are left alone.")
    repairs: tuple[str, ...] = setting(
        (), "The repairs that compete, from `shortcut list methods`. Default: all that apply."
    )
    max_cost: float | None = setting(
        None,
        "Points of accuracy on ordinary images that the repair may cost. Default: from 0.5 up, "
        "by the cue's strength; no limit with --remove, --groups or --examples.",
        low=0,
        high=100,
        unset="",
    )
    sample_images: int = setting(
        SAMPLED_IMAGES, "How many training images are audited. 0 takes all.", low=0
    )
    repair_swaps: int = setting(
        400, "Images with a cue swapped that a new last layer learns from.", low=10
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.remove or self.allow:
            self._check_cues()

    def _check_cues(self) -> None:
        from shortcut_core.audit.checks import checks_named
        from shortcut_core.cues.registry import CUES

        for flag in ("remove", "allow"):
            object.__setattr__(self, flag, checks_named(getattr(self, flag)))
        if both := sorted(set(self.remove) & set(self.allow)):
            raise UserError(f"{both[0]} is in both --remove and --allow. Keep it in one.")
        if leaks := [name for name in self.remove if name not in CUES]:
            raise UserError(
                f"No training removes {leaks[0]}. Delete the images that `shortcut audit` lists."
            )
