"""Tests whether a model relies on a cue, by editing it. `audit` and `fix` both use this test."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.edited import EditedImages, edit_images, large_controls
from shortcut_core.audit.statistics import PairedLoss
from shortcut_core.base.rows import ComputedRows, Rows
from shortcut_core.config import thresholds
from shortcut_core.cues.cue import Precedence
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.reading import fit, to_pillow
from shortcut_core.models.predictor import Predictor
from shortcut_core.report.finding import Status, as_strength
from shortcut_core.report.wording import listed, percent

_EARLY_SHARE = 0.1


@dataclass(frozen=True)
class Reliance:
    """How much a model relies on one cue. The fields are keys of results.json.

    Attributes:
      status: "found", "clear", or "not_checked" if the test was impossible or inconclusive.
      sentence: The result with its figures, or the reason why there is none.
      strength: `with_own_cue` minus `with_other_cue`, or 0 if that is negative.
      interval: The 95% interval of `strength`.
      with_own_cue: The accuracy when each image has the cue of another image of its class.
      with_other_cue: The accuracy when each has the cue of another class.
      images: The number of images in which an edit changed the cue.
      by_class: The strength in each class that was tested.
      edited: False if real images were compared, as for a phrase. The two accuracies are then for
        one class against the rest: on images where the cue points to the right answer, and on
        those where it misleads, which `images` counts.
    """

    status: Status
    sentence: str
    strength: float = 0.0
    interval: tuple[float, float] = (0.0, 1.0)
    with_own_cue: float | None = None
    with_other_cue: float | None = None
    images: int = 0
    by_class: dict[str, float] = field(default_factory=dict)
    edited: bool = True


def probabilities(predictor: Predictor, images: Rows, classes: Sequence[str]) -> np.ndarray:
    """The model's probabilities in the order of `classes`, for images of any one size."""
    shape, given = predictor.image_shape, images
    if tuple(images.shape[1:]) != shape:

        def fitted(asked: np.ndarray) -> np.ndarray:
            resized = [fit(to_pillow(image), shape) for image in given[asked]]
            return np.array(resized, np.uint8).reshape(len(asked), *shape)

        images = ComputedRows((images.shape[0], *shape), fitted)
    return predictor.probabilities(images)[:, [predictor.classes.index(name) for name in classes]]


def enough_images(count: int, classes: int) -> int:
    """`count`, raised until each class has enough images to rule out reliance in it."""
    return max(count, min(thresholds.EDITED_A_CLASS * classes, thresholds.MOST_EDITED))


def _is_found(loss: PairedLoss, tests: int) -> bool:
    is_large = loss.interval[0] >= thresholds.SMALLEST_RELIANCE
    return is_large and loss.p_value * tests < thresholds.FALSE_ALARM_RATE


def _marks_to_restore(detection: Detection, audit: DataAudit) -> list[Detection]:
    """The frames and marks that a swap of this cue would copy from the donor by accident."""
    return [
        other
        for other in audit.detections
        if other.is_found
        and other.swap
        and other.finding.explained_by is None
        and other.precedence <= Precedence.VARYING_MARK
        and other.precedence < detection.precedence
    ]


