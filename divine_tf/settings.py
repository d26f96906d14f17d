"""DIVINE's settings. Section and equation numbers throughout the package are the paper's."""

from dataclasses import dataclass
from typing import ClassVar

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import Config, execution, setting
from shortcut_core.config.model import UserModelConfig
from shortcut_core.config.settings import RunSettings, Settings
from shortcut_core.config.training import OPTIMIZERS

METHODS = ("baseline", "divine", "jacobian", "random", "ensemble", "augmix", "divine_plus")
RANKINGS = ("gradient", "gradient_times_input")
PLUS_PARTS = (
    "suppress",
    "nudge",
    "scatter",
    "blend",
    "restyle",
    "recolor",
    "consistency",
    "pacing",
)


@dataclass(frozen=True, kw_only=True)
class DivineConfig(Config):
    """The settings of DIVINE, and of the methods that it is compared with."""

    suppress_percent: float = setting(
        3.0, "The percentage of pixels that each round suppresses (p).", low=0.001, high=50
    )
    rounds: int = setting(3, "Rounds of suppression.", low=1, high=20)
    stop_ratio: float = setting(
        0.85,
        "The unified model uses rounds until one falls below this share of the baseline's "
        "validation accuracy.",
        low=0,
        high=1,
    )
    dominance_weight: float = setting(
        1.0, "Weight of the dominance loss, and of the Jacobian penalty.", low=0
    )
    dominance_ramp: float = setting(
        0.0,
        "The share of the training steps over which --dominance_weight rises from 0.",
        low=0,
        high=1,
    )
    dominance_ranking: str = setting(
        "gradient",
        "How pixels are ranked. gradient is the paper's |D|. gradient_times_input is |x * D|, "
        "which skips black pixels. logit_times_input is |x| times the gradient of the logit.",
        choices=(*RANKINGS, "logit_times_input"),
    )
    unified_epochs: int | None = setting(
        None, "The unified model's epochs. 0: as --epochs.", low=0, unset=0
    )
    unified_batch_size: int | None = setting(
        None, "The unified model's batch size. 0: as --batch_size.", low=0, unset=0
    )
    unified_optimizer: str | None = setting(
        None,
        "The unified model's optimiser. same: as --optimizer.",
        choices=("same", *OPTIMIZERS),
        unset="same",
    )
    ensemble_size: int = setting(3, "Baselines in the ensemble method.", low=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rounds * self.suppress_percent > 100:
            raise UserError(
                "--rounds times --suppress_percent is over 100% of the pixels. Lower one."
            )


@dataclass(frozen=True, kw_only=True)
class PatchesConfig(Config):
    """The settings of divine_patches."""

    patches_percent: float = setting(
        15.0, "The percentage of patches that each round of divine_patches drops.", low=0.1, high=50
    )
    patches_rounds: int = setting(6, "Rounds of suppression in divine_patches.", low=1, high=20)


@dataclass(frozen=True, kw_only=True)
class PlusConfig(Config):
    """The settings of divine_plus."""

    plus_percent: float = setting(
        12.0,
        "The largest percentage of an image's pixels that divine_plus replaces.",
        low=0.001,
        high=100,
    )
    plus_nudge: float = setting(
        0.1, "The largest adversarial step in the noisy view, for pixels in [0, 1].", low=0, high=1
    )
    plus_scatter: float = setting(
        0.0, "The largest percentage of pixels zeroed at random in the noisy view.", low=0, high=100
    )
    plus_blend: float = setting(
        0.0, "The largest weight of another image blended into the altered views.", low=0, high=0.5
    )
    plus_plain: float = setting(
        1.0, "The original view's weight in the loss. The two altered views have 1.", low=0
    )
    plus_consistency: float = setting(
        1.0, "The weight of the Jensen-Shannon divergence between the views.", low=0
    )
    plus_without: str | None = setting(
        None,
        "A part of divine_plus to leave out, for ablations.",
        choices=("nothing", *PLUS_PARTS),
        unset="nothing",
    )


@dataclass(frozen=True, kw_only=True)
class DivineSettings(PlusConfig, DivineConfig, Settings):
    """Every flag of the `divine` command, as a keyword.

    Example:
      DivineSettings(rounds=2, methods="baseline,divine").identity()
    """

    command: ClassVar[str] = "divine"

    methods: tuple[str, ...] = setting(
        ("baseline", "divine", "jacobian", "random"),
        "What to train and compare. The baseline is always among them.",
        choices=METHODS,
    )
    strict_images: int | None = setting(
        2000,
        "Test images for own-gradient suppression and for audits. 0 takes all.",
        low=0,
        unset=0,
    )
    corruptions: bool = setting(True, "Runs the corruption benchmark.")
    corruption_images: int | None = setting(
        500, "Test images for each corruption and severity. 0 takes all.", low=0, unset=0
    )
    corruption_dir: str = execution(
        "", "Where the official corruption sets lie. Default: --data_dir."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "methods", tuple(dict.fromkeys(("baseline", *self.methods))))


@dataclass(frozen=True, kw_only=True)
class DivineAuditSettings(DivineSettings):
    """The flags of `divine audit`, which trains nothing."""

    unused: ClassVar[frozenset[str]] = frozenset(DivineSettings.names()) - {
        *RunSettings.flag_names(),
        *UserModelConfig.names(),
        *("min_group_size", "strict_images", "corruptions", "corruption_images", "corruption_dir"),
    }
