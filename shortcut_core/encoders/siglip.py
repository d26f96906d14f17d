"""Loads SigLIP (Zhai et al., 2023) from a `transformers` folder into keras-hub's classes.

keras-hub has no converter for these weights, so they are copied in here.
"""

import math
import string
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from shortcut_core.base import files
from shortcut_core.base.errors import UserError, first_line
from shortcut_core.base.rows import slices
from shortcut_core.encoders.backbone_types import Backbone, BackboneModels, Step, TextTower
from shortcut_core.encoders.siglip_cpu import quick_block
from shortcut_core.models.identity import content_digest

Weights = Callable[[str], np.ndarray]
"""Returns a tensor of the checkpoint, given its name."""

_VERSION = 1
"""Increase it when the same weights would give different features."""
_FLOAT_VERSION = 2  # Version 1's cached features may have been computed in bfloat16.
_IMAGE_TOWER_ALONE = "siglip_vision_model"
_DEFAULTS = {  # config.json leaves out what equals the defaults of transformers.
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "max_position_embeddings": 64,
}
_END_TOKEN = 1  # It is the padding too.
_SENTENCES_PER_BATCH = 16
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def is_siglip(folder: Path) -> bool:
    """Returns whether the folder's config.json is that of a `transformers` SigLIP model."""
    try:
        kind = files.read_json(folder / "config.json")["model_type"]
        return kind in ("siglip", _IMAGE_TOWER_ALONE)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def has_text(folder: Path) -> bool:
    """Returns whether it is a SigLIP with a text tower and tokenizer. A classifier has neither."""
    has_tower = is_siglip(folder) and "logit_scale" in _tensor_names(folder)
    return has_tower and (folder / "spiece.model").is_file()


def open_siglip(name: str, folder: Path, shape: tuple[int, ...]) -> Backbone:
    """Opens a SigLIP folder as a Backbone, which resizes images to the network's own size."""
    reads_text = has_text(folder)
    content = [content_digest(folder / file) for file in ("config.json", "model.safetensors")]
    text = None
    if reads_text:
        with _checkpoint(folder) as weights:
            scale, bias = math.exp(weights("logit_scale").item()), weights("logit_bias").item()
        identity = files.digest(_VERSION, content, content_digest(folder / "spiece.model"))
        text = TextTower(identity, partial(_text_encoder, folder), scale, bias)
    side = _config(folder, "vision_config")["image_size"]
    size = _image_tower_bytes(folder)

    def at(own: tuple[int, ...]) -> Backbone:
        build, identity = partial(_image_models, folder, own), files.digest(_VERSION, content, own)
        inner = None if own == (side, side, 3) else at((side, side, 3))
        return Backbone(name, identity, own, build, text, inner, _FLOAT_VERSION, size)

    return at(shape)


def _image_models(folder: Path, shape: tuple[int, ...]) -> BackboneModels:
    # SiglipForImageClassification averages the tokens, and leaves any pooling head untrained.
    names = _tensor_names(folder)
    has_head = "vision_model.head.probe" in names and "classifier.weight" not in names
    tower = _vision_tower(folder, has_head)
    pool = tower.head if has_head else layers.GlobalAveragePooling1D()
    side, grid = tower.image_shape[0], tower.image_shape[0] // tower.patch_size
    fitted = images = keras.Input(shape)
    if shape[:2] != (side, side):
        fitted = layers.Resizing(side, side, antialias=max(shape[:2]) > side)(fitted)
    if shape[2] == 1:
        fitted = layers.Concatenate()([fitted] * 3)
    scaled = layers.Rescaling(2.0, -1.0)(fitted)
    unit_length = layers.UnitNormalization()

    def outputs(encoded: Any) -> list[Any]:
        tokens = tower.post_layer_norm(encoded)
        patches = ops.reshape(tokens, (-1, grid, grid, tower.hidden_dim))
        return [unit_length(pool(tokens)), patches]

    encoded = embedded = tower.embedding(scaled)
    for block in tower.encoder_layers:
        encoded = block(encoded)
    pooled, patches = outputs(encoded)

    @cache
    def cpu_steps() -> list[Step]:
        embed = partial(keras.Model(images, embedded), training=False)
        return [embed, *map(quick_block, tower.encoder_layers), outputs]

    return BackboneModels(
        keras.Model(images, pooled, name="backbone"),
        keras.Model(images, [pooled, patches]),
        cpu_steps,
    )


def _text_encoder(folder: Path) -> Callable[[Sequence[str]], np.ndarray]:
    """The text tower is larger than the image tower, and is needed only for a few sentences.

    So it is never in memory whole: one Keras block takes the weights of each layer in turn.
    """
    import keras_hub
    import sentencepiece

    config = _config(folder, "text_config")
    length, width = config["max_position_embeddings"], config["hidden_size"]
    tower = keras_hub.models.SigLIPTextEncoder(
        vocabulary_size=1,
        embedding_dim=width,
        max_sequence_length=length,
        dtype="float32",
        **_transformer_sizes(config) | {"num_layers": 1},
    )
    [block] = tower.encoder_layers
    with _checkpoint(folder, "text_model.") as weights:
        tower.post_layer_norm.set_weights(_pair(weights, "final_layer_norm"))
        _fill_dense(tower.head, *_pair(weights, "head"))
    tokenizer = sentencepiece.SentencePieceProcessor(
        model_proto=(folder / "spiece.model").read_bytes()
    )

    @tf.function(input_signature=[tf.TensorSpec((None, length, width))], autograph=False)
    def through_block(encoded: tf.Tensor) -> tf.Tensor:
        return quick_block(block)(encoded)

    def encode(sentences: Sequence[str]) -> np.ndarray:
        tokens = np.full((len(sentences), length), _END_TOKEN)
        for row, sentence in zip(tokens, sentences, strict=True):
            words = sentence.lower().translate(_NO_PUNCTUATION).split()  # As in its training.
            pieces = tokenizer.encode(" ".join(words))[: length - 1]
            row[: len(pieces)] = pieces
        with _checkpoint(folder, "text_model.") as weights:
            encoded = weights("embeddings.token_embedding.weight")[tokens]
            encoded += weights("embeddings.position_embedding.weight")
            for index in range(config["num_hidden_layers"]):
                _fill_block(block, weights, index)
                for part in slices(len(encoded), _SENTENCES_PER_BATCH):
                    encoded[part] = through_block(encoded[part])
        pooled = tower.head(tower.post_layer_norm(encoded[:, -1]))
        return np.asarray(tf.math.l2_normalize(pooled, 1))

    return encode


