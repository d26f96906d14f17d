"""Case: all that a Repair is given. Nothing in it comes from the test split."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.utils.extmath import randomized_svd

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.donors import Donors
from shortcut_core.base.randomness import derive_seed
from shortcut_core.config.thresholds import ABOUT_AS_STRONG, FEWEST_CONFLICTING
from shortcut_core.data.dataset import Split
from shortcut_core.encoders.class_names import ClassNames
from shortcut_core.evaluation.judge import FEWEST_IN_GROUP
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.conflicting import Weighted
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.fix.swapped import SwappedFeatures, SwappedImages, swap_cue
from shortcut_core.methods.head import Head
from shortcut_core.methods.last_layer import LastLayer
from shortcut_core.methods.trial import Trial

_FEWEST_SWAPS = 0.3  # For one cue, as a share of --repair_swaps.
_SWAPS_A_CLASS = 4
_MOST_FEATURES = 768


def reducer_of(features: np.ndarray, swapped: Sequence[np.ndarray], seed: int) -> Head:
    """Centres features and gives them a mean variance of 1. Of very many, it keeps the main axes.

    They share one scale, since giving each its own would magnify the ones that seldom fire.
    """
    mean, width = features.mean(0), features.shape[1]
    if width <= _MOST_FEATURES:
        axes = np.eye(width, dtype=features.dtype)
    else:
        rows = np.vstack([features[:: 1 + len(features) // 2000], *swapped])
        axes = randomized_svd(rows - mean, _MOST_FEATURES, n_iter=2, random_state=seed)[2].T
    weights = axes / np.sqrt(features.var(0).sum() / axes.shape[1] + 1e-12)
    return Head(weights, -mean @ weights)


@dataclass(frozen=True)
class Case:
    """A baseline with its shortcut. What is costly is computed when a Repair first asks for it.

    Attributes:
      trial: For settings, and for training.
      baseline: The model to repair.
      targets: The findings whose cues are to go.
      data: The training images in groups, with their weights.
      trains_whole: Whether the network is trained anew. If not, it is frozen or large, and
        candidates keep the baseline's features.
      is_asked: Whether the user named the shortcut, by a cue, a column or examples.
      identity: A JSON value that changes when any of this does, for naming stages.
      audited_train: How many images the training split had in the audit, before any sampling.
      names: The class names, if the backbone encodes text and the data bears them out.
      has_style: Whether a phrase for the whole picture tells the class, as a source's look does.
      uses_swaps: False in a first contest, which spares their features.
    """

    trial: Trial
    baseline: Fitted
    targets: Sequence[Detection]
    data: Weighted
    trains_whole: bool
    is_asked: bool
    identity: object
    audited_train: float = np.inf
    names: ClassNames | None = None
    has_style: bool = False
    uses_swaps: bool = True

    @property
    def train(self) -> Split:
        """The training split, or a sample of a large one, and then any examples not in it."""
        return self.data.train

    @property
    def labels(self) -> np.ndarray:
        """Of `train`."""
        return self.data.train.labels

    @property
    def weights(self) -> np.ndarray:
        """For `train`. Under them the cue would tell nothing of the class."""
        return self.data.weights

    @property
    def classes(self) -> int:
        """How many there are."""
        return len(self.trial.dataset.classes)

    @property
    def can_swap(self) -> bool:
        """Whether any target has a swap."""
        return self.uses_swaps and any(target.swap for target in self.targets)

    @property
    def conflicting(self) -> int:
        """How many images go against the shortcut. With known groups, those of the smallest."""
        if self.data.conflicting is None:
            return int(np.unique(self.data.groups, return_counts=True)[1].min())
        return self.data.conflicting

    @property
    def swaps_can_judge(self) -> bool:
        """Whether the main cue has a swap that leaves the subject alone, and is the whole story.

        Product pictures are brighter, but a model that ignores brightness can still tell them. A
        phrase for a part of the picture has no swap, and yields to an equal cue that has one.
        """
        if not self.targets or self.has_style:
            return False
        least = ABOUT_AS_STRONG * self.targets[0].finding.strength
        movable = [one for one in self.targets if one.swap and one.finding.strength >= least]
        return bool(movable) and movable[0].has_faithful_swap

    @property
    def real_images_judge(self) -> bool:
        """Whether swaps cannot judge, and there are real conflicting images to judge instead.

        A candidate could pass a swap that takes the subject along by ignoring real evidence. A user
        who names such a cue has asked for it to go, whatever goes with it.
        """
        if not self.targets or self.swaps_can_judge or self.data.conflicting is None:
            return False
        if self.targets[0].swap is None:
            return self.conflicting >= FEWEST_IN_GROUP
        return not self.is_asked and self.conflicting >= FEWEST_CONFLICTING

    def donors(self, target: Detection) -> Donors:
        """Those of the training split."""
        return Donors(target, self.audited_train)

    @cached_property
    def swapped_images(self) -> list[SwappedImages]:
        """Some of `train` under each swap of each target."""
        if not self.uses_swaps:
            return []
        train, total = (
            self.trial.dataset.splits["train"],
            self.trial.config(RepairConfig).repair_swaps,
        )
        moves = [(target, target.swap) for target in self.targets if target.swap]
        moves += [(target, swap) for target in self.targets for swap in target.reading.extra_swaps]
        share = max(1 / max(1, len(moves)), _FEWEST_SWAPS)
        count = max(round(share * total), _SWAPS_A_CLASS * self.classes)
        return [
            swap_cue(
                train,
                target,
                swap,
                self.donors(target),
                count,
                derive_seed(self.trial.seed, "repair", index),
            )
            for index, (target, swap) in enumerate(moves)
        ]

    @cached_property
    def layer(self) -> LastLayer:
        """The baseline's."""
        return LastLayer(self.trial, self.baseline)

    @cached_property
    def _raw_features(self) -> list[np.ndarray]:
        sets = [self.train.images, *(swapped.images for swapped in self.swapped_images)]
        return [self.layer.features(images) for images in sets]

    @cached_property
    def reducer(self) -> Head:
        """From what the baseline's last layer is given to `features`."""
        return reducer_of(self._raw_features[0], self._raw_features[1:], self.trial.seed)

    @cached_property
    def features(self) -> np.ndarray:
        """What a Head is given for `train`, [N, D]: the baseline's features, centred and scaled."""
        return self.reducer.logits(self._raw_features[0])

    @cached_property
    def swaps(self) -> list[SwappedFeatures]:
        """The same for `swapped_images`."""
        return [
            SwappedFeatures(swapped.hosts, swapped.donor_labels, self.reducer.logits(raw))
            for swapped, raw in zip(self.swapped_images, self._raw_features[1:], strict=True)
        ]

    def on_features(self, weights: np.ndarray) -> np.ndarray:
        """Weights on a frozen backbone's own features, [D, k], as weights on `features`."""
        assert self.trial.network.encoder is not None
        pooled = self.trial.network.encoder.pooled(self.train.images)
        scales = pooled.std(0) / (self._raw_features[0].std(0) + 1e-12)  # The head standardises.
        # The reducer's columns are orthogonal and equally long.
        axes = self.reducer.weights
        return axes.T @ (scales[:, None] * weights) / np.square(axes[:, 0]).sum()
