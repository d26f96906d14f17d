"""Case: the training problem that a Repair is given. Nothing in it comes from the test split."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from shortcut_core.audit.donors import Donors
from shortcut_core.base.randomness import derive_seed, generator
from shortcut_core.base.rows import Rows, subset
from shortcut_core.encoders.class_names import ClassNames
from shortcut_core.methods.estimator.case import FeatureCase, SwappedFeatures, Unlabeled, reducer_of
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.plan import Evidence, Target, edited_cues_of
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.fix.swapped import SwappedImages, swap_cue
from shortcut_core.methods.head import Head
from shortcut_core.methods.last_layer import LastLayer
from shortcut_core.methods.trial import Trial

_SMALLEST_SWAP_SHARE = 0.3  # The share of --repair_swaps that each kind of swap gets at least.
_FEWEST_SWAPS_PER_CLASS = 4


class Case(FeatureCase):
    """A training problem: the baseline, its training images, and the shortcut to remove from it.

    Features and edited images are computed when a Repair first asks for them.

    Args:
      trial: For settings, and for training.
      baseline: The model to repair.
      targets: The shortcuts to remove. The first one defines the conditions.
      trains_whole: Whether a repair retrains the whole network. If not, the network is frozen or
        large, and the candidates are new last layers on the baseline's features.
      names: The class names, if the backbone encodes text and the names describe the images.

    Attributes:
      train: The training split, or a sample of a large one, followed by the user's examples.
      validation: The conditions of the validation split.
      edited_cues: The audit's detections whose swaps are known to preserve the class.
    """

    def __init__(
        self,
        trial: Trial,
        baseline: Fitted,
        targets: Sequence[Target],
        trains_whole: bool,
        names: ClassNames | None = None,
    ) -> None:
        self.baseline, self.targets, self.trains_whole = baseline, targets, trains_whole
        self.seed, self._names = trial.seed, names
        self.edited_cues = edited_cues_of(targets, trains_whole)
        suspect, whole = targets[0].suspect, trial.dataset.splits["train"]
        pool, rows = suspect.pool, np.flatnonzero(suspect.pool.is_learned)
        self._train_size, most = len(whole), trial.config(RepairConfig).repair_images
        if not trains_whole and 0 < most < len(rows):
            rows = rows[suspect.conditions.take(rows).sample(most, generator("thinned", self.seed))]
            trial = trial.on(whole.take(rows[rows < len(whole)]))
        self.trial, self.train = trial, pool.split.take(rows)
        self.conditions, self.sources = suspect.conditions.take(rows), self.train.sources
        self.validation = suspect.validation
        self.in_baseline = rows < len(whole)

    @property
    def evidence(self) -> Evidence:
        """What shows that the first target is not the class."""
        return self.targets[0].evidence

    @property
    def may_be_class(self) -> bool:
        """Whether the target might still be the class itself.

        A small mark may be the defect that defines a class, and the class names are only a prior.
        """
        return self.evidence in ("mark", "names")

    @cached_property
    def identity(self) -> list[object]:
        """A JSON value that changes when the problem does, for the keys of cached stages."""
        codes = np.concatenate([self.conditions.codes, self.validation.codes])
        return [
            self.trial.config(RepairConfig).identity(),
            [self.train.fingerprint(), hashlib.sha256(codes.tobytes()).hexdigest()],
            [detection.identity for detection in self.edited_cues],
            [self.evidence, self.trains_whole, self._names is not None, self.seed],
        ]

    @property
    def can_swap(self) -> bool:
        return bool(self.edited_cues)

    def donors_of(self, index: int) -> Donors:
        """The training images from which the cue `edited_cues[index]` can be copied."""
        return Donors(self.edited_cues[index], self._train_size)

    @cached_property
    def swapped_images(self) -> list[SwappedImages]:
        """For each swap of each of `edited_cues`, edited copies of some training images."""
        moves = [(index, one.swap) for index, one in enumerate(self.edited_cues) if one.swap]
        moves += [
            (index, swap)
            for index, one in enumerate(self.edited_cues)
            for swap in one.reading.extra_swaps
        ]
        share = max(1 / max(1, len(moves)), _SMALLEST_SWAP_SHARE)
        total = self.trial.config(RepairConfig).repair_swaps
        count = max(round(share * total), _FEWEST_SWAPS_PER_CLASS * self.classes)
        return [
            swap_cue(
                self.trial.dataset.splits["train"],
                self.edited_cues[index],
                swap,
                self.donors_of(index),
                count,
                derive_seed(self.seed, "repair", number),
            )
            for number, (index, swap) in enumerate(moves)
        ]

    @cached_property
    def layer(self) -> LastLayer:
        """The baseline's last layer."""
        return LastLayer(self.trial, self.baseline)

    @cached_property
    def _raw_features(self) -> list[np.ndarray]:
        sets = [self.train.images, *(swapped.images for swapped in self.swapped_images)]
        return [self.layer.features(images) for images in sets]

    @cached_property
    def reducer(self) -> Head:
        """Maps the inputs of the baseline's last layer to `features`."""
        return reducer_of(self._raw_features[0], self._raw_features[1:], self.seed)

    @cached_property
    def features(self) -> np.ndarray:  # type: ignore[override]
        """The baseline's features of `train`, centred and scaled, [N, D]."""
        return self.reducer.logits(self._raw_features[0])

    @cached_property
    def swaps(self) -> list[SwappedFeatures]:  # type: ignore[override]
        """The features of `swapped_images`, on the same scale."""
        return [
            SwappedFeatures(swapped.hosts, swapped.donor_labels, self.reducer.logits(raw))
            for swapped, raw in zip(self.swapped_images, self._raw_features[1:], strict=True)
        ]

    @cached_property
    def name_directions(self) -> np.ndarray | None:  # type: ignore[override]
        """The class names' text vectors, converted from the backbone's space to `features`."""
        encoder = self.trial.network.encoder
        if self._names is None or encoder is None:
            return None
        pooled = encoder.pooled(self.train.images)
        scales = pooled.std(0) / (self._raw_features[0].std(0) + 1e-12)  # The head standardises.
        # The reducer's columns are orthogonal and equally long.
        axes = self.reducer.weights
        return (self._names.vectors * scales) @ axes / np.square(axes[:, 0]).sum()

    @cached_property
    def unlabeled(self) -> Unlabeled | None:  # type: ignore[override]
        """The images of --unlabeled that have no label yet, if their conditions can be inferred."""
        split = self.trial.guidance.still_unlabeled
        scores = self.targets[0].suspect.scores(split) if split else None
        if split is None or scores is None:
            return None
        return Unlabeled(self.reducer.logits(self.layer.features(split.images)), scores.argmax(1))

    def logits_of(self, model: Head | Fitted, images: Rows) -> np.ndarray:
        """A candidate's logits for uint8 images, whether it is a head or a whole model."""
        if isinstance(model, Head):
            return model.logits(self.reducer.logits(self.layer.features(images)))
        return model.predictor.logits(images)

    def logits(self, model: Head | Fitted, rows: np.ndarray) -> list[np.ndarray]:
        if isinstance(model, Head):
            return super().logits(model, rows)
        edited = [subset(s.images, np.flatnonzero(rows[s.hosts])) for s in self.swapped_images]
        real = subset(self.train.images, np.flatnonzero(rows))
        return [model.predictor.logits(images) for images in (real, *edited)]
