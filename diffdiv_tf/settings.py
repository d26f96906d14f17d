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

    heads: int = setting(8, "How many heads diffdiv_heads trains on its samples.", low=2, high=100)
    heads_gamma: float = setting(5.0, "The weight of their disagreement.", low=0)
    heads_fidelity: int = setting(300, "The training steps of its diffusion model.", low=0)


@dataclass(frozen=True, kw_only=True)
class DiffDivConfig(Config):
    """The ensemble, the diffusion model, and the choice of its fidelity."""

    members: int = setting(16, "Models in the ensemble.", low=2, high=1000)
    objective: str = setting("div", "The disagreement objective.", choices=OBJECTIVES)
    gamma: float | None = setting(
        None, "The objective's weight. -1: its --gamma_NAME.", low=-1, unset=-1.0
    )
    gamma_div: float = setting(5.0, "The default weight of div.", low=0)
    gamma_cross: float = setting(0.2, "The default weight of cross.", low=0)
    gamma_kl: float = setting(0.2, "The default weight of kl.", low=0)
    gamma_l1: float = setting(1.0, "The default weight of l1.", low=0)
    gamma_l2: float = setting(2.0, "The default weight of l2.", low=0)
    counterfactuals: int = setting(3000, "Images to disagree on, synthetic or real.", low=1)
    blind_spots: tuple[str, ...] = setting(
        BLIND_SPOTS,
        "What each member of the blind condition cannot rely on, in turn. Join several with +. "
        f"From: {', '.join(ASPECTS)}.",
    )
    group_size: int | None = execution(
        None, "Members differentiated at once. 0: as memory allows.", low=0, unset=0
    )
    place_members: bool = execution(False, "Divides members among the devices, unmirrored.")

    unet: str = setting("small", "The denoiser. paper has 9M weights.", choices=("small", "paper"))
    diffusion_size: int | None = setting(
        None, "The side of the images that are diffused, if less than theirs.", low=0, unset=0
    )
    diffusion_batch_size: int = setting(32, "Images in a step of diffusion training.", low=1)
    diffusion_learning_rate: float = setting(1e-3, "The denoiser's learning rate.", low=1e-12)
    weight_cap: float | None = setting(
        None, "Caps the diffusion loss's weight. 0: no cap.", low=0, unset=0.0
    )
    noise_bias: float = setting(0.0, "Above 0, trains more often at high noise.", low=0)
    ddim_steps: int = setting(250, "Steps of the sampler.", low=1, high=1000)
    solver: str = setting(
        "ddim",
        "The sampler. ddim is the paper's; multistep needs about half the steps.",
        choices=("ddim", "multistep"),
    )
    fidelities: tuple[int, ...] = setting(
        (300, 600, 1200, 2400), "Lengths of diffusion training to compare.", low=1
    )
    fidelity_unit: str = setting("steps", "What fidelities count.", choices=("steps", "epochs"))
    fidelity: int | None = setting(
        None, "The length of diffusion training to use. 0 chooses one.", low=0, unset=0
    )
    keep_fidelities: bool = setting(
        False, "With --fidelity, also samples and describes each of --fidelities (Figure 3)."
    )
    ood_share: float | None = setting(
        None,
        "The real images of ood, as a share of the training set. 0: as --counterfactuals.",
        low=0,
        unset=0.0,
    )
    trial_members: int = setting(8, "Members of the ensembles that compare fidelities.", low=2)
    trial_steps: int = setting(250, "Their training steps.", low=1)
    trial_counterfactuals: int = setting(500, "Their synthetic images.", low=1)
    accuracy_floor: float = setting(
        0.93,
        "A fidelity must keep this share of the baseline's validation accuracy.",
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
        "What makes members differ. Default: all of the paper's that the data allows.",
        choices=CONDITIONS,
    )
    cues: tuple[str, ...] = setting(
        (), "Attributes, or `label`, to make WCST-ML splits from. Default: the paper's, or none."
    )
    cue_classes: int | None = setting(
        None, "Classes of each cue (L). 0: as many as all cues allow.", low=0, unset=0
    )

    oracle_steps: int = setting(600, "Training steps of the cue oracle. 0 leaves it out.", low=0)
    keep: int | None = setting(None, "Members that selection keeps. 0: a quarter.", low=0, unset=0)
    select_for: str = setting(
        "", "The cue that the selected members should follow. Default: any but the shortcut."
    )


@dataclass(frozen=True, kw_only=True)
class SelectSettings(DiffDivSettings):
    """The flags of `diffdiv select`, which takes all the examples, at the ensemble's size."""

    unused: ClassVar[frozenset[str]] = (
        frozenset(DiffDivSettings.names()) - {*RunSettings.flag_names(), "keep"}
    ) | {
        *("preset", "seed", "image_size", "groups", "evaluate_on", "split_by", "split_seed"),
        *("validation_fraction", "test_fraction", "max_train_images", "max_test_images"),
    }
