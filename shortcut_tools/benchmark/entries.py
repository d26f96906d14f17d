"""An entry of the benchmark: a method, and the labels that it is shown."""

from dataclasses import dataclass

from shortcut_core.base.errors import UserError
from shortcut_tools.registry import all_methods

UNBIASED = "unbiased"
"""The baseline, trained on as many images in which the cue tells nothing."""
STANDARD = (
    *("baseline", "zero_shot", "jtt", "afr", "lff", "fix"),
    *("group_balanced", "group_dro", "dfr", "jtt+groups", "afr+groups", "lff+groups", "fix+groups"),
    *("group_balanced+examples", "dfr+examples", "fix+examples"),
    UNBIASED,
)
_TUNED_ON_GROUPS = ("jtt", "afr", "lff")


@dataclass(frozen=True)
class Entry:
    """`given` is "classes", or besides those "groups" or "examples"."""

    name: str
    method: str
    given: str

    @property
    def labels(self) -> str:
        """What it saw, for a table."""
        if self.method == UNBIASED:
            return "classes, on unbiased data"
        if self.given == "groups" and self.method in _TUNED_ON_GROUPS:
            return "classes, and groups to choose its settings"
        return "classes" if self.given == "classes" else f"classes and {self.given}"


def entry_named(name: str) -> Entry:
    """Reads METHOD, METHOD+groups or METHOD+examples. A method that needs groups gets them."""
    name, methods = name.strip().lower(), all_methods()
    method, _, given = name.partition("+")
    if method not in (*methods, UNBIASED) or given not in ("", "groups", "examples"):
        raise UserError(
            f"--methods has no {name!r}. Choose from {', '.join([*methods, UNBIASED])}, each "
            "with +groups or +examples if it is to see those."
        )
    needs_groups = method in methods and "groups" in methods[method].needs
    return Entry(name, method, given or ("groups" if needs_groups else "classes"))
