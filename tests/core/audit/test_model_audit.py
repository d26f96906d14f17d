import dataclasses
from functools import cache

import numpy as np
import pytest
from scenes import ARTEFACTS, CLASSES, PlainFeatures, Scorer, dataset_of, mark_match, planted
from shapes import GREEN, RED, shapes

from shortcut_core.audit.data import audit_data
from shortcut_core.audit.model import audit_model, images_to_edit
from shortcut_core.audit.reliance import RelianceTest
from shortcut_core.audit.report.sheets import model_sheets
from shortcut_core.audit.slices import score_held_out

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


def with_subject(cue, seed=0):
    """Images whose class is told by their subject, and also by the cue."""
    images, labels, _ = planted(cue, seed=seed)
    change = np.where(labels == 0, 25, -25) - subject(images)
    return np.clip(images + change[:, None, None, None] * RIPPLE, 0, 255).astype(np.uint8), labels


@cache
def audited(cue):
    """The data audit, and held-out images."""
    data = dataset_of(*with_subject(cue), test=with_subject(cue, seed=1))
    return audit_data(data, None, cues=[cue]), images_to_edit(data)


def verdict(log_odds, cue, **settings):
    return audit_model(Scorer(log_odds), *audited(cue), cues=[cue], **settings).findings[0]


@pytest.mark.parametrize("cue", ARTEFACTS)
def test_a_model_that_follows_a_cue_is_found_and_one_that_ignores_it_is_clear(cue):
    follower = verdict(FOLLOWERS[cue], cue)
    assert (follower.status, follower.scope) == ("found", "model") and follower.strength > 0.5
    assert all(name.startswith("test[") for name in follower.examples)
    assert verdict(subject, cue).status == "clear"


def chaos(images):
    return images.sum((1, 2, 3)) % 7 / 3 - 1


def test_a_model_that_any_change_upsets_is_not_said_to_follow_the_cue():
    assert verdict(lambda images: chaos(images) + 0.01, "color").status != "found"


def test_an_easily_unsettled_model_is_not_cleared_of_a_cue_that_it_follows():
    def unsettled(images):
        return chaos(images) + 0.4 * np.sign(FOLLOWERS["background"](images))

    assert verdict(unsettled, "background").status == "found"


def test_a_cue_that_one_small_class_follows_is_found():
    data, held_out = audited("frame")
    few = held_out.take(np.r_[:12, 60:120])

    def needs_the_frame(images):
        return np.minimum(subject(images), FOLLOWERS["frame"](images))

    finding = audit_model(Scorer(needs_the_frame), data, few, cues=["frame"]).findings[0]
    assert (finding.status, finding.classes) == ("found", ("marked",))


def test_too_few_images_of_a_class_clear_nothing():
    data, held_out = audited("frame")
    few = held_out.take(np.r_[:3, 60:120])
    finding = audit_model(Scorer(subject), data, few, cues=["frame"]).findings[0]
    assert finding.status == "not_checked" and "for 'marked'" in finding.sentence


def test_as_many_images_are_edited_as_were_asked_for():
    assert "on 80 held-out images" in verdict(subject, "region", images=80).sentence


def test_an_edit_that_leaves_a_part_of_the_cue_proves_nothing():
    """The colour's training swap moves the cast, and leaves a red disc red."""
    discs = (("disc", RED), ("disc", GREEN))
    data = dataset_of(
        *shapes(*discs, noise=4, ground=93), test=shapes(*discs, seed=1, noise=4, ground=93)
    )
    audit, held_out = audit_data(data, None, cues=["color"]), images_to_edit(data)
    [color] = audit.detections
    hue = Scorer(
        lambda x: (x[..., 0] - x[..., 1]).max((1, 2)) - (x[..., 1] - x[..., 0]).max((1, 2))
    )
    assert RelianceTest(color, audit, held_out, 60, 0).measure(hue).strength == 1
    partial = dataclasses.replace(color.reading, test_edits=(color.swap,))
    test = RelianceTest(dataclasses.replace(color, reading=partial), audit, held_out, 60, 0)
    assert test.measure(hue).status == "not_checked"


@pytest.mark.parametrize("cue", ARTEFACTS)
def test_no_test_edit_is_one_that_repairs_train_on(cue):
    detection, rng = audited(cue)[0].detections[0], np.random.default_rng(0)
    reading, images = detection.reading, detection.split.images[:]
    pair = images[60:64], images[:4]
    trained = [swap(*pair, rng) for swap in (reading.swap, *reading.extra_swaps)]
    for edit in reading.test_edits:
        assert not any(np.array_equal(edit(*pair, rng), swapped) for swapped in trained)


def test_a_cue_with_nothing_to_exchange_is_not_called_clear():
    images, labels, _ = planted(None)
    data = dataset_of(images, labels, test=(images, labels))
    cues = ["color", "overlay", "file"]
    audit = audit_model(
        Scorer(subject), audit_data(data, None, cues=cues), images_to_edit(data), cues=cues
    )
    assert [finding.status for finding in audit.findings] == ["not_checked"] * 3


def test_the_pictures_show_answers_that_followed_the_cue():
    [test] = audit_model(Scorer(FOLLOWERS["frame"]), *audited("frame"), cues=["frame"]).tests
    for flip in test.flips:
        says_marked = FOLLOWERS["frame"](np.stack([flip.before, flip.after])) > 0
        assert says_marked.tolist() == [
            a[0] == "marked" for a in (flip.answer_before, flip.answer_after)
        ]
    assert len(model_sheets(test, CLASSES)[0].cards) == 3 * len(test.flips) == 12


def test_the_slice_that_lacks_the_cue_is_the_one_that_fails():
    images, labels, bears = planted("background", (100, 20), share=0.75)
    data = dataset_of(images, labels, test=(images, labels))
    model = Scorer(FOLLOWERS["background"])
    held_out = score_held_out(model, data, "test", PlainFeatures(), 0, 0)
    assert held_out.balanced_accuracy == pytest.approx((0.75 + 1) / 2, abs=0.03)
    worst = held_out.slices[0]
    assert worst.label == "marked" and worst.stands_out and not bears[worst.shown].any()
