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
    """The search and the unified model, and the methods that are compared with them."""

    suppress_percent: float = setting(
        3.0, "The share of pixels that a round suppresses (p).", low=0.001, high=50
    )
    rounds: int = setting(3, "Rounds of suppression.", low=1, high=20)
    stop_ratio: float = setting(
        0.85, "A round counts while it keeps this share of the baseline's accuracy.", low=0, high=1
    )
    dominance_weight: float = setting(
        1.0, "Weight of the dominance loss, and of the Jacobian penalty.", low=0
    )
    dominance_ramp: float = setting(
        0.0, "The share of the steps over which that weight rises from 0.", low=0, high=1
    )
    dominance_ranking: str = setting(
        "gradient",
        "Ranks pixels by |D|, as the paper prints it; by |x * D|, which passes over black ones; or "
        "by the same with the logit's gradient for D.",
        choices=(*RANKINGS, "logit_times_input"),
    )
    unified_epochs: int | None = setting(
        None, "The unified model's epochs. 0: as --epochs.", low=0, unset=0
    )
    unified_batch_size: int | None = setting(
        None, "Its batch size. 0: as --batch_size.", low=0, unset=0
    )
    unified_optimizer: str | None = setting(
        None,
        "Its optimiser. same: as --optimizer.",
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
        15.0, "The share of patches that a round of divine_patches suppresses.", low=0.1, high=50
    )
    patches_rounds: int = setting(6, "Its rounds.", low=1, high=20)
    patches_hidden: str = setting(
        "after",
        "Whether it drops patches after the encoder, or hides them before it and encodes again.",
        choices=("after", "before"),
    )


@dataclass(frozen=True, kw_only=True)
class PlusConfig(Config):
    """The settings of divine_plus."""

    plus_percent: float = setting(
        12.0, "The most pixels (%) that divine_plus suppresses in an image.", low=0.001, high=100
    )
    plus_nudge: float = setting(0.1, "Its largest nudge to a pixel in [0, 1].", low=0, high=1)
    plus_scatter: float = setting(
        0.0, "The most pixels (%) that it zeroes at random in an image.", low=0, high=100
    )
    plus_blend: float = setting(
        0.0, "The most that another image shows through its altered views.", low=0, high=0.5
    )
    plus_plain: float = setting(1.0, "Weight of its plain view; the other two have 1.", low=0)
    plus_consistency: float = setting(1.0, "Weight of its views' divergence.", low=0)
    plus_without: str | None = setting(
        None,
        "A part that it leaves out, for ablations.",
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
