from functools import cache

import numpy as np
import pytest
from scenes import ARTEFACTS, PlainFeatures, Scorer, dataset_of, mark_match, planted

from shortcut_core.audit.data import audit_data
from shortcut_core.audit.model import audit_model
from shortcut_core.audit.slices import score_held_out
from shortcut_tools.audit.sheets import model_sheets

# For each artefact, the log-odds of a model that goes by nothing else.
FOLLOWERS = {
    "frame": lambda x: 20 - x[:, 0].mean((1, 2)),
    "color": lambda x: (x[..., 0] - x[..., 2]).mean((1, 2)) - 30,
    "exposure": lambda x: 103 - x.mean((1, 2, 3)),
    "quality": lambda x: np.abs(np.diff(x, 2, axis=1)).mean((1, 2, 3)) - 18,
    "region": lambda x: mark_match(x) - 0.6,
    "overlay": lambda x: mark_match(x) - 0.6,
    "background": lambda x: (x[:, :4, :, 1] - x[:, :4, :, 2]).mean((1, 2)) - 65,
}


ROWS, COLUMNS = np.mgrid[-24:24, -24:24] + 0.5
RIPPLE = (np.sin(ROWS / 2.5) * np.exp(-(ROWS**2 + COLUMNS**2) / 40))[..., None]


def subject(images):
    """Whether the middle is brighter at its top than at its bottom."""
    return (images * RIPPLE).sum((1, 2, 3)) / (3 * np.square(RIPPLE).sum())


@cache
def audited(cue):
    """Data whose class is told by its subject, and also by the cue."""
    images, labels, _ = planted(cue)
    change = np.where(labels == 0, 25, -25) - subject(images)
    images = np.clip(images + change[:, None, None, None] * RIPPLE, 0, 255).astype(np.uint8)
    return audit_data(dataset_of(images, labels), None, cues=[cue])


@pytest.mark.parametrize("cue", ARTEFACTS)
def test_a_model_that_follows_a_cue_is_found_and_one_that_ignores_it_is_clear(cue):
    data = audited(cue)
    assert data.findings[0].status == "found"
    follower = audit_model(Scorer(FOLLOWERS[cue]), data, cues=[cue]).findings[0]
    assert (follower.status, follower.scope) == ("found", "model") and follower.strength > 0.5
    assert audit_model(Scorer(subject), data, cues=[cue]).findings[0].status == "clear"


def test_a_model_that_any_change_upsets_is_not_said_to_follow_the_cue():
    chaotic = Scorer(lambda images: images.sum((1, 2, 3)) % 2 - 0.5)
    [test] = audit_model(chaotic, audited("color"), cues=["color"]).tests
    assert test.followed > test.pairs / 5 and test.finding.status == "clear"


def test_a_cue_with_nothing_to_swap_is_not_called_clear():
    images, labels, _ = planted(None)
    data = audit_data(dataset_of(images, labels), None, cues=["overlay", "file"])
    audit = audit_model(Scorer(subject), data, cues=["overlay", "file"])
    assert [finding.status for finding in audit.findings] == ["not_checked"] * 2


def test_two_models_are_compared_in_a_table_with_pictures():
    models = {"before": Scorer(FOLLOWERS["frame"]), "after": Scorer(subject)}
    audits = {name: audit_model(m, audited("frame"), cues=["frame"]) for name, m in models.items()}
    [test] = audits["before"].tests
    for flip in test.flips:
        says_marked = FOLLOWERS["frame"](np.stack([flip.before, flip.after])) > 0
        assert says_marked.tolist() == [
            a[0] == "marked" for a in (flip.answer_before, flip.answer_after)
        ]
    assert len(model_sheets(test)[0].cards) == 3 * len(test.flips) == 12


def test_the_slice_that_lacks_the_cue_is_the_one_that_fails():
    images, labels, bears = planted("background", (100, 20), share=0.75)
    data = dataset_of(images, labels, test=(images, labels))
    model = Scorer(FOLLOWERS["background"])
    held_out = score_held_out(model, data, "test", PlainFeatures(), 0, 0)
    assert held_out.balanced_accuracy == pytest.approx((0.75 + 1) / 2, abs=0.03)
    worst = held_out.slices[0]
    assert worst.label == "marked" and worst.stands_out and not bears[worst.shown].any()
