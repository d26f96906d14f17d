"""An entry of the benchmark: a method, and the labels that it is shown."""

from dataclasses import dataclass

from shortcut_core.base.errors import UserError
from shortcut_tools.registry import all_methods

UNBIASED = "unbiased"
"""The baseline, trained on as many images in which the cue does not predict the label."""
SMALL = "small"
"""The network of --deploy, taught by `fix` and scored as an int8 TFLite file."""
STANDARD = (
    *("baseline", "zero_shot", "jtt", "afr", "lff", "xrm", "george"),
    *("divine_patches", "diffdiv_heads", "fix", "fix+remove"),
    *("group_balanced", "group_dro", "dfr", "combat"),
    *("jtt+groups", "afr+groups", "lff+groups", "fix+groups"),
    *("group_balanced+examples", "dfr+examples", "fix+examples"),
    *("diffdiv_heads+unlabeled", "fix+unlabeled", "fix+rare", "fix+random"),
    UNBIASED,
)
GIVEN = {
    "classes": "classes",
    "groups": "classes and groups",
    "examples": "classes and examples",
    "remove": "classes, and the cue's name",
    "unlabeled": "classes, unlabelled images and the labels asked for",
    "images": "classes and unlabelled images",
    "rare": "classes, the labels asked for, and unlabelled images with one class a fifth of them",
    "random": "classes, unlabelled images and as many labels drawn at random",
}
"""What an entry may be shown, and the words for it."""
_TUNED_ON_GROUPS = ("jtt", "afr", "lff")


@dataclass(frozen=True)
class Entry:
    """`given` is a key of GIVEN."""

    name: str
    method: str
    given: str

    @property
    def labels(self) -> str:
        """The labels that the method was shown, in words for a table."""
        if self.method == UNBIASED:
            return "classes, on unbiased data"
        if self.given == "groups" and self.method in _TUNED_ON_GROUPS:
            return "classes, and groups to choose its settings"
        return GIVEN[self.given]


def entry_named(name: str) -> Entry:
    """Reads METHOD or METHOD+GIVEN. A method that needs groups gets them."""
    name, methods = name.strip().lower(), all_methods()
    method, _, given = name.partition("+")
    if method not in (*methods, SMALL, UNBIASED) or given not in ("", *GIVEN):
        choices = ", ".join([*methods, SMALL, UNBIASED])
        raise UserError(
            f"--methods has no {name!r}. Choose from {choices}. To show a method more "
            f"labels, add one of {', '.join(f'+{kind}' for kind in list(GIVEN)[1:])}."
        )
    needs_groups = method in methods and "groups" in methods[method].needs
    return Entry(name, method, given or ("groups" if needs_groups else "classes"))
