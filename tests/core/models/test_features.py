"""The feature cache, and runs on a frozen or fine-tuned backbone."""

import dataclasses

import diskcache
import numpy as np
import pytest

import diffdiv_tf
import divine_tf
import shortcut_tools
from helpers import bars, slow
from shortcut_core import UserError
from shortcut_core.encoders import feature_store, forward
from shortcut_core.encoders.backbone_types import TextTower
from shortcut_core.encoders.features import Encoder
from shortcut_core.models.inference import in_shards
from stand_in_backbone import stand_in_backbone

BACKBONE = stand_in_backbone("stand_in", (12, 12, 1))
KERNEL = BACKBONE.build().pooled.get_weights()[0]


@pytest.fixture
def computed(monkeypatch):
    """How many images each pass of the backbone took."""
    counts, compute = [], Encoder._compute

    def counting(encoder, images, kind):
        counts.append(len(images))
        return compute(encoder, images, kind)

    monkeypatch.setattr(Encoder, "_compute", counting)
    monkeypatch.setattr("shortcut_core.encoders.opening.open_backbone", stand_in_backbone)
    return counts


def test_each_distinct_image_is_computed_once_and_an_interruption_loses_one_part(
    computed, one_cpu, tmp_path
):
    images = bars(150)[0]

    class Interrupted:
        shape = images.shape

        def __getitem__(self, part):
            if part.start >= 128:
                raise KeyboardInterrupt
            return images[part]

    with pytest.raises(KeyboardInterrupt):
        Encoder(BACKBONE, one_cpu, tmp_path).pooled(Interrupted())
    again = np.concatenate([images[::-1], images[-3:]])
    found = Encoder(BACKBONE, one_cpu, tmp_path).pooled(again)
    assert sum(computed) == 150
    np.testing.assert_allclose(found, BACKBONE.build().pooled(again / 255), atol=1e-5)


def test_copies_in_neighbouring_parts_are_computed_once(computed, one_cpu, tmp_path):
    images = bars(100)[0][np.random.default_rng(0).integers(100, size=400)]
    found = Encoder(BACKBONE, one_cpu, tmp_path).pooled(images)
    assert sum(computed) == len(np.unique(images, axis=0))
    np.testing.assert_allclose(found, BACKBONE.build().pooled(images / 255), atol=1e-5)


def test_under_xla_every_batch_has_one_length(one_cpu):
    lengths, rows = [], np.arange(11)

    def doubled(batch):
        lengths.append(len(batch["rows"]))
        return 2 * batch["rows"]

    sharded = in_shards(dataclasses.replace(one_cpu, xla=True), doubled, 4)
    assert [sharded({"rows": some}).tolist() for some in (rows, rows[:1])] == [[*2 * rows], [0]]
    assert lengths == [4] * 4


@pytest.mark.parametrize(("card", "rows"), [(2e9, 16), (8e9, 64), (80e9, 256), (np.inf, 16)])
def test_a_larger_card_gets_larger_batches(card, rows, one_cpu, monkeypatch):
    monkeypatch.setattr(forward, "gpu_memory_bytes", lambda: card)
    assert forward.batch_rows((224, 224, 3), dataclasses.replace(one_cpu, names=["/GPU:0"])) == rows


def test_a_backbone_that_cannot_fit_is_refused_before_it_is_built(monkeypatch, tmp_path):
    huge = dataclasses.replace(BACKBONE, weight_bytes=10**15, build=None)
    monkeypatch.setattr("shortcut_core.encoders.opening.open_backbone", lambda *_: huge)
    for verb in (shortcut_tools.train, shortcut_tools.audit):
        with pytest.raises(UserError, match=r"The backbone mine needs about .* GB of memory"):
            verb(bars(), backbone="mine", out=tmp_path)


@pytest.mark.parametrize("damage", ["cut", "zeroed", "flipped"])
def test_a_damaged_cache_is_made_again_with_one_line(damage, one_cpu, tmp_path, capsys):
    images = bars(100)[0]
    before = Encoder(BACKBONE, one_cpu, tmp_path).pooled(images)
    path = tmp_path / "features/cache.db"
    content = bytearray(path.read_bytes())
    if damage == "cut":
        content = content[: len(content) // 2]
    elif damage == "zeroed":
        content[5000:60000] = bytes(55000)
    else:
        content[content.index(before[7].tobytes()) + 3] ^= 64
    path.write_bytes(content)
    after = Encoder(BACKBONE, one_cpu, tmp_path).pooled(images)
    np.testing.assert_allclose(after, before, atol=1e-6)
    assert capsys.readouterr().err.count("is damaged") == 1


def test_the_oldest_features_go_once_the_cache_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_store, "SIZE_LIMIT", 2_000_000)
    store, keys = feature_store.FeatureStore(tmp_path), [bytes([n]) for n in range(60)]
    for key in keys:
        store.write({key: np.full(100_000, key[0], np.uint8)})
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 2_000_000
    kept = store.read(keys)
    assert keys[0] not in kept and kept[keys[59]][0] == 59


