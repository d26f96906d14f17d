"""`divine audit` scores a model rightly however its outputs are arranged."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from model_files import Linear, dots

import divine_tf

IMAGES, LABELS = dots(60, 2)
BOTH = Linear.fit(IMAGES, LABELS)


@pytest.mark.parametrize("arrangement", ["list_of_one", "two_outputs", "ops_sigmoid"])
def test_an_accurate_model_is_scored_as_accurate(tmp_path, arrangement):
    images, logit = Linear(BOTH.shape, np.diff(BOTH.kernel), np.diff(BOTH.bias)).graph()
    outputs = {
        "list_of_one": [logit],
        "two_outputs": [layers.Flatten()(images), logit],
        "ops_sigmoid": ops.sigmoid(logit),
    }[arrangement]
    keras.Model(images, outputs).save(tmp_path / "m.keras")
    settings = {"corruptions": False, "input_range": "unit", "out": tmp_path / "audit"}
    result = divine_tf.audit(tmp_path / "m.keras", (IMAGES, LABELS), **settings)
    assert result.models["audited"]["clean_accuracy"] == 1
