"""The settings of the published group methods. Importing this loads no TensorFlow."""

from dataclasses import dataclass

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import Config, setting


@dataclass(frozen=True, kw_only=True)
class _Searched(Config):
    """Settings among which a method chooses on the validation images."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            if value == () and name.startswith(("dfr_", "jtt_", "afr_", "dro_", "lff_")):
                raise UserError(f"--{name} needs at least one value.")


@dataclass(frozen=True, kw_only=True)
class GroupDroConfig(_Searched):
    """Sagawa et al., 2020."""

    dro_step_size: float = setting(0.01, "group_dro: the step size of the groups' weights.", low=0)
    dro_adjustment: float = setting(
        0.0, "group_dro: adds this over the root of a group's size to its loss.", low=0
    )
    dro_decays: tuple[float, ...] = setting(
        (0.0001, 0.01, 0.1, 1.0, 10.0), "group_dro, on a frozen backbone: its weight decays.", low=0
    )
    dro_rates: tuple[float, ...] = setting(
        (0.0003, 0.001, 0.003, 0.01), "group_dro, on a frozen backbone: its learning rates.", low=0
    )
    dro_adjustments: tuple[float, ...] = setting(
        (0.0, 2.0, 5.0), "group_dro, on a frozen backbone: adds each to --dro_adjustment.", low=0
    )


@dataclass(frozen=True, kw_only=True)
class DfrConfig(_Searched):
    """Kirichenko et al., 2023."""

    dfr_inverse_penalties: tuple[float, ...] = setting(
        (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01),
        "dfr: the inverse strengths of the L1 penalty to choose from.",
        low=1e-9,
    )
    dfr_refits: int = setting(10, "dfr: how many balanced subsets' heads are averaged.", low=1)


@dataclass(frozen=True, kw_only=True)
class JttConfig(_Searched):
    """Liu et al., 2021."""

    jtt_share: float = setting(
        0.1, "jtt: the first model's training, as a share of the second's.", low=0, high=1
    )
    jtt_upweights: tuple[float, ...] = setting(
        (5.0, 20.0, 50.0), "jtt: the weights of the first model's errors to choose from.", low=1
    )
    jtt_ridges: tuple[float, ...] = setting(
        (0.002, 0.03, 0.5, 8.0), "jtt, on a frozen backbone: both heads' L2 penalties.", low=1e-9
    )


@dataclass(frozen=True, kw_only=True)
class AfrConfig(_Searched):
    """Qiu et al., 2023."""

    afr_gammas: tuple[float, ...] = setting(
        (0.0, 2.0, 4.0, 8.0, 16.0), "afr: the values of gamma to choose from.", low=0
    )
    afr_penalties: tuple[float, ...] = setting(
        (0.0, 0.1, 0.4), "afr: the pulls towards the first head to choose from.", low=0
    )


@dataclass(frozen=True, kw_only=True)
class LffConfig(_Searched):
    """Nam et al., 2020."""

    lff_qs: tuple[float, ...] = setting(
        (0.5, 0.7, 0.9), "lff: the exponents of the generalised cross-entropy.", low=0, high=1
    )
    lff_rates: tuple[float, ...] = setting(
        (0.0001, 0.0003, 0.001, 0.003, 0.01), "lff: its learning rates.", low=0
    )
    lff_decays: tuple[float, ...] = setting(
        (0.0001, 0.01, 0.1, 1.0), "lff: its weight decays.", low=0
    )
