"""The names of everything that an audit can check: cues and leaks."""

from collections.abc import Sequence

from shortcut_core.base.errors import UserError
from shortcut_core.cues.registry import CUES
from shortcut_core.leaks.registry import LEAKS


def checks_named(names: Sequence[str] | None) -> tuple[str, ...]:
    """Checks the names, and returns them in the registries' spelling and order. None means all."""
    known = tuple(dict.fromkeys([*CUES, *LEAKS]))
    if names is None:
        return known
    wanted = [name.strip().lower().replace("colour", "color") for name in names]
    for name in wanted:
        if name not in known:
            raise UserError(f"There is no cue {name!r}. The cues are {', '.join(known)}.")
    return tuple(name for name in known if name in wanted)
