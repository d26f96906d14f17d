"""The transfer set: the images that a student learns from, with its teacher's logits for each."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import RidgeClassifierCV

from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import Rows
from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.data.dataset import Split
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.trial import Trial

Teacher = Callable[[Rows], np.ndarray]
"""Gives the logits of uint8 images."""

_MOST_LABELLED = 10_000  # Those that go against the shortcut come first.


@dataclass(frozen=True)
class TransferSet:
    """Labelled training images, then any edited ones, then any unlabelled ones.

    Attributes:
      split: The images. An unlabelled one has the teacher's answer as its label.
      logits: The teacher's, centred, [N, classes].
      targets: [N, classes]: the label, or for an unlabelled image the teacher's probabilities.
      codes: [N], each image's condition.
      sources: [N], equal for images that are not independent, such as an image and its edits.
      training: The conditions of the labelled training images, which are the first rows.
    """

    split: Split
    logits: np.ndarray
    targets: np.ndarray
    codes: np.ndarray
    sources: np.ndarray
    training: Conditions

    @property
    def weights(self) -> np.ndarray:
        """A weight for each image, under which all groups count equally."""
        return self.training.balanced(self.targets, self.codes).sum(1)


def conditions_of(unlabeled: Split, case: Case) -> np.ndarray:
    """Each image's condition. One that only a column names is predicted from the features."""
    suspect = case.targets[0].suspect
    if (scores := suspect.scores(unlabeled)) is not None:
        return scores.argmax(1)
    rows = case.conditions.sample(_MOST_LABELLED, generator("transfer set", case.seed))
    known = suspect.pool.features(case.train.take(rows).images), case.conditions.codes[rows]
    return RidgeClassifierCV().fit(*known).predict(suspect.pool.features(unlabeled.images))


def transfer_set(trial: Trial, teacher: Teacher, case: Case | None) -> TransferSet:
    """Gathers the images.

    Args:
      trial: With the training images, and any unlabelled ones.
      teacher: The model to be imitated.
      case: The shortcut that the teacher was repaired for. With None, all images have one
        condition, so that the student imitates the teacher's use of any cue too.
    """
    train, classes = trial.dataset.splits["train"], len(trial.dataset.classes)
    training = Conditions.known(np.zeros(len(train)), train.labels, classes)
    if case:
        train, training = case.train, case.conditions
    rows = training.sample(_MOST_LABELLED, generator("transfer set", trial.seed))
    parts = [(train.take(rows), training.codes[rows], train.sources[rows])]
    for swapped in case.swapped_images if case else ():
        edited = Split.of(swapped.images, train.labels[swapped.hosts])
        parts.append((edited, training.usual[swapped.donor_labels], train.sources[swapped.hosts]))
    labelled = sum(len(part[0]) for part in parts)
    if unlabeled := trial.guidance.still_unlabeled:
        own = conditions_of(unlabeled, case) if case else np.zeros(len(unlabeled), int)
        parts.append((unlabeled, own, unlabeled.sources))
    splits, codes, sources = zip(*parts, strict=True)
    split, logits = Split.joined(splits), np.vstack([teacher(one.images) for one in splits])
    targets = np.vstack([one_hot(split.labels[:labelled], classes), softmax(logits[labelled:], 1)])
    return TransferSet(
        dataclasses.replace(split, labels=targets.argmax(1).astype(np.int32), attributes={}),
        (logits - logits.mean(1, keepdims=True)).astype(np.float32),
        targets,
        np.concatenate(codes),
        np.concatenate(sources),
        training.take(rows),
    )
