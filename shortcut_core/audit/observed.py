"""Tests a model on a trait that no edit can change, such as a phrase or a kind of image.

The test compares the model's predictions on real images with the trait and without it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from shortcut_core.audit.reliance import Reliance
from shortcut_core.audit.statistics import Contrast
from shortcut_core.config import thresholds
from shortcut_core.report.finding import Status, as_strength
from shortcut_core.report.wording import percent

_FEWEST_IMAGES = 3  # With the trait, and without it.


@dataclass(frozen=True)
class TraitEffect:
    """How much more often a model predicts one class for images with a trait than without it.

    The effect is the mean of that difference within the class (`own`) and among the other images.
    A trait that only makes images harder lowers the first and raises the second, and so cancels.
    """

    own: Contrast
    others: Contrast

    @classmethod
    def of(
        cls, answers: np.ndarray, labels: np.ndarray, has: np.ndarray, label: int
    ) -> "TraitEffect":
        """From a model's predicted labels, and whether each image `has` the trait."""
        own, others = (
            Contrast.of(answers[s] == label, has[s]) for s in (labels == label, labels != label)
        )
        return cls(own, others)

    @property
    def sides(self) -> list[Contrast]:
        """Whichever of `own` and `others` has enough images with and without the trait."""
        return [c for c in (self.own, self.others) if min(c.total, c.other_total) >= _FEWEST_IMAGES]

    @property
    def strength(self) -> float:
        """The effect, from -1 to 1."""
        return float(np.mean([side.difference for side in self.sides] or [0]))

    @property
    def interval(self) -> tuple[float, float]:
        """Its 95% interval, combined from the sides' intervals (Zou and Donner, 2008)."""
        if not self.sides:
            return -1.0, 1.0
        below, above = (
            math.hypot(*(side.interval[end] - side.difference for side in self.sides))
            / len(self.sides)
            for end in (0, 1)
        )
        return self.strength - below, self.strength + above

    def status(self, tests: int) -> Status:
        """One side can show reliance, but ruling it out takes both."""
        low, high = self.interval
        if low >= thresholds.SMALLEST_RELIANCE:
            p_value = stats.combine_pvalues(
                [max(side.p_value, 1e-300) for side in self.sides]
            ).pvalue
            if p_value * tests < thresholds.FALSE_ALARM_RATE:
                return "found"
        return (
            "clear"
            if len(self.sides) == 2 and high < thresholds.UNDECIDED_RELIANCE
            else "not_checked"
        )


def observed_reliance(
    effect: TraitEffect, trait: str, name: str, tests: int, images: str = "held-out images"
) -> Reliance:
    """The result for the class `name` and a `trait` such as "shown on snow", as one of `tests`."""
    status, own, others = effect.status(tests), effect.own, effect.others
    if not effect.sides:
        return Reliance(
            "not_checked",
            f"The model could not be tested on whether an image is {trait}: within each class, "
            f"nearly all {images} are alike in this. Give a test split that varies in it.",
        )
    opening = {
        "found": "The model relies on",
        "clear": "The model does not rely on",
        "not_checked": "The test is inconclusive on the model's reliance on",
    }
    sentences = [f"{opening[status]} whether an image is {trait}."]
    if own in effect.sides:
        sentences.append(
            f"Among {images} of {name!r}, it is right on {percent(own.rate)} of the "
            f"{own.total:,} that are {trait}, and on {percent(own.other_rate)} of the "
            f"{own.other_total:,} that are not."
        )
    if others in effect.sides:
        sentences.append(
            f"Among other {images}, it wrongly predicts {name!r} for {percent(others.rate)} of "
            f"the {others.total:,} that are {trait}, and for {percent(others.other_rate)} of the "
            f"{others.other_total:,} that are not."
        )
    # The images in which the trait points to the right answer, and those in which it misleads.
    helped = [(own.hits, own.total), (others.other_total - others.other_hits, others.other_total)]
    misled = [(own.other_hits, own.other_total), (others.total - others.hits, others.total)]
    return Reliance(
        status=status,
        sentence=" ".join(sentences),
        strength=as_strength(effect.strength),
        interval=(as_strength(effect.interval[0]), as_strength(effect.interval[1])),
        with_own_cue=_share(helped),
        with_other_cue=_share(misled),
        images=sum(total for _, total in misled),
        by_class={name: as_strength(effect.strength)},
        edited=False,
    )


def _share(counts: Sequence[tuple[int, int]]) -> float:
    return sum(hits for hits, _ in counts) / max(1, sum(total for _, total in counts))
