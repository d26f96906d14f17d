"""What a benchmark task gives to the methods."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Dataset, Split


@dataclass(frozen=True)
class Problem:
    """One seed's draw of a task.

    Attributes:
      dataset: Its validation split is as biased as its training split, where the task draws both.
      groups: The attributes that name the shortcut. With none, each class is a group.
      unbiased: As many training images, with the cue spread evenly over the classes.
      examples: A few labelled images that conflict with the shortcut, and are in no split.
      unlabeled: Further images, in which each class has every condition equally often. Under
        "unlabeled" the classes are equally common, and under "rare" the first is a fifth. Methods
        see only the labels that they ask for. Those under "images" are as under "unlabeled", but
        no label is given, and they are there for a shortcut of any strength.
      cues: What a user who knows the shortcut would give to --remove.
    """

    dataset: Dataset
    groups: tuple[str, ...] = ()
    unbiased: Dataset | None = None
    examples: Split | None = None
    unlabeled: Mapping[str, Split] = field(default_factory=dict)
    cues: tuple[str, ...] = ()


class MissingData(UserError):
    """A task's images are not under --data_dir."""
