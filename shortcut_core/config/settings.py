"""All the settings of a command, as one class that inherits from the small configurations."""

from dataclasses import dataclass
from typing import ClassVar

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.config.fields import execution, setting
from shortcut_core.config.model import ModelConfig
from shortcut_core.config.runtime import ONLY_IN_TRAINING, RuntimeConfig
from shortcut_core.config.training import TrainConfig

BACKBONE_IMAGE_SIZE = 224
MIN_GROUP_SIZE = 10
NOT_IN_INSPECT = frozenset({"evaluate_on", "max_train_images", "max_test_images"})
"""Settings of the data that apply only after it has been read and split."""


@dataclass(frozen=True, kw_only=True)
class RunSettings(RuntimeConfig, DataConfig):
    """What every verb that writes a run folder takes."""

    # Audits use one device.
    unused: ClassVar[frozenset[str]] = (ONLY_IN_TRAINING - {"check_memory"}) | {"strategy"}
    command: ClassVar[str] = ""
    preset_families: ClassVar[tuple[str, ...]] = ()
    """The prefixes of the names of the verb's flag files. Later ones override earlier ones."""

    preset: str = execution(
        "cpu", "A set of defaults: smoke, cpu, paper, best, or the path of a flag file."
    )
    out: str = execution(
        "", "The run folder. Default: a folder under runs/ that is named after the settings."
    )
    seed: int = setting(0, "The seed of the initial weights, the data order and any noise.", low=0)


@dataclass(frozen=True, kw_only=True)
class Settings(TrainConfig, ModelConfig, RunSettings):
    """What every verb that trains takes."""

    unused: ClassVar[frozenset[str]] = frozenset()
    keeps_pretrained_head: ClassVar[bool] = True
    photo_backbone: ClassVar[str | None] = None
    """The backbone for images over 64 px, when the user has chosen no network."""

    seeds: int = setting(
        1, "Repeats the run with this many seeds, for confidence intervals.", low=1
    )
    min_group_size: int = setting(
        MIN_GROUP_SIZE,
        "A group with fewer images than this is listed, but never counts as the worst group.",
        low=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.uses_backbone and self.pretrained:
            raise UserError("Give either --backbone or --pretrained, not both.")

    @property
    def trains_on_pixels(self) -> bool:
        """Whether cached features cannot be used, so that every step runs the backbone."""
        return self.finetune or bool(self.augment)

    @property
    def all_seeds(self) -> range:
        """The seeds that the run repeats with."""
        return range(self.seed, self.seed + self.seeds)

    @property
    def photo_size(self) -> int:
        """The side that large images, or images of mixed sizes, get without --image_size."""
        if self.uses_backbone or (self.backbone is None and self.photo_backbone):
            return BACKBONE_IMAGE_SIZE
        return super().photo_size