def _vision_tower(folder: Path, has_head: bool) -> keras.Model:
    import keras_hub

    config = _config(folder, "vision_config")
    tower = keras_hub.models.SigLIPVisionEncoder(
        patch_size=config["patch_size"],
        image_shape=(config["image_size"], config["image_size"], 3),
        **_transformer_sizes(config),
    )
    with _checkpoint(folder, "vision_model.") as weights:
        kernel, bias = _pair(weights, "embeddings.patch_embedding")
        tower.embedding.patch_embedding.set_weights([kernel.transpose(2, 3, 1, 0), bias])
        positions = weights("embeddings.position_embedding.weight")
        tower.embedding.position_embedding.set_weights([positions])
        for index, block in enumerate(tower.encoder_layers):
            _fill_block(block, weights, index)
        tower.post_layer_norm.set_weights(_pair(weights, "post_layernorm"))
        if not has_head:
            return tower
        head, attention = tower.head, tower.head.attention
        head.probe.assign(weights("head.probe"))
        projections = (attention.query_dense, attention.key_dense, attention.value_dense)
        kernels = np.split(weights("head.attention.in_proj_weight"), 3)
        biases = np.split(weights("head.attention.in_proj_bias"), 3)
        for projection, kernel, bias in zip(projections, kernels, biases, strict=True):
            _fill_dense(projection, kernel, bias)
        _fill_dense(attention.output_dense, *_pair(weights, "head.attention.out_proj"))
        head.layer_norm.set_weights(_pair(weights, "head.layernorm"))
        _fill_dense(head.mlp.fc1, *_pair(weights, "head.mlp.fc1"))
        _fill_dense(head.mlp.fc2, *_pair(weights, "head.mlp.fc2"))
    return tower


def _config(folder: Path, tower: str) -> dict[str, Any]:
    config = files.read_json(folder / "config.json")
    is_alone = config["model_type"] == _IMAGE_TOWER_ALONE
    return _DEFAULTS | (config if is_alone else config.get(tower, {}))


def _transformer_sizes(config: dict[str, Any]) -> dict[str, int]:
    return {
        "hidden_dim": config["hidden_size"],
        "intermediate_dim": config["intermediate_size"],
        "num_layers": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
    }


@contextmanager
def _weights_file(folder: Path) -> Iterator[Any]:
    import safetensors

    path = folder / "model.safetensors"
    if not path.is_file():
        raise UserError(
            f"{folder} has no model.safetensors. Copy it there, or write the weights as one file "
            "with save_pretrained(FOLDER, max_shard_size='50GB')."
        )
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{path} does not hold SigLIP's weights: {first_line(error)}\n"
            "Copy or download it again, with the config.json that belongs to it."
        ) from None


def _tensor_names(folder: Path) -> list[str]:
    with _weights_file(folder) as file:
        return list(file.keys())


def _image_tower_bytes(folder: Path) -> int:
    with _weights_file(folder) as file:
        names = [name for name in _tensor_names(folder) if name.startswith("vision_model.")]
        return 4 * sum(math.prod(file.get_slice(name).get_shape()) for name in names)


@contextmanager
def _checkpoint(folder: Path, prefix: str = "") -> Iterator[Weights]:
    """Opens the file again for each tensor, since all that is read from it stays in memory."""

    def weights(name: str) -> np.ndarray:
        with _weights_file(folder) as file:
            return file.get_tensor(prefix + name).astype(np.float32, copy=False)

    with _weights_file(folder):  # It also explains a tensor that has the wrong shape.
        yield weights


def _fill_block(block: keras.Layer, weights: Weights, index: int) -> None:
    dense_layers = {
        "self_attn.q_proj": block.self_attn.query_dense,
        "self_attn.k_proj": block.self_attn.key_dense,
        "self_attn.v_proj": block.self_attn.value_dense,
        "self_attn.out_proj": block.self_attn.output_dense,
        "mlp.fc1": block.mlp.fc1,
        "mlp.fc2": block.mlp.fc2,
    }
    for name, dense in dense_layers.items():
        _fill_dense(dense, *_pair(weights, f"encoder.layers.{index}.{name}"))
    block.layer_norm1.set_weights(_pair(weights, f"encoder.layers.{index}.layer_norm1"))
    block.layer_norm2.set_weights(_pair(weights, f"encoder.layers.{index}.layer_norm2"))


def _pair(weights: Weights, layer: str) -> list[np.ndarray]:
    return [weights(f"{layer}.weight"), weights(f"{layer}.bias")]


def _fill_dense(layer: keras.Layer, kernel: np.ndarray, bias: np.ndarray) -> None:
    """Assigns a PyTorch kernel, [outputs, inputs], to a Keras layer, which may have a head axis."""
    layer.kernel.assign(tf.reshape(tf.transpose(kernel), layer.kernel.shape))
    layer.bias.assign(bias.reshape(layer.bias.shape))
