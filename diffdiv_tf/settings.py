"""DiffDiv's settings. Section and equation numbers throughout the package are the paper's."""

from dataclasses import dataclass
from typing import ClassVar

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import Config, execution, setting
from shortcut_core.config.settings import RunSettings, Settings

CONDITIONS = ("baseline", "ood", "diffusion", "blind")
OBJECTIVES = ("div", "cross", "kl", "l1", "l2")
ASPECTS = (
    "color",
    "tone",
    "size",
    "angle",
    "top",
    "bottom",
    "center",
    "border",
    "texture",
)
BLIND_SPOTS = (
    "color+size+angle",
    "color+tone+bottom",
    "color+angle",
    "color+tone+top",
    "color+size",
    "color+tone+border",
    "border",
    "top",
    "bottom",
)


@dataclass(frozen=True, kw_only=True)
class HeadsConfig(Config):
    """The settings of diffdiv_heads."""

    heads: int = setting(
        8, "The number of linear heads that diffdiv_heads trains.", low=2, high=100
    )
    heads_gamma: float = setting(5.0, "The weight of the heads' disagreement objective.", low=0)
    heads_fidelity: int = setting(
        300, "Training steps of the diffusion model of features in diffdiv_heads.", low=0
    )


@dataclass(frozen=True, kw_only=True)
class DiffDivConfig(Config):
    """The ensemble, the diffusion model, and the choice of its fidelity."""

    members: int = setting(16, "Models in the ensemble.", low=2, high=1000)
    objective: str = setting("div", "The disagreement objective.", choices=OBJECTIVES)
    gamma: float | None = setting(
        None,
        "The objective's weight. -1 uses --gamma_div, --gamma_kl and so on.",
        low=-1,
        unset=-1.0,
    )
    gamma_div: float = setting(5.0, "The default weight of div.", low=0)
    gamma_cross: float = setting(0.2, "The default weight of cross.", low=0)
    gamma_kl: float = setting(0.2, "The default weight of kl.", low=0)
    gamma_l1: float = setting(1.0, "The default weight of l1.", low=0)
    gamma_l2: float = setting(2.0, "The default weight of l2.", low=0)
    counterfactuals: int = setting(
        3000, "The number of synthetic or real images that members disagree on.", low=1
    )
    blind_spots: tuple[str, ...] = setting(
        BLIND_SPOTS,
        "For the blind condition: the aspects to randomise in each member's images, one entry for "
        "each member, repeated as needed. Join several aspects with +. "
        f"From: {', '.join(ASPECTS)}.",
    )
    group_size: int | None = execution(
        None,
        "How many members' gradients are computed at once. 0: as many as fit in memory.",
        low=0,
        unset=0,
    )
    place_members: bool = execution(
        False, "Puts different members on each device, instead of splitting each batch."
    )

    unet: str = setting(
        "small", "The denoiser's size. The paper's has 9M weights.", choices=("small", "paper")
    )
    diffusion_size: int | None = setting(
        None, "The diffusion model's image size, if smaller than the classifier's.", low=0, unset=0
    )
    diffusion_batch_size: int = setting(32, "Images in a step of diffusion training.", low=1)
    diffusion_learning_rate: float = setting(1e-3, "The denoiser's learning rate.", low=1e-12)
    weight_cap: float | None = setting(
        None,
        "Caps the weight that the diffusion loss gives to low noise levels. 0: no cap.",
        low=0,
        unset=0.0,
    )
    noise_bias: float = setting(
        0.0, "Above 0, the denoiser trains more often at high noise levels.", low=0
    )
    ddim_steps: int = setting(250, "Steps of the sampler.", low=1, high=1000)
    solver: str = setting(
        "ddim",
        "The sampler. ddim is the paper's; multistep needs about half the steps.",
        choices=("ddim", "multistep"),
    )
    fidelities: tuple[int, ...] = setting(
        (300, 600, 1200, 2400),
        "The fidelities to choose among. A fidelity is a length of diffusion training.",
        low=1,
    )
    fidelity_unit: str = setting("steps", "The unit of a fidelity.", choices=("steps", "epochs"))
    fidelity: int | None = setting(
        None,
        "The length of diffusion training to use. 0 chooses among --fidelities.",
        low=0,
        unset=0,
    )
    keep_fidelities: bool = setting(
        False, "With --fidelity, also reports samples at each of --fidelities (Figure 3)."
    )
    ood_share: float | None = setting(
        None,
        "How many real images the ood condition disagrees on, as a share of the training set. "
        "0 uses --counterfactuals.",
        low=0,
        unset=0.0,
    )
    trial_members: int = setting(
        8, "Members of each trial ensemble, which is trained to compare fidelities.", low=2
    )
    trial_steps: int = setting(250, "Training steps of each trial ensemble.", low=1)
    trial_counterfactuals: int = setting(500, "Synthetic images for each trial ensemble.", low=1)
    accuracy_floor: float = setting(
        0.93,
        "A fidelity's trial ensemble must keep this share of the baseline's validation accuracy.",
        low=0,
        high=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.fidelity and not self.fidelities:
            raise UserError("--fidelities is empty. List some, or set --fidelity.")
        object.__setattr__(
            self, "blind_spots", tuple("".join(e.lower().split()) for e in self.blind_spots)
        )
        for aspect in "+".join(self.blind_spots).split("+"):
            if aspect not in ASPECTS:
                raise UserError(
                    f"--blind_spots has no {aspect!r}. Choose from {', '.join(ASPECTS)}."
                )
        if self.gamma is not None and self.gamma < 0:
            raise UserError("--gamma must be at least 0, or -1 for the objective's default.")

    @property
    def weight(self) -> float:
        """The gamma of Equation 4."""
        return getattr(self, f"gamma_{self.objective}") if self.gamma is None else self.gamma


@dataclass(frozen=True, kw_only=True)
class DiffDivSettings(DiffDivConfig, Settings):
    """Every flag of the `diffdiv` command, as a keyword.

    Example:
      DiffDivSettings(members=8, objective="kl").weight
    """

    command: ClassVar[str] = "diffdiv"
    keeps_pretrained_head: ClassVar[bool] = False  # Members that start alike would stay alike.

    dataset: str = execution(
        "color_dsprites", Settings.__dataclass_fields__["dataset"].metadata["description"]
    )
    conditions: tuple[str, ...] = setting(
        (),
        "The ways of diversifying the ensemble to compare. Default: baseline and diffusion, and "
        "ood if the data has cues.",
        choices=CONDITIONS,
    )
    cues: tuple[str, ...] = setting(
        (),
        "The attributes to treat as cues; `label` may be one. Training then uses only images whose "
        "cues agree (WCST-ML splits). Default: the paper's cues for its datasets, otherwise none.",
    )
    cue_classes: int | None = setting(
        None, "Classes of each cue (L). 0: as many as all cues allow.", low=0, unset=0
    )

    oracle_steps: int = setting(
        600, "Training steps of the classifier that labels the samples' cues. 0 skips it.", low=0
    )
    keep: int | None = setting(None, "How many members to select. 0: a quarter.", low=0, unset=0)
    select_for: str = setting(
        "", "The cue that the selected members should follow. Default: any but the shortcut."
    )


@dataclass(frozen=True, kw_only=True)
class SelectSettings(DiffDivSettings):
    """The flags of `diffdiv select`. It uses every example, at the ensemble's image size."""

    unused: ClassVar[frozenset[str]] = (
        frozenset(DiffDivSettings.names()) - {*RunSettings.flag_names(), "keep"}
    ) | {
        *("preset", "seed", "image_size", "groups", "evaluate_on", "split_by", "split_seed"),
        *("validation_fraction", "test_fraction", "max_train_images", "max_test_images"),
    }
