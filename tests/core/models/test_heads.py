"""Which part of a pretrained model is its head, and when that head is kept."""

import json

import keras
import numpy as np
import pytest
from keras import layers

from helpers import bars, smooth_network
from shortcut_core import from_arrays
from shortcut_core.config.settings import Settings
from shortcut_core.data.loading import load_dataset
from shortcut_core.models.heads import with_new_head
from shortcut_core.models.loaders.adapter import adapt
from shortcut_core.training.network_choice import choose_network


def like_mobilenet():
    """MobileNetV3 ends in a convolution, then Flatten and a softmax."""
    ending = [layers.Dropout(0.2), layers.Conv2D(7, 1), layers.Flatten(), layers.Softmax()]
    pooling = layers.GlobalAveragePooling2D(keepdims=True)
    return keras.Sequential([keras.Input((12, 12, 1)), layers.Conv2D(5, 3), pooling, *ending])


def like_pooled_convnext():
    """Its dense layers act on each place of a feature map, and it has no head."""
    block = [layers.Conv2D(8, 3), layers.Dense(5), layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((12, 12, 1)), *block, layers.LayerNormalization()])


def like_our_export():
    inner = [layers.Flatten(), layers.Dense(5, "relu"), layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((12, 12, 1)), *inner])
    return adapt(model, (12, 12, 1), "signed", bars(8)[0] / np.float32(255))


@pytest.mark.parametrize("build", [like_mobilenet, like_pooled_convnext, like_our_export])
def test_the_new_head_sits_on_the_features(build):
    model = with_new_head(build(), 3)
    assert model.get_layer("new_head").kernel.shape == (5, 3)
    assert model(np.ones((2, 12, 12, 1))).shape == (2, 3)


@pytest.mark.parametrize(("names", "kept"), [("abc", True), ("xyz", False), (None, False)])
def test_a_head_is_kept_only_for_the_same_classes(names, kept, one_cpu, tmp_path):
    """Without names, a head must beat guessing, which this untrained one does not."""
    model = smooth_network((12, 12, 1), 3)
    model.layers[-1].bias.assign([9, 0, 0])
    model.save(tmp_path / "model.keras")
    if names:
        (tmp_path / "labels.json").write_text(json.dumps(list(names)))
    settings = Settings(pretrained=str(tmp_path / "model.keras"))
    dataset = load_dataset(settings, from_arrays(*bars(), classes=list("abc")))
    built = choose_network(settings, dataset, None, one_cpu).build(0)
    assert (built.get_weights()[-1][0] == 9) == kept
