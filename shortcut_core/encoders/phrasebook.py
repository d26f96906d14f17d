"""Scores how well phrases describe images, with a vision-language encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import expit, softmax

from shortcut_core.base.rows import Rows
from shortcut_core.config.thresholds import DESCRIBED, STANDS_OUT
from shortcut_core.encoders.vocabulary import (
    FAMILIES,
    PHOTOGRAPH,
    UNDESCRIBED,
    WITHOUT_SUBJECT,
    Captions,
    Family,
    captions_of,
)

_NAME_DIRECTIONS = 32  # The names of a thousand classes would span the whole space.
_SAME_MEANING = 0.5  # A phrase restates the class names if this share of it is in their span.


class Language(Protocol):
    """An encoder whose pooled image features share an embedding space with text."""

    identity: str  # Changes when its features would.

    @property
    def logit_scale(self) -> float:
        """The factor that turns a cosine into log-odds."""

    def pooled(self, images: Rows, /) -> np.ndarray:
        """Returns a unit vector for each image, [N, D]."""

    def patches(self, images: Rows, /) -> Rows:
        """Returns a vector for each patch, [N, h, w, D']."""

    def texts(self, sentences: Sequence[str], /) -> np.ndarray:
        """Returns a unit vector for each sentence, [n, D]."""


@dataclass(frozen=True)
class Phrase:
    """A column of `Phrasebook.probabilities`."""

    text: str
    family: Family
    is_asked: bool  # Whether it is the user's own.


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


class Phrasebook:
    """The built-in phrases and the user's, without those that only restate the class names.

    No image's label is used, so a class that is split at random differs in no phrase.

    Args:
      encoder: An encoder of images and text.
      class_names: What each class is, in words.
      asked: The user's own phrases.
    """

    def __init__(
        self, encoder: Language, class_names: Sequence[str], asked: Sequence[str] = ()
    ) -> None:
        self.encoder, self._asked = encoder, asked
        self._name_captions = tuple(f"a photo of {name}" for name in class_names)
        known = {phrase for family in FAMILIES for phrase in family.phrases}
        own = [
            Family("your words", {phrase: captions_of(phrase)}, (PHOTOGRAPH,))
            for phrase in dict.fromkeys(asked)
            if phrase not in known
        ]
        self._families = (*FAMILIES, *own)

    def _vectors(self, family: Family) -> np.ndarray:
        """Returns the embeddings [n, D] of a family's phrases, then of its `ordinary` captions."""
        return self._embeddings([*family.phrases.values(), *family.ordinary])

    def _embeddings(self, groups: Sequence[Captions]) -> np.ndarray:
        return _unit(np.array([np.mean([self._encoded[c] for c in own], 0) for own in groups]))

    @cached_property
    def _encoded(self) -> dict[str, np.ndarray]:
        """Every caption's embedding, from one call, since each call reads the text network anew."""
        families = (*self._families, WITHOUT_SUBJECT)
        groups = [g for family in families for g in (*family.phrases.values(), *family.ordinary)]
        captions = [c for group in (*groups, *UNDESCRIBED, self._name_captions) for c in group]
        return dict(zip(captions, self.encoder.texts(captions), strict=True))

    @cached_property
    def _name_directions(self) -> np.ndarray:
        """Orthonormal rows that span the differences between the class names."""
        names = np.array([self._encoded[caption] for caption in self._name_captions])
        _, sizes, directions = np.linalg.svd(names - names.mean(0), full_matrices=False)
        return directions[sizes > 1e-3][:_NAME_DIRECTIONS]

    @cached_property
    def _all_vectors(self) -> list[np.ndarray]:
        return [self._vectors(family) for family in self._families]

    @cached_property
    def _offered(self) -> dict[int, Phrase]:
        """The phrases that do not restate the classes, by their column among all the phrases."""
        offered, column = {}, 0
        for family, vectors in zip(self._families, self._all_vectors, strict=True):
            for index, text in enumerate(family.phrases):
                others = np.delete(vectors, index, 0)
                contrasts = _unit(vectors[index] - np.vstack([others, others.mean(0)]))
                restated = np.square(contrasts @ self._name_directions.T).sum(1).max()
                if text in self._asked or restated < _SAME_MEANING:
                    offered[column] = Phrase(text, family, text in self._asked)
                column += 1
        return offered

    @property
    def phrases(self) -> list[Phrase]:
        """The phrases, in the order of the columns of `probabilities`."""
        return list(self._offered.values())

    def _features(self, images: Rows) -> np.ndarray:
        return self.encoder.logit_scale * self.encoder.pooled(images)

    def probabilities(self, images: Rows) -> np.ndarray:
        """Returns the probability that each phrase describes each image, [N, phrases].

        It is the smallest of three values. The first is the phrase's softmax within its family. The
        second is the same after projecting out the class names' directions, so that the subject
        itself cannot cause the match. The third compares the phrase with the whole vocabulary,
        because some phrase wins the softmax even in a family that does not apply.
        """
        features = self._features(images)
        without_names = features - features @ self._name_directions.T @ self._name_directions
        logits, shares = [], []
        for family, vectors in zip(self._families, self._all_vectors, strict=True):
            plain, beside_names = features @ vectors.T, without_names @ vectors.T
            count = len(family.phrases)
            logits.append(plain[:, :count])
            shares.append(np.minimum(softmax(plain, 1), softmax(beside_names, 1))[:, :count])
        bar = np.quantile(np.hstack(logits[: len(FAMILIES)]), STANDS_OUT, axis=1, keepdims=True)
        return np.minimum(np.hstack(shares), expit(np.hstack(logits) - bar))[:, list(self._offered)]

    def apply_to(self, images: Rows) -> np.ndarray:
        """Returns a mask of the phrases that are worth testing on these images, [phrases].

        The user's phrases always are. The built-in ones are only if the vocabulary describes most
        of the images. The encoder's absolute score cannot decide that: it is higher for "with pen
        marks" on a solar cell than for "a product picture" on a product picture.
        """
        groups = [g for f in FAMILIES for g in (*f.phrases.values(), *f.ordinary)]
        features = self._features(images)
        best, empty = (
            (features @ self._embeddings(captions).T).max(1)
            for captions in ([group for group in groups if group not in UNDESCRIBED], UNDESCRIBED)
        )
        is_described = np.median(best - empty) >= DESCRIBED
        return np.array([phrase.is_asked or is_described for phrase in self.phrases])

    def lack_subjects(self, images: Rows) -> np.ndarray:
        """Returns the probability that each image is a landscape, a texture or the like, [N]."""
        shares = softmax(self._features(images) @ self._vectors(WITHOUT_SUBJECT).T, 1)
        return shares[:, : len(WITHOUT_SUBJECT.phrases)].sum(1)
