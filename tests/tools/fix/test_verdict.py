import numpy as np
import pytest

from shortcut_core.audit.statistics import PairedLoss
from shortcut_tools.fix.verdict import class_falls, verdict

DECISION = {"approach": "head", "removed": ["overlay"], "left": {}, "groups": [], "examples": 0}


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
    text = verdict({"baseline": before, "fixed": after}, DECISION, (), "test")
    assert text.startswith(opening)
    if opening.startswith("Not"):
        assert "collect images" in text.split(". ")[0] and "The repair cut" not in text


def test_a_repair_that_could_not_be_tested_is_not_said_to_have_worked():
    models = {"baseline": scored(0.6, 150), "fixed": scored(0.9, 2, status="not_checked")}
    text = verdict(models, DECISION, (), "test")
    assert "cannot tell" in text and "The repair cut" not in text


def test_a_fall_in_one_class_leads_though_the_worst_class_rose():
    labels = np.repeat([0, 1, 2], [200, 25, 200])
    before, after = labels.copy(), labels.copy()
    before[:60], before[200:202] = 1, 0  # Recalls of 70% and 92%,
    after[:20], after[200:206], after[225:227] = 1, 0, 0  # then 90% and 76%.
    falls = class_falls(before, after, labels, ["big", "small", "other"])
    text = verdict(
        {"baseline": scored(0.85, 150), "fixed": scored(0.93, 2)}, DECISION, (), "test", falls
    )
    assert text.startswith(
        "The repair lowered the recall of 'small' from 92.0% to 76.0%, on its 25 test images."
    )
