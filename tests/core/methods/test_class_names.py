"""The repair from class names, on features whose meaning is known."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from shortcut_core.conditions.conditions import Conditions
from shortcut_core.encoders.class_names import ClassNames
from shortcut_core.methods.estimator.case import FeatureCase
from shortcut_core.methods.estimator.classifier import RepairedClassifier, feature_entries
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.repairs.class_names import name_directions, restricted_head, whitened

WIDTH = 32
AXES = dict(zip(("dog", "horse", "cartoon", "anything"), np.eye(WIDTH), strict=False))


def features(labels, styles, seed):
    """The animal is faint beside the style."""
    animals = np.where(labels[:, None] == 0, AXES["dog"], AXES["horse"])
    noise = np.random.default_rng(seed).normal(0, 0.3, (len(labels), WIDTH))
    return animals + 4 * (styles[:, None] - 0.5) * AXES["cartoon"] + noise


class Language:
    """An image is its own features. A caption means its last word, or else nothing."""

    def pooled(self, images):
        return images

    def texts(self, sentences):
        return np.array([AXES.get(text.split()[-1], AXES["anything"]) for text in sentences])


@pytest.mark.parametrize(("ridge", "low", "high"), [(30.0, 0.95, 1.0), (1e-3, 0.0, 0.2)])
def test_a_restricted_head_ignores_a_style_that_every_training_image_has(ridge, low, high):
    labels = np.arange(200) % 2
    train, against = features(labels, labels, 0), features(labels, 1 - labels, 1)
    axes = whitened(name_directions(np.array([AXES["dog"], AXES["horse"]])), train, labels, 10.0)
    head = restricted_head(train, labels, np.ones(200), axes, ridge, 2)
    assert low <= np.mean(head.logits(against).argmax(1) == labels) <= high


def test_whitened_directions_become_the_discriminant_s():
    rng, labels = np.random.default_rng(0), np.arange(4000) % 2
    mixing, gap = rng.normal(size=(4, 4)) + 3 * np.eye(4), rng.normal(size=4)
    points = rng.normal(size=(4000, 4)) @ mixing + 2 * labels[:, None] * gap
    best = LogisticRegression(C=100).fit(points, labels).coef_[0]
    between = points[labels == 1].mean(0) - points[labels == 0].mean(0)
    [direction] = whitened(between[:, None], points, labels, 1e-9).T
    assert abs(direction @ best) / np.linalg.norm(best) > 0.999


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("dog", "horse"), True),
        (("horse", "dog"), False),
        (("a", "b"), False),
        (("grade 1", "cartoon"), False),  # This ranks the classes, but describes only one.
    ],
)
def test_names_count_only_if_the_images_bear_them_out(names, expected):
    labels = np.arange(200) % 2
    assert (
        ClassNames(Language(), names).describe_the_images(features(labels, labels, 0), labels)
        == expected
    )


@pytest.mark.parametrize(("against", "least", "most"), [(0, 0.15, 1), (0.5, -0.02, 0.02)])
def test_the_names_count_only_where_no_image_can_decide(against, least, most):
    labels = np.arange(400) % 2
    styles = labels ^ (np.arange(400) < 400 * against)
    names = np.array([AXES["dog"], AXES["horse"]])
    conditions = Conditions.known(styles, labels, 2)
    case = FeatureCase(
        features(labels, styles, 0), conditions, np.arange(400), name_directions=names
    )
    repaired = RepairedClassifier().repair(case, feature_entries(case))
    scores = {one["method"]: one["score"] for one in repaired.selection.records}
    assert least < scores["class_names"] - scores["baseline"] < most


def test_remove_takes_a_phrase_as_it_takes_a_cue():
    config = RepairConfig(remove="color,A  Cartoon,with a kite", allow="underwater")
    assert config.remove == ("color", "a cartoon", "with a kite")
    assert config.words == ("a cartoon", "with a kite") and config.allow == ("underwater",)
