"""The held-out answers that the Judge scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from shortcut_core.audit.sampling import deal_folds
from shortcut_core.base.progress import bar
from shortcut_core.base.randomness import derive_seed
from shortcut_core.base.rows import Rows, concatenated, subset
from shortcut_core.data.splits.carving import sample_positions
from shortcut_core.evaluation.judge import margins, small_groups_pooled
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.fix.swapped import swap_cue
from shortcut_core.methods.head import Head
from shortcut_core.methods.repair import Candidate

_SEARCHED_IMAGES = 6000
_MOST_WORK = 3e7  # Images times features times classes, summed over the folds that are scored.
_VALIDATION_SWAPS = 200


@dataclass(frozen=True)
class Fold:
    """A mask of the training images to learn from, and one of the exam's rows to answer."""

    known: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class Exam:
    """Rows of real images, followed by each set of swapped ones.

    Attributes:
      images: Every row's image.
      features: Gives every row's features, as a Head takes them.
      labels: Every row's class.
      groups: Of the real images.
      swapped_labels: The classes in each set of swapped images.
      hosts: For each of those sets, the rows of the real images that it was made from.
      folds: Together they answer every row once.
    """

    images: Rows
    features: Callable[[], np.ndarray]
    labels: np.ndarray
    groups: np.ndarray
    swapped_labels: Sequence[np.ndarray]
    hosts: Sequence[np.ndarray]
    folds: Sequence[Fold]

    def logits(self, model: Head | Fitted, fold: Fold) -> np.ndarray:
        """A model's answers for one fold's rows."""
        if isinstance(model, Head):
            return model.logits(self.features()[fold.rows])
        return model.predictor.logits(subset(self.images, np.flatnonzero(fold.rows)))

    def margins(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """Each candidate's margin on each row, from a model that did not learn from its image."""
        leads = np.zeros((len(candidates), len(self.labels)), np.float32)
        for fold in bar(self.folds, "Comparing repairs") if len(self.folds) > 1 else self.folds:
            for index, candidate in enumerate(candidates):
                logits = self.logits(candidate.fit(fold.known), fold)
                leads[index, fold.rows] = margins(logits, self.labels[fold.rows])
        return leads


def _searched(case: Case) -> np.ndarray:
    """Marks a sample of a large training split, with every host and every heavy image."""
    searched = np.zeros(len(case.train), bool)
    searched[sample_positions(case.labels, _SEARCHED_IMAGES, case.trial.seed)] = True
    searched[np.argsort(-case.weights, kind="stable")[: _SEARCHED_IMAGES // 10]] = True
    for swapped in case.swapped_images:
        searched[swapped.hosts] = True
    return searched


def _cross_validation(case: Case) -> Exam:
    """Over the training images, as a validation split holds only a few that conflict."""
    searched, groups = _searched(case), case.data.groups
    # Dealing by group gives every fold its share of the few conflicting images.
    folds = deal_folds(
        np.unique(groups, return_inverse=True)[1], case.train.sources, case.trial.seed
    )
    affordable_folds = _MOST_WORK // (searched.sum() * case.features.shape[1] * case.classes)
    scored = searched & (folds < max(1, affordable_folds))
    hosts, features = [np.flatnonzero(scored)], [case.features[scored]]
    images, groups = [subset(case.train.images, hosts[0])], groups[scored]
    if case.real_images_judge:
        groups = small_groups_pooled(groups)
    else:
        for swapped, swap in zip(case.swapped_images, case.swaps, strict=True):
            if len(taken := np.flatnonzero(scored[swap.hosts])):
                hosts.append(swap.hosts[taken])
                features.append(swap.features[taken])
                images.append(subset(swapped.images, taken))
    sources, rows = np.concatenate(hosts), np.vstack(features)
    return Exam(
        images=concatenated(images),
        features=lambda: rows,
        labels=case.labels[sources],
        groups=groups,
        swapped_labels=[case.labels[some] for some in hosts[1:]],
        hosts=[np.searchsorted(hosts[0], some) for some in hosts[1:]],
        folds=[
            Fold(searched & (folds != f), folds[sources] == f) for f in np.unique(folds[scored])
        ],
    )


def _validation(case: Case) -> Exam:
    """On the validation split, where one training is all that a candidate can have."""
    whole, seed = case.trial.dataset.splits["validation"], derive_seed(case.trial.seed, "exam")
    taken = sample_positions(whole.labels, _SEARCHED_IMAGES, seed)
    split = whole.take(taken)
    swapped = [
        swap_cue(split, target, target.swap, case.donors(target), _VALIDATION_SWAPS, seed)
        for target in case.targets
        if target.swap
    ]
    images = concatenated([split.images, *(one.images[:] for one in swapped)])
    swapped_labels = [split.labels[one.hosts] for one in swapped]
    labels = np.concatenate([split.labels, *swapped_labels])
    return Exam(
        images=images,
        features=cache(lambda: case.reducer.logits(case.layer.features(images))),
        labels=labels,
        groups=case.data.validation_groups[taken],
        swapped_labels=swapped_labels,
        hosts=[one.hosts for one in swapped],
        folds=[Fold(np.ones(len(case.train), bool), np.ones(len(labels), bool))],
    )


def exam_for(case: Case) -> Exam:
    """Cross-validation where candidates keep the features and so are cheap."""
    return _validation(case) if case.trains_whole else _cross_validation(case)
