"""Defines Cue: a kind of shortcut that can be measured, and often moved between images.

A cue only measures. The audit then tests whether a measure predicts the label, in the same way for
every cue.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from typing import Protocol

import numpy as np

from shortcut_core.base.rows import Rows
from shortcut_core.conditions.clusters import Kinds
from shortcut_core.data.dataset import Split
from shortcut_core.encoders.masks import STUDIED_IMAGES, SubjectMasks
from shortcut_core.encoders.phrasebook import Phrasebook

# (images, donors, rng) -> images that keep their own content but have their donors' cue. All are
# uint8 [n, H, W, C], at the size of the images that were measured.
Swap = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]

NO_SUBJECT = (
    "These images have no subject that can be separated from a background: they look like "
    "landscapes, textures, scans or cropped faces."
)


class NotMeasurable(Exception):
    """The data lacks something that a cue needs. The message is a sentence that names it."""


class Features(Protocol):
    """A pretrained backbone that computes features of images."""

    def pooled(self, images: Rows, /) -> np.ndarray:
        """Returns one vector for each image, [N, D]."""

    def patches(self, images: Rows, /) -> Rows:
        """Returns one vector for each patch, [N, h, w, D]."""


class Precedence(IntEnum):
    """Ranks cues as causes, for when two of them pick out the same images about equally well.

    The lower value is the likelier cause. For example, a black border also darkens an image, but
    darkening an image does not draw a border.
    """

    STYLE = auto()  # A phrase about the whole image, such as "a cartoon".
    FRAME = auto()
    FIXED_MARK = auto()
    MOVING_MARK = auto()
    VARYING_MARK = auto()  # A mark that is also rotated or resized.
    FRAMING = auto()
    FILE_SHAPE = auto()
    COLOR = auto()
    EXPOSURE = auto()
    QUALITY = auto()
    SPREAD_MARK = auto()
    SOURCE = auto()
    BACKGROUND = auto()
    SCENE = auto()  # A phrase about a part of the image, such as "on snow".
    # A change of color, exposure or quality that leaves the centre alone.
    SURROUNDINGS_ONLY = auto()
    CONCEPT = auto()
    KIND = auto()  # Clusters of features. The audit ranks them separately.


@dataclass(frozen=True, eq=False)
class Evidence:
    """The training images that a cue measures. Every array has one row per image."""

    split: Split
    classes: tuple[str, ...]
    class_sizes: Sequence[int]  # In the whole training split, of which `split` may be a sample.
    folds: np.ndarray  # Anything fitted to the labels must score only images of other folds.
    features: Features | None
    seed: int
    # `Dataset.grey_ranges`, for reading the files again.
    grey_ranges: Mapping[str, Sequence[float]]
    words: Phrasebook | None = None  # None without a vision-language encoder.

    @cached_property
    def masks(self) -> SubjectMasks | None:
        """The subject masks, or None if the images have no subject or there is no `words`."""
        if self.words is None or not self.has_subjects:
            return None
        studied = self.split.sample_by_content(STUDIED_IMAGES)
        return SubjectMasks(self.words.encoder.patches, studied.images)

    @cached_property
    def has_subjects(self) -> bool:
        """False if `words` recognises the images as landscapes, textures, scans or the like."""
        if self.words is None:
            return True
        # Masks need the patches, and this also caches the pooled features.
        self.words.encoder.patches(self.split.images)
        return bool(self.words.lack_subjects(self.split.images).mean() < 0.5)


@dataclass(frozen=True)
class Measure:
    """A number that is measured in each image, and the words that describe high and low values.

    `high` and `low` complete the sentence "Images of 'dog' ...". A measure with no `low` is the
    presence of something, and its absence is never reported as a shortcut.
    """

    name: str
    high: str
    low: str | None = None
    usual: float = 0.0  # Its value in an ordinary image.


@dataclass(frozen=True)
class Reading:
    """A cue's measurements of the images. A cue that finds several things returns one for each.

    Attributes:
      measures: The meaning of each column of `values`.
      values: [n, k]. A measure that is fitted to the labels must give out-of-fold values.
      precedence: Its rank as a possible cause of other findings.
      about: The classes that it was fitted to predict, or None for all classes.
      embedding: [n, D], for a cue that no single number captures. The audit fits a classifier to
        it.
      middle: Computes `values` on the centre of each image, for a cue that should affect the whole
        image.
      swap: Moves the cue between images, for a repair to train on. None if it cannot be moved.
      extra_swaps: Further swaps for training a last layer, if `swap` moves only part of the cue.
      test_edits: Other ways to move the cue, which are used to test models and never to train.
      remeasure: Measures new images, [n, k], to check that a test edit has moved the cue.
      mask: bool [H, W], for a cue that is always in the same position.
      boxes: [n, 4]: top, left, bottom and right, in pixels, of the cue in each image.
      picture: uint8 [h, w, C]: the mark as recovered from the data.
      view: Turns images into what was measured, such as the background alone.
      clearest: [n]: how clearly each image shows the cue, if that differs from `values`.
      column: The manifest's column that was read, if one was.
      is_captioned: Whether the measures are invisible in an image, so that reports write them under
        it.
      outline: Returns the subject masks [n, H, W] of some images, for the report's pictures.
      phrase: The phrase that was looked for, if the only measure is that phrase's probability.
      instead: The most common alternative phrase among the images that lack `phrase`.
      is_asked: Whether the user asked about it, in which case it is reported even if not found.
      kinds: The clusters that `values` score, if they correlate with the classes.
    """

    measures: tuple[Measure, ...]
    values: np.ndarray
    precedence: Precedence
    about: tuple[int, ...] | None = None
    embedding: np.ndarray | None = None
    middle: Callable[[], np.ndarray] | None = None
    swap: Swap | None = None
    extra_swaps: tuple[Swap, ...] = ()
    test_edits: tuple[Swap, ...] = ()
    remeasure: Callable[[np.ndarray], np.ndarray] | None = None
    mask: np.ndarray | None = None
    boxes: np.ndarray | None = None
    picture: np.ndarray | None = None
    view: Callable[[np.ndarray], np.ndarray] | None = None
    clearest: np.ndarray | None = None
    column: str | None = None
    is_captioned: bool = False
    outline: Callable[[np.ndarray], np.ndarray] | None = None
    phrase: str | None = None
    instead: str | None = None
    is_asked: bool = False
    kinds: Kinds | None = None


@dataclass(frozen=True)
class Claim:
    """A finding about one class, from which a cue can write its own headline."""

    name: str  # The class's name.
    reading: Reading
    share: float  # The share of the class's images that have the cue.
    strength: float


@dataclass(frozen=True)
class Cue:
    """A kind of shortcut.

    Attributes:
      name: Its public name, as in `--remove=NAME`.
      summary: One line on what it detects, for help and docs.
      noun: Its name in sentences, such as "the frame".
      advice: What to do when it is found.
      measure: Measures the images. It returns no readings if it searched and found no candidate,
        and raises NotMeasurable if it could not search.
      needs: The input that it requires, in words, such as "color images".
      in_pixels: Whether it is in the pixels, where a model can see it. Other cues are cheap to
        measure, so they get every image and not a sample.
      needs_encoder: Whether it requires a pretrained backbone.
      uses_words: Whether it uses a vision-language encoder when there is one.
      needs_words: Whether it requires a vision-language encoder.
      on_request: Whether `fix` measures and removes it only if the user names it.
      may_be_subject: Whether it is often the subject itself. It is then reported after all other
        causes, and fails --fail_above only if --cues names it.
      explains: The kinds of finding that it causes, even when those measure as stronger.
      is_one_thing: Whether all its readings have one cause, so only one is reported for a class.
      headline: Returns a finding's clause in the verdict, or None for the default clause.
      swap_moves_subject: Whether its swap can also move parts of the subject. If so, a repair is
        judged on real images when there are enough of them.
      swap_keeps_layout: Whether its swap moves nothing in the image, and so costs little accuracy.
      hides_subject: Whether its reading's `view` is the picture without the subject.
      plant: Adds an example of the cue to a uint8 image. The benchmark uses it to make the tasks
        NAME_95 and NAME_100.
    """

    name: str
    summary: str
    noun: str
    advice: str
    measure: Callable[[Evidence], Sequence[Reading]]
    needs: str = "only the images"
    in_pixels: bool = True
    needs_encoder: bool = False
    uses_words: bool = False
    needs_words: bool = False
    on_request: bool = False
    may_be_subject: bool = False
    explains: tuple[Precedence, ...] = ()
    is_one_thing: bool = False
    headline: Callable[[Claim], str | None] | None = None
    swap_moves_subject: bool = False
    swap_keeps_layout: bool = False
    hides_subject: bool = False
    plant: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None
