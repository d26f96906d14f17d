"""A SigLIP of one narrow block, with random weights. test_backbones.py checks the real one."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from shortcut_core import UserError, from_arrays
from shortcut_core.encoders import int8
from shortcut_core.encoders.backbones import open_backbone
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.language import open_phrasebook
from shortcut_core.models.keras_predictor import on_backbone
from shortcut_core.runs.export import write_saved_model
from shortcut_tools.auditing.settings import AuditSettings

pytest.importorskip("keras_hub", reason="needs the hub extra")

GREY = np.random.default_rng(0).integers(256, size=(3, 10, 20, 1), dtype=np.uint8)


@pytest.fixture
def folder(tmp_path):
    from safetensors.numpy import save_file

    block = "encoder.layers.0"
    norms = [f"{block}.layer_norm1", f"{block}.layer_norm2", "post_layernorm", "head.layernorm"]
    dense = [f"{block}.self_attn.{name}_proj" for name in ("q", "k", "v", "out")]
    dense += [f"{part}.mlp.fc{n}" for part in (block, "head") for n in (1, 2)]
    kernels = dict.fromkeys(norms, (8,)) | dict.fromkeys(
        [*dense, "head.attention.out_proj"], (8, 8)
    )
    kernels["embeddings.patch_embedding"] = (8, 3, 4, 4)
    shapes = {f"{name}.weight": shape for name, shape in kernels.items()}
    shapes |= {f"{name}.bias": (8,) for name in kernels}
    shapes |= {"head.attention.in_proj_weight": (24, 8), "head.attention.in_proj_bias": (24,)}
    shapes |= {"embeddings.position_embedding.weight": (9, 8), "head.probe": (1, 1, 8)}
    shapes = {f"vision_model.{name}": shape for name, shape in shapes.items()}
    shapes |= {"logit_scale": (1,), "logit_bias": (1,)}
    rng = np.random.default_rng(0)
    weights = {name: np.float32(rng.normal(0, 0.5, shape)) for name, shape in shapes.items()}
    save_file(weights, tmp_path / "model.safetensors")
    vision = {"hidden_size": 8, "intermediate_size": 8, "image_size": 12, "patch_size": 4}
    vision |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = {"model_type": "siglip", "vision_config": vision}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def test_images_of_any_shape_get_the_features_of_keras_hub_s_layers(folder, two_cpus):
    encoder = Encoder(open_backbone(str(folder), GREY.shape[1:]), two_cpus, folder / "cache")
    pooled, patches = encoder.models().pooled_and_patches(GREY / 255)
    assert patches.shape == (3, 3, 3, 8) and not encoder.backbone.has_text
    np.testing.assert_allclose(encoder.patches(GREY)[:], patches, atol=2e-3)
    np.testing.assert_allclose(encoder.pooled(GREY), pooled, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(pooled, axis=1), 1, atol=1e-5)


def test_int8_features_are_near_the_floats_and_cached_apart(folder, one_cpu, two_cpus):
    pytest.importorskip("ai_edge_litert", reason="needs the hub extra")
    backbone = open_backbone(str(folder), GREY.shape[1:])
    floats, quantized = (Encoder(backbone, one_cpu, folder / "cache", on) for on in (False, True))
    assert np.sum(floats.pooled(GREY) * quantized.pooled(GREY), 1).min() > 0.99
    np.testing.assert_array_equal(quantized.pooled(GREY[1:], False), quantized.pooled(GREY)[1:])
    assert quantized.patches(GREY).shape == (3, 3, 3, 8) and quantized.identity != floats.identity
    assert len(int8.load(quantized.int8_file())) == 3  # The embedding, one block, and the pooling.
    shared = Encoder(backbone, two_cpus, folder / "cache", True)
    np.testing.assert_array_equal(shared.pooled(GREY, False), quantized.pooled(GREY))


def plain_text_vector(weights, tokens):
    """The text tower in NumPy, for a width of 8 and two heads."""

    def dense(name, rows):
        return rows @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name, rows):
        unit = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-6)
        return unit * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    rows = weights["embeddings.token_embedding.weight"][tokens]
    rows = rows + weights["embeddings.position_embedding.weight"]
    for block in ("encoder.layers.0", "encoder.layers.1"):
        normed = norm(f"{block}.layer_norm1", rows)
        parts = [np.split(dense(f"{block}.self_attn.{n}_proj", normed), 2, 1) for n in "qkv"]
        heads = [softmax(q @ k.T / 2, 1) @ v for q, k, v in zip(*parts, strict=True)]
        rows = rows + dense(f"{block}.self_attn.out_proj", np.hstack(heads))
        wide = dense(f"{block}.mlp.fc1", norm(f"{block}.layer_norm2", rows))
        wide = wide / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3)))
        rows = rows + dense(f"{block}.mlp.fc2", wide)
    vector = dense("head", norm("final_layer_norm", rows))[-1]
    return vector / np.linalg.norm(vector)


def test_the_text_tower_runs_layer_by_layer_as_a_plain_transformer_does(folder):
    import sentencepiece
    from safetensors.numpy import load_file, save_file

    sentences, rng = ["a cat", "on a mat", "a hat on a cat"] * 6, np.random.default_rng(1)
    with (folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences), model_writer=file, model_type="char", minloglevel=2
        )
    stored = load_file(folder / "model.safetensors")
    shapes = {
        f"encoder.layers.{index}.{name.partition('layers.0.')[2]}": values.shape
        for name, values in stored.items()
        for index in (0, 1)
        if "layers.0." in name
    }
    shapes |= {"head.weight": (8, 8), "head.bias": (8,), "final_layer_norm.weight": (8,)}
    shapes |= {"final_layer_norm.bias": (8,), "embeddings.token_embedding.weight": (20, 8)}
    shapes |= {"embeddings.position_embedding.weight": (10, 8)}
    weights = {name: np.float32(rng.normal(0, 0.5, shape)) for name, shape in shapes.items()}
    stored |= {f"text_model.{name}": values for name, values in weights.items()}
    save_file(stored, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    text = config["vision_config"] | {"num_hidden_layers": 2, "max_position_embeddings": 10}
    (folder / "config.json").write_text(json.dumps(config | {"text_config": text}))
    encode = open_backbone(str(folder), GREY.shape[1:]).text_tower.load()
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model")).encode(sentences)
    expected = [plain_text_vector(weights, [*one[:9], *[1] * 10][:10]) for one in pieces]
    np.testing.assert_allclose(encode(sentences), expected, atol=1e-4)
    np.testing.assert_allclose(encode(["A cat!"]), expected[:1], atol=1e-4)


def test_a_classifier_on_it_is_saved_in_both_forms(folder):
    head = keras.Sequential([keras.Input((8,)), keras.layers.Dense(3)])
    model = on_backbone(open_backbone(str(folder), GREY.shape[1:]).build().pooled, head)
    images = np.float32(GREY / 255)
    model.save(folder / "model.keras")
    again = keras.saving.load_model(folder / "model.keras")
    np.testing.assert_allclose(again(images), model(images), atol=1e-5)
    endpoint = (lambda batch: tf.nn.softmax(model(batch)), [tf.TensorSpec(model.input_shape)])
    write_saved_model(folder / "saved", model, {"serve": endpoint})
    served = tf.saved_model.load(folder / "saved")
    np.testing.assert_allclose(served.serve(images), softmax(model(images), 1), atol=1e-5)


def test_float32_features_are_not_looked_up_where_bfloat16_ones_may_lie(folder, one_cpu):
    backbone = open_backbone(str(folder), GREY.shape[1:])
    floats, quantized = (Encoder(backbone, one_cpu, folder / "cache", on) for on in (False, True))
    assert floats.identity != backbone.identity
    assert quantized.identity == f"{backbone.identity} int8"


@pytest.mark.parametrize("kind", ["classifier", "image tower", "bfloat16 classifier"])
def test_a_fine_tuned_folder_is_a_backbone_without_text(folder, kind):
    from safetensors.numpy import load_file, save_file

    whole = open_backbone(str(folder), GREY.shape[1:]).build().pooled_and_patches
    expected, tokens = (part.numpy() for part in whole(GREY / 255))
    path, config = folder / "model.safetensors", json.loads((folder / "config.json").read_text())
    weights = {name: w for name, w in load_file(path).items() if name.startswith("vision_model")}
    if kind == "image tower":
        config = config["vision_config"] | {"model_type": "siglip_vision_model"}
    else:  # SiglipForImageClassification averages the tokens.
        weights["classifier.weight"] = np.zeros((2, 8), np.float32)
        expected = tokens.mean((1, 2)) / np.linalg.norm(tokens.mean((1, 2)), axis=1, keepdims=True)
    if is_half := "bfloat16" in kind:
        weights = {name: w.astype(tf.bfloat16.as_numpy_dtype) for name, w in weights.items()}
    save_file(weights, path)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "spiece.model").write_text("left over")
    backbone = open_backbone(str(folder), GREY.shape[1:])
    assert not backbone.has_text
    found = backbone.build().pooled(GREY / 255)
    np.testing.assert_allclose(found, expected, atol=0.02 if is_half else 1e-5)


def test_a_folder_that_is_the_backbone_also_gives_the_words(folder, one_cpu, monkeypatch):
    def offline(repository, check):
        raise UserError("no network")

    monkeypatch.setattr("shortcut_core.encoders.downloads.download", offline)
    (folder / "spiece.model").write_text("a tokenizer")
    data = from_arrays(np.zeros((4, 64, 64, 3), np.uint8), [0, 1, 0, 1])
    words = open_phrasebook(AuditSettings(backbone=str(folder)), data, one_cpu)
    assert words.encoder.backbone.name == str(folder)


def test_weights_that_are_cut_short_are_named(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match="does not hold SigLIP's weights"):
        open_backbone(str(folder), (12, 12, 3))
