"""The methods that belong to no one paper, and any that a user adds."""

import re

from shortcut_core.errors import UserError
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

METHODS = {method.name: method for method in (BASELINE, AUGMIX)}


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
