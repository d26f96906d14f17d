"""The Python API with objects in place of paths: Keras models, audits and results."""

import keras
import numpy as np
import pandas as pd
import pytest
from tinted import SIDE, tinted

import shortcut_tools
from helpers import slow
from shortcut_core import UserError
from shortcut_core.models.model_cache import cached_file
from shortcut_tools.fixing.result import FixResult

IMAGES, LABELS, TINTS = tinted(300, 0.9, 0)
NAMES = ["across", "down"]


def small_network(seed=0, *more):
    start = keras.initializers.HeNormal(seed)
    convolution = keras.layers.Conv2D(2, 3, kernel_initializer=start)
    return keras.Sequential([keras.Input((SIDE, SIDE, 3)), convolution, *more])


def pixels():
    return keras.Sequential([keras.Input((SIDE, SIDE, 3)), keras.layers.Reshape((1, 1, -1))])


def test_a_keras_model_gets_one_file_for_as_long_as_it_computes_the_same(tmp_path):
    path = cached_file(small_network(), "backbone", tmp_path)
    saved = path.read_bytes()
    assert cached_file(small_network(), "backbone", tmp_path) == path
    assert path.read_bytes() == saved
    assert cached_file(small_network(1), "backbone", tmp_path) != path
    path.write_bytes(saved[:100])
    restored = keras.saving.load_model(cached_file(small_network(), "backbone", tmp_path))
    np.testing.assert_array_equal(restored(IMAGES[:2]), small_network()(IMAGES[:2]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"backbone": keras.Sequential([keras.layers.Dense(2)])}, "one keras.Input"),
        (lambda: {"backbone": small_network(0, keras.layers.Lambda(lambda x: x))}, "any Lambda"),
        (lambda: {"backbone": np.ones(3)}, "--backbone takes text, not a value of type ndarray"),
        (lambda: {"build_network": small_network()}, "takes a function"),
        (lambda: {"remove": 5}, "5"),
        (lambda: {"seed": [1]}, "whole number"),
        (lambda: {"examples": IMAGES}, "--examples cannot be used"),
        (lambda: {"model": 5}, "model"),
    ],
)
def test_a_bad_option_is_a_user_error(options, message):
    with pytest.raises(UserError, match=message):
        shortcut_tools.fix((IMAGES, LABELS), **options(), out=False)


def test_fix_takes_over_an_audit_s_data_model_and_settings(monkeypatch):
    from shortcut_tools.fixing import run

    def model(images):
        return images.mean((1, 2))[:, [2, 0]]

    def stop(call, source, *_):
        raise StopIteration(call, source)

    options = {"class_names": NAMES, "seed": 3, "sample_images": 40, "swaps": 20, "cues": "color"}
    audit = shortcut_tools.audit((IMAGES[:80], LABELS[:80]), model, **options, out=False)
    monkeypatch.setattr(run, "run_fix", stop)
    with pytest.raises(StopIteration) as stopped:
        shortcut_tools.fix(audit, seed=4)
    call, source = stopped.value.args
    assert source is model and call.given.classes == tuple(NAMES)
    np.testing.assert_array_equal(call.given.splits["train"].images, IMAGES[:80])
    assert (call.settings.seed, call.settings.sample_images, call.settings.out) == (4, 40, "")


@slow
def test_a_resumed_repair_has_the_same_verdict_groups_and_model(tmp_path):
    def repair():
        return shortcut_tools.fix(
            (IMAGES, LABELS, TINTS),
            examples=tinted(10, 0.0, 5)[:2],
            class_names=NAMES,
            groups="tint",
            backbone=pixels(),
            repairs="reweighting",
            out=tmp_path,
        )

    first, again = repair(), repair()
    assert first.verdict == again.verdict and first.verdict.status.endswith("repaired")
    assert first.verdict.text in first.summary and first.classes == NAMES
    assert first.groups.equals(again.groups)
    rare = first.groups.query("rare")
    assert list(rare["class"]) == NAMES and first.groups.images.sum() > rare.images.sum() > 0
    for column, model in (("baseline_accuracy", "before"), ("accuracy", "after")):
        overall = first.results["proof"]["against"][model]["accuracy"]
        assert np.average(rare[column], weights=rare.images) == pytest.approx(overall)
    assert ((rare.low <= rare.accuracy) & (rare.accuracy <= rare.high)).all()
    images, labels, _ = tinted(100, 0.0, 1)
    logits = again.model(images / 255)
    np.testing.assert_array_equal(logits, first.load_model("fixed")(images / 255))
    assert np.mean(np.argmax(logits, 1) == labels) > 0.8
    frame = pd.DataFrame({"scan": list(images), "mask": list(images // 9)})
    predicted = [found.labels[0] for found in again.predict(frame, path_column="scan")]
    assert predicted == [NAMES[label] for label in np.argmax(logits, 1)]


@pytest.mark.parametrize(
    ("results", "name"),
    [
        ({"verdict": "not_repaired", "use": "baseline", "proof": None}, "baseline"),
        ({"verdict": "undecided", "use": "small", "small": {"proof": None}}, "small"),
        ({}, "fixed"),  # As earlier releases stored it.
    ],
)
def test_a_repair_without_a_proof_has_a_model_and_no_groups(results, name, tmp_path):
    result = FixResult(tmp_path, {"finding": "Use it."} | results, "")
    assert (result.verdict.status, str(result.verdict)) == (results.get("verdict"), "Use it.")
    assert result.model_name == name and result.groups.empty and "accuracy" in result.groups
