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
        (),
        "Cues, or phrases such as 'a cartoon', that are not part of the class. Only these are "
        "removed. Default: the cues that the evidence shows to be shortcuts.",
    )
    allow: tuple[str, ...] = setting(
        (), "Cues or phrases that the model may use, and that are not removed."
    )
    repairs: tuple[str, ...] = setting(
        (), "The repairs to try, from `shortcut list methods`. Default: all that apply."
    )
    max_cost: float | None = setting(
        None,
        "Points of accuracy that the repair may cost on images that share the shortcut. "
        "Default: no limit.",
        low=0,
        high=100,
        unset="",
    )
    sample_images: int = setting(
        SAMPLED_IMAGES, "How many training images are audited. 0 takes all.", low=0
    )
    repair_images: int = setting(
        30_000,
        "The most training images that a repaired last layer learns from. Those that go against "
        "the shortcut come first. 0 takes all.",
        low=0,
    )
    ask: int = setting(
        30, "The most labels of --unlabeled images to ask for, in rounds of ten.", low=0
    )
    repair_swaps: int = setting(
        400, "How many images with a swapped cue a new last layer learns from.", low=10
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.remove or self.allow:
            self._check_cues()

    def _check_cues(self) -> None:
        from shortcut_core.audit.checks import checks_named
        from shortcut_core.cues.registry import CUES
        from shortcut_core.encoders.vocabulary import FAMILIES
        from shortcut_core.leaks.registry import LEAKS

        known = {phrase for family in FAMILIES for phrase in family.phrases}
        known |= {phrase.lower() for phrase in self.words} - {*CUES}
        for flag in ("remove", "allow"):
            items = [" ".join(item.lower().split()) for item in getattr(self, flag)]
            phrases = [item for item in items if " " in item or item in known]
            cues = checks_named([item for item in items if item not in phrases])
            object.__setattr__(self, flag, (*cues, *dict.fromkeys(phrases)))
        if both := sorted(set(self.remove) & set(self.allow)):
            raise UserError(f"{both[0]} is in both --remove and --allow. Keep it in one.")
        if leaks := [name for name in self.remove if name in LEAKS and name not in CUES]:
            raise UserError(
                f"No training removes {leaks[0]}. Delete the images that `shortcut audit` lists."
            )
        words = {phrase.lower(): phrase for phrase in (*self.remove, *self.words)}
        object.__setattr__(self, "words", tuple(w for w in words.values() if w not in CUES))