def test_patches_do_not_push_out_pooled_features(computed, one_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_store, "SIZE_LIMIT", 550_000)  # Either kind fits, but not both.
    encoder, images = Encoder(BACKBONE, one_cpu, tmp_path), bars(600)[0]
    encoder.patches(images)
    encoder.pooled(images)
    assert sum(computed) == 600
    assert sum(path.stat().st_size for path in tmp_path.rglob("cache.db")) > 550_000


def test_a_pickle_in_the_cache_is_never_loaded(tmp_path):
    class Marking:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with diskcache.Cache(tmp_path / "features") as cache:
        cache[b"key"] = Marking()
    assert feature_store.FeatureStore(tmp_path / "features").read([b"key"]) == {}
    assert not (tmp_path / "ran").exists()


def test_the_text_tower_is_loaded_only_for_a_new_sentence(one_cpu, tmp_path):
    loads = []

    def load():
        loads.append(1)
        return lambda sentences: np.eye(4, dtype=np.float32)[[len(text) for text in sentences]]

    backbone = dataclasses.replace(BACKBONE, text=TextTower("words", load, 10.0, -1.0))
    assert backbone.has_text and not BACKBONE.has_text
    for sentences, expected_loads in (["a", "bb", "a"], 1), (["bb", "a"], 1), (["ccc", "a"], 2):
        vectors = Encoder(backbone, one_cpu, tmp_path).texts(sentences)
        assert vectors.argmax(1).tolist() == [len(text) for text in sentences]
        assert len(loads) == expected_loads


def test_other_head_settings_reuse_the_features_and_finetuning_moves_the_backbone(
    computed, tmp_path
):
    settings = {"backbone": "mine", "epochs": 3, "min_steps": 30, "cache_dir": tmp_path}
    frozen = shortcut_tools.train(bars(), out=tmp_path / "a", **settings)
    assert sum(computed) == 120
    shortcut_tools.train(bars(), out=tmp_path / "b", optimizer="sgd", **settings)
    assert sum(computed) == 120
    tuned = shortcut_tools.train(bars(), out=tmp_path / "c", finetune=True, **settings)
    assert frozen.models["baseline"]["accuracy"] == tuned.models["baseline"]["accuracy"] == 1
    np.testing.assert_array_equal(frozen.load_model("baseline").get_weights()[0], KERNEL)
    assert 0 < np.abs(tuned.load_model("baseline").get_weights()[0] - KERNEL).max() < 0.01


def test_divine_differentiates_through_a_frozen_backbone(computed, tmp_path):
    settings = {"preset": "smoke", "image_size": 12, "rounds": 1, "corruptions": False}
    result = divine_tf.train(bars(), backbone="mine", epochs=5, out=tmp_path, **settings)
    assert result.models["divine"]["clean_accuracy"] > 0.9
    assert result.results["seeds"][0]["history"]["divine"][-1]["dominance_loss"] > 0
    np.testing.assert_array_equal(result.load_model("divine").get_weights()[0], KERNEL)


@slow
@pytest.mark.parametrize(("conditions", "augment"), [("diffusion,blind", ""), ("blind", "flip")])
def test_diffdiv_s_members_are_heads_over_one_backbone(computed, tmp_path, conditions, augment):
    settings = {"preset": "smoke", "image_size": 12, "diffusion_size": 8, "fidelity": 2}
    settings |= {"conditions": conditions, "augment": augment, "out": tmp_path}
    result = diffdiv_tf.train(bars(), backbone="mine", **settings)
    assert result.models["blind"]["ensemble_accuracy"] > 0.9
    images, whole = bars(6, seed=3)[0] / 255, result.load_model("blind")
    assert [weight.shape for weight in whole.get_weights()].count(KERNEL.shape) == 1
    kept = diffdiv_tf.select(tmp_path / "models/blind", bars(6), keep=2).results["members"]
    np.testing.assert_allclose(
        result.load_model("chosen")(images), whole(images).numpy()[:, kept], atol=1e-5
    )


@pytest.mark.parametrize("most_bytes", [0, 10**9])
def test_patches_are_the_same_in_memory_and_from_the_cache(
    most_bytes, computed, one_cpu, tmp_path, monkeypatch
):
    monkeypatch.setattr("shortcut_core.encoders.features._MOST_PATCH_BYTES", most_bytes)
    images = bars(150)[0]
    patches = Encoder(BACKBONE, one_cpu, tmp_path).patches(images)
    assert sum(computed) == 150 and isinstance(patches, np.ndarray) == bool(most_bytes)
    expected = BACKBONE.build().pooled_and_patches(images / 255)[1]
    np.testing.assert_allclose(patches[:], expected, atol=1e-2)
    assert sum(computed) == 150


def test_the_cache_returns_arrays_of_any_type_shape_and_order(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 4, 5))
    arrays = [values.astype(np.float16), values.astype(np.float32).T, values[0, 0], values[:0]]
    keys = [bytes([index]) for index in range(len(arrays))]
    feature_store.FeatureStore(tmp_path).write(dict(zip(keys, arrays, strict=True)))
    found = feature_store.FeatureStore(tmp_path).read(keys)
    for key, array in zip(keys, arrays, strict=True):
        np.testing.assert_array_equal(found[key], array, strict=True)
