"""Models that compute different things have different fingerprints, and stages different keys."""

import dataclasses
import hashlib
import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from helpers import bars
from shortcut_core import from_arrays
from shortcut_core.base import files
from shortcut_core.config.settings import Settings
from shortcut_core.data.loading import load_dataset
from shortcut_core.methods.trial import Trial
from shortcut_core.models import identity
from shortcut_core.models.identity import fingerprint
from shortcut_core.training.network import Network


class Times(layers.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def call(self, images):
        return images * self.factor


def network(scale=(1, 1, 1), skip=True, factor=1.0, function=keras.ops.tanh, dropout=0.1, groups=1):
    keras.utils.set_random_seed(0)
    images = keras.Input((4, 4, 3))
    scaled = Times(factor)(layers.Rescaling(list(scale))(images))
    hidden = layers.Lambda(function)(layers.Conv2D(3, 1, groups=groups)(scaled))
    joined = layers.Add()([hidden, scaled if skip else hidden])
    return keras.Model(images, layers.Dense(2)(layers.Dropout(dropout)(layers.Flatten()(joined))))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"scale": (1, 1, 0.55)}),
        ({}, {"skip": False}),
        ({}, {"factor": 2.0}),
        ({"factor": tf.constant([1.0] * 3)}, {"factor": tf.constant([2.0] * 3)}),
        ({}, {"function": keras.ops.sin}),
        ({"groups": 3}, {"groups": 3, "skip": False}),  # Keras wraps this layer in a function.
    ],
)
def test_equal_weights_do_not_make_models_the_same(one, other):
    first, second = network(**one), network(**other)
    for pair in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_array_equal(*pair)
    assert fingerprint(first) != fingerprint(second)
    assert fingerprint(first) == fingerprint(network(**one))  # Its layers have other names.


def test_what_acts_only_in_training_counts_too():
    assert fingerprint(network()) != fingerprint(network(dropout=0.5))


def test_a_stage_s_key_changes_with_all_that_its_trial_gives(workspace):
    data = load_dataset(Settings(), from_arrays(*bars()))
    trial = Trial(Settings(), data, Network(network, "one"), workspace, 0)
    train, validation = data.splits["train"], data.splits["validation"]
    one_source = dataclasses.replace(train, ties=np.zeros((len(train), 2), np.uint64))
    fewer = data.splits | {"validation": validation.take(np.arange(3))}
    changes = [
        {},
        {"settings": Settings(epochs=40)},
        {"seed": 1},
        {"network": Network(network, "other")},
        {"dataset": trial.on(one_source).dataset},
        {"dataset": dataclasses.replace(data, splits=fewer)},
        {"dataset": dataclasses.replace(data, classes=(*data.classes, "unseen"))},
    ]
    keys = {dataclasses.replace(trial, **change).stage("head").key for change in changes}
    assert len(keys) == len(changes)
    assert dataclasses.replace(trial, settings=Settings(seeds=3)).stage("head").key in keys


def test_a_large_file_is_hashed_again_only_when_it_changes(tmp_path, monkeypatch):
    hashed, checksum = [], files.checksum
    monkeypatch.setattr(identity, "_LARGE_FILE", 1)
    monkeypatch.setattr(files, "checksum", lambda path: hashed.append(path) or checksum(path))
    path = tmp_path / "weights"
    path.write_bytes(b"old")
    assert identity.content_digest(path) == identity.content_digest(path) and len(hashed) == 1
    path.write_bytes(b"new")
    os.utime(path, (0, 0))
    assert identity.content_digest(path) == hashlib.sha256(b"new").hexdigest()
