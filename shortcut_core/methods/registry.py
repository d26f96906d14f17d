"""The methods that belong to no one paper, and any that a user adds."""

import re

from shortcut_core.base.errors import UserError
from shortcut_core.methods.group_configs import AfrConfig, DfrConfig, GroupDroConfig, JttConfig
from shortcut_core.methods.method import Method, lazy

BASELINE = Method(
    "baseline", "Plain training.", lazy("shortcut_core.methods.baselines:fit_baseline")
)
AUGMIX = Method(
    "augmix",
    "Trains on AugMix's blends of random distortions (Hendrycks et al., 2020).",
    lazy("shortcut_core.methods.baselines:fit_augmix"),
    needs=("cv",),
    workloads=lazy("shortcut_core.methods.baselines:augmix_workloads"),
)
GROUP_BALANCED = Method(
    "group_balanced",
    "Draws every group equally often.",
    lazy("shortcut_core.methods.group_dro:fit_group_balanced"),
    needs=("groups",),
)
GROUP_DRO = Method(
    "group_dro",
    "Weights most the groups whose loss is highest (Sagawa et al., 2020).",
    lazy("shortcut_core.methods.group_dro:fit_group_dro"),
    needs=("groups",),
    config=GroupDroConfig,
)
DFR = Method(
    "dfr",
    "Refits the baseline's last layer on balanced groups (Kirichenko et al., 2023).",
    lazy("shortcut_core.methods.dfr:fit_dfr"),
    needs=("groups", "features"),
    config=DfrConfig,
    workloads=lazy("shortcut_core.methods.dfr:dfr_workloads"),
)
JTT = Method(
    "jtt",
    "Trains twice, the second time stressing the first's errors (Liu et al., 2021). As printed, "
    "it tunes on the validation images' groups, if they have any.",
    lazy("shortcut_core.methods.jtt:fit_jtt"),
    config=JttConfig,
    workloads=lazy("shortcut_core.methods.jtt:jtt_workloads"),
)
AFR = Method(
    "afr",
    "Refits the last layer, stressing the images that it finds hard (Qiu et al., 2023). As "
    "printed, it tunes on the validation images' groups, if they have any.",
    lazy("shortcut_core.methods.afr:fit_afr"),
    needs=("features",),
    config=AfrConfig,
)

METHODS = {
    method.name: method for method in (BASELINE, AUGMIX, GROUP_BALANCED, GROUP_DRO, DFR, JTT, AFR)
}


def register_method(method: Method) -> None:
    """Offers a method to `shortcut_tools.train`, under its name.

    Args:
      method: Its name is of lower-case letters, digits and underscores.

    Example:
      register_method(Method("twice", "Trains for twice the epochs.", fit_twice))
      shortcut_tools.train("photos/", methods="baseline,twice")
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", method.name):
        raise UserError(f"{method.name!r} cannot name a method. Use a-z, digits and underscores.")
    METHODS[method.name] = method
