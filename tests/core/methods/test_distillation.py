"""The parts of distillation, against references of their own."""

import dataclasses

import keras
import numpy as np
import pytest

from helpers import pretrained, slow
from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.data.dataset import Split
from shortcut_core.encoders.backbone_types import Backbone
from shortcut_core.encoders.backbones import open_backbone
from shortcut_core.encoders.presets import backbone_models
from shortcut_core.methods.distillation.last_layer import distil_head, pseudo_labelled_head
from shortcut_core.methods.distillation.middle_layers import layer_widths, with_middle_layers
from shortcut_core.methods.distillation.transfer_set import TransferSet
from shortcut_core.methods.distillation.whole_network import logit_matching_loss


def draw(count, agreeing, rng):
    """The student sees the class faintly, and the condition clearly. The teacher sees the class."""
    labels = np.arange(count) % 2
    codes = np.where(rng.random(count) < agreeing, labels, 1 - labels)
    sign = 2 * labels - 1 + rng.normal(0, 0.6, count)
    features = rng.normal(size=(count, 60))
    features[:, :5] += 0.8 * sign[:, None]
    features[:, 5:25] += (2 * codes - 1)[:, None]
    return features.astype(np.float32), labels, codes, np.column_stack([-sign, sign])


def transfer_of(labels, codes, logits):
    split = Split.of(np.zeros((len(labels), 1, 1, 1), np.uint8), labels)
    conditions = Conditions.known(codes, labels, 2)
    return TransferSet(split, logits, one_hot(labels, 2), codes, np.arange(len(labels)), conditions)


def test_a_head_that_knows_the_conditions_learns_the_teachers_rule_and_not_the_shortcut():
    accuracies = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        features, labels, codes, logits = draw(300, 0.95, rng)
        against, truth, *_ = draw(500, 0.0, rng)
        heads = [
            distil_head(features, transfer_of(labels, c, logits))[0] for c in (codes, 0 * codes)
        ]
        accuracies.append([np.mean(head.logits(against).argmax(1) == truth) for head in heads])
    knowing, unknowing = np.mean(accuracies, 0)
    assert knowing > 0.7 and unknowing < 0.3


def test_unlabelled_images_teach_a_head_whose_training_images_all_have_the_cue():
    rng = np.random.default_rng(0)
    biased, unlabelled, (against, truth, *_) = (
        draw(count, bias, rng) for count, bias in ((400, 1), (100, 0.5), (500, 0))
    )
    features, labels, codes, logits = map(np.concatenate, zip(biased, unlabelled, strict=True))
    training, accuracies = transfer_of(*biased[1:]).training, []
    for count in (400, 500):
        transfer = transfer_of(labels[:count], codes[:count], logits[:count])
        transfer = dataclasses.replace(transfer, training=training)
        head, held_out = pseudo_labelled_head(features[:count], transfer, 40, seed=0)
        assert not head.weights[40:].any() and np.mean(held_out.argmax(1) == labels[:count]) > 0.9
        accuracies.append(np.mean(head.logits(against).argmax(1) == truth))
    assert accuracies[0] < 0.1 and accuracies[1] > 0.6


def test_every_group_has_the_same_total_weight():
    _, labels, codes, logits = draw(300, 0.9, np.random.default_rng(0))
    weights = transfer_of(labels, codes, logits).weights
    assert np.bincount(2 * labels + codes, weights) == pytest.approx(np.ones(4))


def test_the_loss_ignores_a_constant_that_is_added_to_all_logits():
    logits, teacher = np.array([[3.0, 1.0, 2.0]], "f"), np.array([[0.0, -1.0, 1.0]], "f")
    batch = {"images": logits, "teacher": teacher}
    for offset in (0, 7):
        loss = logit_matching_loss(lambda x, training, offset=offset: x + offset, batch)["loss"]
        assert loss.numpy() == pytest.approx([2 / 3])


def test_middle_layers_add_their_means_to_the_features():
    start, images = keras.Input((32, 32, 3)), keras.Input((32, 32, 3))
    maps = [start]
    for width, stride in ((2, 4), (3, 2), (4, 1), (5, 2)):
        maps.append(keras.layers.Conv2D(width, 1, stride, activation="tanh")(maps[-1]))
    ends = keras.layers.GlobalAveragePooling2D()(maps[-1]), maps[-2]
    models = backbone_models(images, keras.layers.Rescaling(2.0)(images), start, ends)
    wider = with_middle_layers(Backbone("", "", (32, 32, 3), lambda: models)).build().pooled
    pixels = np.random.default_rng(0).random((2, 32, 32, 3), np.float32)
    expected = keras.Model(start, [maps[4], maps[2], maps[3]])(2 * pixels)
    assert layer_widths(wider) == [5, 3, 4]
    means = np.hstack([np.mean(one, (1, 2)) for one in expected])
    assert wider(pixels).numpy() == pytest.approx(means, abs=1e-6)


@slow
def test_our_mobilenet_gives_the_features_of_keras_hubs():
    from shortcut_core.encoders.backbone_names import BACKBONES

    pixels = np.random.default_rng(0).random((1, 64, 64, 3), np.float32)
    ours, theirs = (
        open_backbone(name, (64, 64, 3)).build().pooled(pixels).numpy()
        for name in (pretrained("mobilenet"), f"hf://{BACKBONES['mobilenet'].repository}")
    )
    assert ours == pytest.approx(theirs, abs=1e-3) and np.ptp(ours) > 1
