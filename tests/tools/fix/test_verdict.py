import numpy as np
import pytest

from shortcut_core.audit.statistics import PairedLoss
from shortcut_tools.fix.advice import Advice
from shortcut_tools.fix.real_groups import accuracy_record
from shortcut_tools.fix.verdict import class_falls, verdict

DECISION = {"approach": "head", "removed": ["overlay"], "left": {}, "groups": [], "examples": 0}
ADVICE = Advice({}, "Collect about 40 images.")


def said(before, after, falls=()):
    return verdict({"baseline": before, "fixed": after}, DECISION, (), "test", ADVICE, falls)


def scored(accuracy, lost, validation=None, status=None):
    loss = PairedLoss(lost, 0, 200)
    reliance = {
        "status": status or ("found" if lost > 20 else "clear"),
        "strength": loss.difference,
        "interval": loss.interval,
        "with_other_cue": 1 - loss.difference,
        "images": 200,
        "edited": True,
    }
    return {
        "accuracy": accuracy,
        "accuracy_interval": [accuracy - 0.02, accuracy + 0.02],
        "validation_accuracy": validation or accuracy,
        "reliance": {"overlay": reliance},
    }


@pytest.mark.parametrize(
    ("before", "after", "opening"),
    [
        (scored(0.6, 150), scored(0.9, 2), "The repair cut the model's reliance"),
        (scored(0.6, 150), scored(0.8, 60), "Not fully repaired: the model still follows"),
        (scored(0.9, 150), scored(0.7, 2), "The repair lowered the accuracy"),
        (scored(0.2, 150), scored(0.24, 2, 0.86), "The fixed model falls from 86.0%"),
        (scored(0.9, 2), scored(0.9, 2), "The model was refitted against the cues found, but no"),
    ],
)
def test_the_verdict_opens_with_the_worst_news(before, after, opening):
    text = said(before, after).text
    assert text.startswith(opening)
    if opening.startswith("Not"):
        assert text.endswith(ADVICE.next_steps) and "The repair cut" not in text


def test_a_repair_that_could_not_be_tested_is_not_said_to_have_worked():
    result = said(scored(0.6, 150), scored(0.9, 2, status="not_checked"))
    assert result.warning.startswith("Not proved") and "The repair cut" not in result.text


def on_real_images(against, count=40):
    """A model that edits clear, and that gets `against` of the real conflicting images right."""
    sides = {"with": np.arange(200) < 196, "against": np.arange(count) < against}
    groups = {name: accuracy_record(right, np.arange(len(right))) for name, right in sides.items()}
    return scored(0.9, 2) | {"real_groups": groups | {"cue": "overlay"}}


def test_real_images_lead_the_proof():
    result = said(on_real_images(8), on_real_images(38))
    assert result.warning is None and ADVICE.next_steps not in result.text
    assert "on 40 real held-out images that go against it, accuracy went from 20% to 95%" in (
        result.text
    )


def test_real_images_convict_a_model_that_edits_would_clear():
    result = said(on_real_images(4), on_real_images(10))
    assert result.warning.startswith("Not fully repaired: the model gets 25% of the real images")
    assert "The repair cut" not in result.text


def test_a_handful_of_real_images_proves_nothing():
    assert "real held-out" not in said(on_real_images(0, 5), on_real_images(5, 5)).text


def test_a_fall_in_one_class_leads_though_the_worst_class_rose():
    labels = np.repeat([0, 1, 2], [200, 25, 200])
    before, after = labels.copy(), labels.copy()
    before[:60], before[200:202] = 1, 0  # Recalls of 70% and 92%,
    after[:20], after[200:206], after[225:227] = 1, 0, 0  # then 90% and 76%.
    falls = class_falls(before, after, labels, ["big", "small", "other"])
    text = said(scored(0.85, 150), scored(0.93, 2), falls).text
    assert text.startswith(
        "The repair lowered the recall of 'small' from 92.0% to 76.0%, on its 25 test images."
    )
