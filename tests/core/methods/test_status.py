"""The verdict's one word, for answers whose meaning is plain."""

from types import SimpleNamespace

import numpy as np
import pytest

from shortcut_core.conditions.conditions import Conditions
from shortcut_core.conditions.evidence import ImageEvidence
from shortcut_core.methods.estimator.selection import Selection
from shortcut_core.methods.fix.comparison import Answered, Comparison
from shortcut_core.methods.fix.status import status_of

TARGETED = SimpleNamespace(targets=[SimpleNamespace(evidence="user")], undecided=[])


def compared(rare, before, after):
    """Each model is right on a share of the common groups, and of the rare ones."""
    sizes = [200, *rare, 200]
    groups = np.repeat(range(4), sizes)
    labels, place = groups // 2, np.concatenate([np.arange(n) / max(n, 1) for n in sizes])
    right = [place < np.array(shares)[[0, 1, 1, 0]][groups] for shares in (before, after)]
    conditions = Conditions.known(groups % 2, labels, 2)
    return Comparison(
        Answered(conditions, np.arange(len(groups)), np.where(right, labels, 1 - labels))
    )


@pytest.mark.parametrize(
    ("rare", "before", "after", "winner", "status"),
    [
        ((40, 40), (1, 0.3), (0.9, 0.85), 1, "repaired"),  # The common groups' fall is the price.
        ((40, 40), (1, 0.1), (0.98, 0.6), 1, "partly_repaired"),
        ((3, 3), (1, 0.3), (0.9, 0.6), 1, "likely_repaired"),
        ((40, 0), (1, 0.3), (0.9, 0.85), 1, "likely_repaired"),
        ((0, 0), (1, 0), (0.9, 0), 1, "likely_repaired"),
        ((40, 40), (1, 0.7), (0.7, 0.7), 1, "not_repaired"),
        ((40, 40), (1, 0.3), (1, 0.3), 0, "not_repaired"),
        ((0, 0), (1, 0), (1, 0), 0, "not_repaired"),
        ((40, 40), (0.95, 0.93), (0.95, 0.93), 0, "no_shortcut"),
    ],
)
def test_the_proof_sets_the_word(rare, before, after, winner, status):
    comparison = compared(rare, before, after)
    assert status_of(TARGETED, Selection([], winner, True), comparison) == status
    assert comparison.too_small.sum() == sum(count < 5 for count in rare)


def test_edited_images_prove_less_and_a_cue_that_may_be_the_class_is_undecided():
    comparison = compared((40, 40), (1, 0.3), (0.9, 0.85))
    assert status_of(TARGETED, Selection([], 1, True), comparison, True) == "likely_repaired"
    assert status_of(TARGETED, Selection([], 0, False), comparison) == "undecided"
    assert status_of(SimpleNamespace(targets=[], undecided=["a cue"]), None, None) == "undecided"


@pytest.mark.parametrize(("shift", "status"), [(0.65, "likely_repaired"), (0.9, "repaired")])
def test_images_that_may_be_a_subtype_prove_less(shift, status):
    suspect = SimpleNamespace(image_evidence=ImageEvidence(np.ones(20), 0.8, 0.001, shift))
    plan = SimpleNamespace(targets=[SimpleNamespace(evidence="images", suspect=suspect)])
    comparison = compared((40, 40), (1, 0.3), (0.9, 0.85))
    assert status_of(plan, Selection([], 1, True), comparison) == status