class RelianceTest:
    """Gives held-out images another class's cue, and as a control their own class's cue.

    It uses edits that no repair trains on, and only the images in which they changed the cue. The
    images do not depend on the model, so all models are compared on the same ones.

    Args:
      detection: The cue's detection.
      audit: The data audit that made it.
      held_out: Images that the models were not trained on.
      count: How many of them to edit.
      seed: For the choice of images.
    """

    def __init__(
        self, detection: Detection, audit: DataAudit, held_out: Split, count: int, seed: int
    ) -> None:
        self.detection, self._audit, self._held_out = detection, audit, held_out
        self._count, self._seed = count, seed
        self._answers: dict[Predictor, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def edited(self) -> EditedImages | None:
        """The edited images, or None if the cue cannot be edited."""
        if self._why_impossible:
            return None
        detection, marks = self.detection, _marks_to_restore(self.detection, self._audit)
        edited = edit_images(
            detection, self._held_out, self._count, self._seed, marks, self._audit.stage
        )
        return edited if len(edited.hosts) else None

    @property
    def _why_impossible(self) -> str | None:
        noun, reading = self.detection.cue.noun, self.detection.reading
        if not (reading.test_edits and reading.remeasure):
            return f"No edit changes only {noun}, so the model was not tested on it."
        if not self.detection.is_found:
            return f"The classes do not differ in {noun}, so the model was not tested on it."
        if not len(self._held_out):
            return "There are no held-out images to edit."
        return None

    def _labels(self, predictor: Predictor, images: np.ndarray) -> np.ndarray:
        return probabilities(predictor, images, self._audit.classes).argmax(1)

    def answers(self, predictor: Predictor) -> tuple[np.ndarray, np.ndarray]:
        """The model's labels for the images with their own class's cue, and with another's."""
        assert self.edited is not None
        if predictor not in self._answers:
            own, other = self.edited.with_own, self.edited.with_other
            self._answers[predictor] = self._labels(predictor, own), self._labels(predictor, other)
        return self._answers[predictor]

    def followers(self, predictor: Predictor) -> np.ndarray:
        """The images that are right with their own class's cue, and wrong with another's."""
        assert self.edited is not None
        (own, other), labels = self.answers(predictor), self.edited.hosts.labels
        return np.flatnonzero((own == labels) & (other != labels))

    def measure(self, predictor: Predictor) -> Reliance:
        """How much the model relies on the cue, over all the images and in each class."""
        edited, noun = self.edited, self.detection.cue.noun
        if edited is None:
            unmoved = f"The edits failed to change {noun}, so the model was not tested on it."
            return Reliance("not_checked", self._why_impossible or unmoved)
        labels, classes = edited.hosts.labels, self._audit.classes
        own, other = (answers == labels for answers in self.answers(predictor))
        loss = PairedLoss.of(own, other)
        by_class = {
            classes[c]: PairedLoss.of(own[labels == c], other[labels == c])
            for c in np.unique(labels)
        }
        following = [
            classes.index(c)
            for c, one in by_class.items()
            if _is_found(one, len(CUES) * len(by_class))
        ]
        if _is_found(loss, len(CUES)) or following:
            among = np.isin(labels, following) | _is_found(loss, len(CUES))
            status, opening = self._compare_with_shift(predictor, other, among)
        else:
            status, opening = self._clear_or_unknown(loss, by_class)
        sentence = (
            f"{opening}. Its accuracy on {len(labels):,} held-out images is {percent(own.mean())} "
            f"when they are edited to have {noun} of their own class, and {percent(other.mean())} "
            "with that of another class."
        )
        if edited.unmoved:
            names = listed([repr(classes[label]) for label in edited.unmoved])
            sentence += f" Images of {names} were left out, as no edit could change the cue."
        return Reliance(
            status=status,
            sentence=sentence,
            strength=as_strength(loss.difference),
            interval=(as_strength(loss.interval[0]), as_strength(loss.interval[1])),
            with_own_cue=float(own.mean()),
            with_other_cue=float(other.mean()),
            images=len(labels),
            by_class={name: as_strength(one.difference) for name, one in by_class.items()},
        )

    def _compare_with_shift(
        self, predictor: Predictor, right_with_other: np.ndarray, among: np.ndarray
    ) -> tuple[Status, str]:
        """The test is inconclusive if an equally large shift of the image costs as much."""
        assert self.edited is not None
        noun, controls = (
            self.detection.cue.noun,
            large_controls(self.edited, self.detection.reading.mask),
        )
        # A quarter of the images often settles it. The two looks share the false-alarm rate.
        for step, share in ((4, _EARLY_SHARE), (1, 1 - _EARLY_SHARE)):
            rows = np.flatnonzero(among)[::step]
            right = self._labels(predictor, controls[rows]) == self.edited.hosts.labels[rows]
            loss = PairedLoss.of(right, right_with_other[rows])
            if loss.p_value < share * thresholds.FALSE_ALARM_RATE:
                return "found", f"The model relies on {noun}"
        return "not_checked", (
            f"It is unclear whether the model relies on {noun}, as an equally large shift of the "
            "image lowers its accuracy about as much"
        )

    def _clear_or_unknown(
        self, loss: PairedLoss, by_class: dict[str, PairedLoss]
    ) -> tuple[Status, str]:
        assert self.edited is not None
        noun, classes = self.detection.cue.noun, self._audit.classes
        unknown = f"It is unclear whether the model relies on {noun}"
        if loss.interval[1] >= thresholds.UNDECIDED_RELIANCE:
            return "not_checked", unknown
        undecided = [
            repr(name)
            for label, name in enumerate(classes)
            if label not in self.edited.unmoved
            and by_class.get(name, PairedLoss(0, 0, 0)).interval[1]
            >= thresholds.UNDECIDED_CLASS_RELIANCE
        ]
        if undecided:
            return "not_checked", f"{unknown} for {listed(undecided)}"
        return "clear", f"The model does not rely on {noun}"
