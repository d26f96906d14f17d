"""The settings of the published group methods. Importing this loads no TensorFlow."""

from dataclasses import dataclass

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import Config, setting

_PREFIXES = ("dfr_", "jtt_", "afr_", "dro_", "lff_", "xrm_", "george_", "combat_")


@dataclass(frozen=True, kw_only=True)
class _Grid(Config):
    """Settings among which a method chooses on the validation images."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            if value == () and name.startswith(_PREFIXES):
                raise UserError(f"--{name} needs at least one value.")


@dataclass(frozen=True, kw_only=True)
class GroupDroConfig(_Grid):
    """Sagawa et al., 2020."""

    dro_step_size: float = setting(0.01, "group_dro: the step size of the groups' weights.", low=0)
    dro_adjustment: float = setting(
        0.0, "group_dro: each group's loss is raised by this / sqrt(its size).", low=0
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
class DfrConfig(_Grid):
    """Kirichenko et al., 2023."""

    dfr_inverse_penalties: tuple[float, ...] = setting(
        (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01),
        "dfr: the inverse strengths of the L1 penalty to choose from.",
        low=1e-9,
    )
    dfr_refits: int = setting(10, "dfr: how many balanced subsets' heads are averaged.", low=1)


@dataclass(frozen=True, kw_only=True)
class JttConfig(_Grid):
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
class AfrConfig(_Grid):
    """Qiu et al., 2023."""

    afr_gammas: tuple[float, ...] = setting(
        (0.0, 2.0, 4.0, 8.0, 16.0), "afr: the values of gamma to choose from.", low=0
    )
    afr_penalties: tuple[float, ...] = setting(
        (0.0, 0.1, 0.4),
        "afr: the penalties on the distance from the first head to choose from.",
        low=0,
    )


@dataclass(frozen=True, kw_only=True)
class LffConfig(_Grid):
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


@dataclass(frozen=True, kw_only=True)
class XrmConfig(_Grid):
    """Pezeshki et al., 2024.

    Its GroupDRO has only strong weight decays to choose from. A few validation images in the rare
    groups favour weak ones, which do worse on new images.
    """

    xrm_rates: tuple[float, ...] = setting(
        (0.0003, 0.001, 0.003, 0.01), "xrm: the twins' learning rates.", low=0
    )
    xrm_decays: tuple[float, ...] = setting(
        (0.001, 0.1, 1.0), "xrm: the twins' weight decays.", low=0
    )
    xrm_steps: int = setting(100, "xrm: the twins' full-batch steps.", low=1)
    xrm_dro_decays: tuple[float, ...] = setting(
        (10.0, 20.0, 40.0), "xrm: GroupDRO's weight decays.", low=0
    )
    xrm_dro_rates: tuple[float, ...] = setting(
        (0.00003, 0.0001, 0.0003, 0.001, 0.003), "xrm: GroupDRO's learning rates.", low=0
    )
    xrm_dro_adjustments: tuple[float, ...] = setting(
        (2.0, 5.0), "xrm: GroupDRO's group adjustments.", low=0
    )

    def group_dro(self) -> GroupDroConfig:
        """The grid of its second phase, GroupDRO."""
        return GroupDroConfig(
            dro_decays=self.xrm_dro_decays,
            dro_rates=self.xrm_dro_rates,
            dro_adjustments=self.xrm_dro_adjustments,
        )


@dataclass(frozen=True, kw_only=True)
class GeorgeConfig(_Grid):
    """Sohoni et al., 2020."""

    george_dimensions: tuple[int, ...] = setting(
        (1, 2), "george: the numbers of principal components to choose from.", low=1
    )
    george_clusters: int = setting(10, "george: the most clusters of a class, at first.", low=2)
    george_overclustering: int = setting(
        5, "george: the parts into which it then tries to split each cluster.", low=1
    )
    george_smallest: int = setting(5, "george: the fewest images in a part that it keeps.", low=1)
    george_ridge: float = setting(
        8.0, "george: the L2 penalty of the plain head whose losses it uses.", low=1e-9
    )
    george_dro_decays: tuple[float, ...] = setting(
        (0.01, 0.1, 1.0, 3.0), "george: GroupDRO's weight decays.", low=0
    )
    george_dro_rates: tuple[float, ...] = setting(
        (0.001, 0.003, 0.01, 0.03), "george: GroupDRO's learning rates.", low=0
    )
    george_dro_adjustments: tuple[float, ...] = setting(
        (0.0, 2.0, 5.0), "george: GroupDRO's group adjustments.", low=0
    )

    def group_dro(self) -> GroupDroConfig:
        """The grid of its second phase, GroupDRO."""
        return GroupDroConfig(
            dro_decays=self.george_dro_decays,
            dro_rates=self.george_dro_rates,
            dro_adjustments=self.george_dro_adjustments,
        )


@dataclass(frozen=True, kw_only=True)
class CombatConfig(_Grid):
    """Johnson et al., 2007."""

    combat_ridges: tuple[float, ...] = setting(
        (0.0001, 0.0005, 0.002, 0.008, 0.03, 0.12, 0.5, 2.0, 8.0, 32.0),
        "combat: the head's L2 penalties to choose from.",
        low=1e-9,
    )
