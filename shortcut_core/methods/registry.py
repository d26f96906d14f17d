"""The methods that belong to no one paper, and any that a user adds."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import Config
from shortcut_core.config.words import WordsConfig
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.group_configs import (
    AfrConfig,
    CombatConfig,
    DfrConfig,
    GeorgeConfig,
    GroupDroConfig,
    JttConfig,
    LffConfig,
    XrmConfig,
)
from shortcut_core.methods.method import NEEDS, Method, lazy
from shortcut_core.methods.repair import Repair

if TYPE_CHECKING:
    from shortcut_core.methods.fix.case import Case


def _as_published(name: str) -> Callable[..., Any]:
    return partial(lazy("shortcut_core.methods.repairs.published:propose"), name)


def _without_groups(case: "Case") -> str | None:
    return None if case.trial.guidance.groups else f"It needs {NEEDS['groups']}."


def without_encoder(case: "Case") -> str | None:
    """The obstacle of a Repair that needs a frozen backbone."""
    return None if case.trial.network.encoder else f"It needs {NEEDS['encoder']}."


def _group_weights_on_request(case: "Case") -> bool:
    return not case.trains_whole or _DISTILLATION_SUFFICES(case)


def _our_repair(name: str, summary: str, **more: Any) -> Repair:
    propose, obstacle = (
        lazy(f"shortcut_core.methods.repairs.{name}:{f}") for f in ("propose", "obstacle")
    )
    return Repair(name, summary, config=RepairConfig, propose=propose, obstacle=obstacle, **more)


_ADJUSTMENT_SUFFICES = lazy("shortcut_core.methods.repairs.adjustment:suffices")
_DISTILLATION_SUFFICES = lazy("shortcut_core.methods.repairs.distillation:suffices")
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
GROUP_BALANCED = Repair(
    "group_balanced",
    "Draws every group equally often.",
    fit=lazy("shortcut_core.methods.group_dro:fit_group_balanced"),
    propose=_as_published("group_balanced"),
    obstacle=_without_groups,
    on_request=_group_weights_on_request,
    needs=("groups",),
)
GROUP_DRO = Repair(
    "group_dro",
    "Upweights the groups whose loss is highest (Sagawa et al., 2020).",
    fit=lazy("shortcut_core.methods.group_dro:fit_group_dro"),
    propose=_as_published("group_dro"),
    obstacle=_without_groups,
    on_request=_group_weights_on_request,
    needs=("groups",),
    config=GroupDroConfig,
)
DFR = Repair(
    "dfr",
    "Refits the baseline's last layer on balanced groups (Kirichenko et al., 2023).",
    fit=lazy("shortcut_core.methods.dfr:fit_dfr"),
    propose=lazy("shortcut_core.methods.dfr:propose"),
    obstacle=lazy("shortcut_core.methods.dfr:obstacle"),
    on_request=lambda case: True,
    needs=("groups", "features"),
    config=DfrConfig,
    workloads=lazy("shortcut_core.methods.dfr:dfr_workloads"),
)
JTT = Repair(
    "jtt",
    "Trains twice, the second time upweighting the first model's errors (Liu et al., 2021). As in "
    "the paper, it tunes on the validation images' groups, if they have any.",
    fit=lazy("shortcut_core.methods.jtt:fit_jtt"),
    propose=_as_published("jtt"),
    on_request=lambda case: True,
    config=JttConfig,
    workloads=lazy("shortcut_core.methods.jtt:jtt_workloads"),
)
AFR = Repair(
    "afr",
    "Refits the last layer, upweighting the images that it finds hard (Qiu et al., 2023). As in "
    "the paper, it tunes on the validation images' groups, if they have any.",
    fit=lazy("shortcut_core.methods.afr:fit_afr"),
    propose=_as_published("afr"),
    on_request=lambda case: True,
    needs=("features",),
    config=AfrConfig,
)
LFF = Repair(
    "lff",
    "Upweights the images that a deliberately biased head finds hard (Nam et al., 2020).",
    fit=lazy("shortcut_core.methods.lff:fit_lff"),
    propose=_as_published("lff"),
    obstacle=without_encoder,
    on_request=lambda case: True,
    needs=("encoder",),
    config=LffConfig,
)
XRM = Method(
    "xrm",
    "Runs GroupDRO on groups found from two heads' held-out mistakes (Pezeshki et al., 2024).",
    lazy("shortcut_core.methods.group_dro:fit_xrm"),
    needs=("encoder",),
    config=XrmConfig,
)
GEORGE = Method(
    "george",
    "Runs GroupDRO on clusters of each class's features (Sohoni et al., 2020).",
    lazy("shortcut_core.methods.group_dro:fit_george"),
    needs=("encoder",),
    config=GeorgeConfig,
)
COMBAT = Method(
    "combat",
    "Corrects the features for each known condition's shift and scale (Johnson et al., 2007).",
    lazy("shortcut_core.methods.combat:fit_combat"),
    needs=("groups", "encoder"),
    config=CombatConfig,
)
ZERO_SHOT = Method(
    "zero_shot",
    "Gives each image the class whose name describes it best, and learns nothing.",
    lazy("shortcut_core.methods.zero_shot:fit_zero_shot"),
    needs=("text",),
    config=WordsConfig,
    workloads=lambda *_: [],
)
FEATURE_REPAIRS = (
    _our_repair("adjustment", "Fits a last layer that compares the classes within each condition."),
    _our_repair("self_training", "Runs adjustment with pseudo-labelled images added."),
    _our_repair("class_names", "Fits a last layer along the class names' text embeddings."),
    _our_repair(
        "reweighting",
        "Weights the images so that all groups count equally.",
        on_request=lambda case: _ADJUSTMENT_SUFFICES(case) or _DISTILLATION_SUFFICES(case),
    ),
    _our_repair(
        "whitening",
        "Reweights the groups on whitened features, where the shortcut counts for less.",
        on_request=_ADJUSTMENT_SUFFICES,
    ),
    _our_repair(
        "consistency", "Fits a last layer whose answers stay the same when cues are swapped."
    ),
)
"""These need only features, and no TensorFlow."""
REPAIRS = (
    *FEATURE_REPAIRS,
    _our_repair(
        "swap_training",
        "Trains the whole network with the cues swapped between images.",
        on_request=_DISTILLATION_SUFFICES,
    ),
    _our_repair("distillation", "Trains the whole network on a repaired encoder's answers."),
)
FIX = Method(
    "fix",
    "Audits the data, and keeps the best candidate of all the repairs that apply.",
    lazy("shortcut_core.methods.fix.choice:fit_fix"),
    version=11,  # Raise it also when a change to a cue's measures or swaps alters a repair.
    config=RepairConfig,
    check=lambda settings, *_: _check_fix(settings),
    takes_examples=True,
)

METHODS = {
    method.name: method
    for method in (
        BASELINE,
        AUGMIX,
        FIX,
        *REPAIRS,
        GROUP_BALANCED,
        GROUP_DRO,
        DFR,
        JTT,
        AFR,
        LFF,
        XRM,
        GEORGE,
        COMBAT,
        ZERO_SHOT,
    )
}


def repairs_named(names: Sequence[str]) -> list[Repair]:
    """The registered Repairs with these names, or with no names all of them."""
    known = {name: method for name, method in METHODS.items() if isinstance(method, Repair)}
    for name in names:
        if name not in known:
            raise UserError(f"--repairs has no {name!r}. Choose from {', '.join(known)}.")
    return [repair for name, repair in known.items() if name in names or not names]


def _check_fix(settings: Config) -> None:
    repairs_named(RepairConfig.of(settings).repairs)


def register_method(method: Method) -> None:
    """Offers a method to `train` and `benchmark` under its name, and a Repair to `fix` as well.

    Args:
      method: Its name is of lower-case letters, digits and underscores.

    Example:
      register_method(Method("twice", "Trains for twice the epochs.", fit_twice))
      shortcut_tools.train("photos/", methods="baseline,twice")
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", method.name):
        raise UserError(f"{method.name!r} cannot name a method. Use a-z, digits and underscores.")
    METHODS[method.name] = method
