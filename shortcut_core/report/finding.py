"""What an audit concluded about one cue."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

Scope = Literal["data", "model"]
Status = Literal["found", "clear", "not_checked"]


@dataclass(frozen=True)
class Finding:
    """An audit's conclusion on one cue: an item of `findings`, in Python and in results.json.

    Attributes:
      cue: The cue's name, as `shortcut list cues` prints it.
      scope: "data" if the question was whether the cue alone predicts the label, and "model" if it
        was whether the model relies on the cue.
      status: "found", "clear", or "not_checked" with the reason in `sentence`.
      sentence: The conclusion in plain words, with its figures.
      strength: From 0 (no effect) to 1 (the cue alone decides). It is 0 if nothing was measured.
      interval: The 95% interval of `strength`. It is (0, 1) if nothing was measured.
      classes: The classes that have the cue.
      examples: Images that show it, named as in the `path` column of the audit's table.
      explained_by: The cue of an earlier finding, if this one is probably its side effect.
      close: Whether a clear finding was above chance, though too weak to count.
      leak: Whether it is about a leak between splits or classes, and not about a cue.
      headline: The finding's clause in the verdict, if its cue supplies one.
      phrase: For the cue `words`: the phrase, such as "on snow".
      shares: For a phrase: the share of each class that has it.
      collect: For a phrase that was found: which images to add to the data.
      counts: For `cluster`: how many sampled images of each class are of each kind.
      mislabelled: For `cluster`: the sampled images that look like a class other than their label.
    """

    cue: str
    scope: Scope
    status: Status
    sentence: str
    strength: float = 0.0
    interval: tuple[float, float] = (0.0, 1.0)
    classes: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    explained_by: str | None = None
    close: bool = False
    leak: bool = False
    headline: str | None = None
    phrase: str | None = None
    shares: dict[str, float] | None = None
    collect: str | None = None
    counts: dict[str, list[int]] | None = None
    mislabelled: tuple[str, ...] = ()

    def record(self) -> dict[str, Any]:
        """The finding as a dictionary, for results.json."""
        return dataclasses.asdict(self)


def as_strength(value: float) -> float:
    """A difference of rates as it is reported: clipped to [0, 1], with three decimals."""
    return round(min(max(0.0, float(value)), 1.0), 3)
