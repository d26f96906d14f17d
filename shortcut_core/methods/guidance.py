"""What a user gives a repair, besides the data and the flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shortcut_core.data.dataset import Split


@dataclass(frozen=True)
class Examples:
    """Labelled images from the user.

    Attributes:
      split: The images, none of which is held out.
      marks: For each marked cue, 1 where an image has it, 0 where it lacks it, and -1 where the
        user did not say. With no marks, every image is taken to go against the shortcut.
    """

    split: Split
    marks: Mapping[str, np.ndarray] = field(default_factory=dict)

    def fingerprint(self) -> list[Any]:
        """Changes when the images, their labels or their marks do."""
        return [self.split.fingerprint(), {cue: m.tolist() for cue, m in self.marks.items()}]


@dataclass(frozen=True)
class Guidance:
    """What the user knows of the shortcut, besides --remove and --allow.

    Attributes:
      groups: The columns that give each image's condition.
      examples: Labelled images of the kind that the model gets wrong.
      unlabeled: Images from where the model will be used. Their labels are all 0, and mean nothing.
    """

    groups: Sequence[str] = ()
    examples: Examples | None = None
    unlabeled: Split | None = None

    @property
    def still_unlabeled(self) -> Split | None:
        """The unlabelled images that are not among the examples."""
        if self.unlabeled is None or self.examples is None:
            return self.unlabeled
        is_labelled = np.isin(self.unlabeled.digests, self.examples.split.digests)
        return self.unlabeled.take(np.flatnonzero(~is_labelled))

    @property
    def marked(self) -> list[str]:
        """The cues that were marked on the audit's page."""
        return list(self.examples.marks) if self.examples else []
