"""Every method that the `shortcut` command offers: the core's, both papers', and the user's."""

from collections.abc import Sequence

from diffdiv_tf import registry as diffdiv
from divine_tf import registry as divine
from shortcut_core.base.errors import UserError
from shortcut_core.methods import registry as core
from shortcut_core.methods.method import Method

# `fix` looks for Repairs in the core's registry, which cannot import the papers.
core.register_method(divine.DIVINE_PATCHES)
core.register_method(diffdiv.DIFFDIV_HEADS)


def all_methods() -> dict[str, Method]:
    """Every method by its name. One that the user registered replaces ours of the same name."""
    return core.METHODS | divine.METHODS | diffdiv.METHODS | core.METHODS


def methods_named(names: Sequence[str]) -> list[Method]:
    """The methods with these names, in that order."""
    known, wanted = all_methods(), dict.fromkeys(name.strip().lower() for name in names)
    for name in wanted:
        if name not in known:
            raise UserError(f"--methods has no {name!r}. Choose from {', '.join(known)}.")
    return [known[name] for name in wanted]
