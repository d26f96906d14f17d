"""Repair: a Method that `fix` can choose. Importing this loads no TensorFlow."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.method import Method, lazy

if TYPE_CHECKING:
    from shortcut_core.methods.fix.case import Case
    from shortcut_core.methods.head import Head
    from shortcut_core.methods.trial import Trial


@dataclass(frozen=True)
class Candidate:
    """One model that a Repair proposes.

    Attributes:
      settings: The settings in which it differs from the Repair's other candidates, for the report.
      fit: Takes a mask over `case.train`, and returns a model that has learned from those images
        alone: a Head on `case.features`, or a whole Fitted model.
      is_blind: Whether it cannot learn a shortcut from the training labels, because it relies on
        outside knowledge, as a zero-shot classifier does. Its accuracy on a group with no images
        is then estimated as its accuracy on the rest of the class, and not as chance.
    """

    settings: Mapping[str, float]
    fit: "Callable[[np.ndarray], Head | Fitted]"
    is_blind: bool = False


@dataclass(frozen=True)
class Repair(Method):
    """A Method that also says when it applies, and proposes candidate models to `fix`.

    Attributes:
      propose: Returns its candidates for a Case, which holds the baseline, the training images
        and their groups.
      obstacle: Returns why it does not apply to a Case, or None if it applies.
      on_request: Returns whether it is tried only if --repairs names it, for instance if slow.
      fit: What `train` does with it. Default: `fix`, with this Repair alone.

    Example:
      register_method(Repair("centroids", "The nearest class mean.", propose=propose_centroids))
    """

    fit: "Callable[[Trial], Fitted]" = field(default=None, kw_only=True)  # type: ignore[assignment]
    propose: "Callable[[Case], Iterable[Candidate]]" = field(kw_only=True)
    obstacle: "Callable[[Case], str | None]" = field(default=lambda case: None, kw_only=True)
    on_request: "Callable[[Case], bool]" = field(default=lambda case: False, kw_only=True)

    def __post_init__(self) -> None:
        if self.fit is None:
            alone = partial(lazy("shortcut_core.methods.fix.choice:fit_with"), [self])
            object.__setattr__(self, "fit", alone)
            object.__setattr__(self, "takes_examples", True)
