"""SigLIP's frozen transformer blocks, in the operations that are quickest on a CPU.

Keras's attention is written with einsum, which there takes five times as long as batched products,
and products in bfloat16 take half the time on a processor that has it. One core of an AMD EPYC
encodes 6 images a second with these, and 2.7 with keras-hub's layers. The pooled features agree to
a cosine of 0.9999.
"""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import tensorflow as tf

Block = Callable[[tf.Tensor], tf.Tensor]


def quick_blocks(blocks: Sequence[keras.Layer], dtype: tf.DType) -> list[Block]:
    """Functions of float32 tokens [B, N, D], from the present weights of SigLIPEncoderLayers."""
    return [_quick_block(block, dtype) for block in blocks]


def quickest_float() -> tf.DType:
    """bfloat16 takes both the processor's instructions and oneDNN. Otherwise it is far slower."""
    cpu = Path("/proc/cpuinfo")
    has_onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
    has_bfloat16 = has_onednn and cpu.is_file() and b"avx512_bf16" in cpu.read_bytes()
    return tf.bfloat16 if has_bfloat16 else tf.float32


def _quick_block(block: keras.Layer, dtype: tf.DType) -> Block:
    """The products are in `dtype`. The residual stream and its normalisation stay in float32."""
    width, heads, attention = block.hidden_dim, block.num_heads, block.self_attn
    query = _dense(attention.query_dense, width, dtype, 1 / math.sqrt(width // heads))
    key = _dense(attention.key_dense, width, dtype)
    value = _dense(attention.value_dense, width, dtype)
    combine = _dense(attention.output_dense, width, dtype)
    widen = _dense(block.mlp.fc1, width, dtype)
    narrow = _dense(block.mlp.fc2, block.intermediate_dim, dtype)

    def forward(tokens: tf.Tensor) -> tf.Tensor:
        count = tf.shape(tokens)[1]

        def by_head(rows: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(rows, (-1, count, heads, width // heads)), (0, 2, 1, 3))

        def normalized(norm: keras.Layer, tokens: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.cast(norm(tokens), dtype), (-1, width))

        def as_tokens(rows: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.cast(rows, tf.float32), (-1, count, width))

        rows = normalized(block.layer_norm1, tokens)
        scores = tf.matmul(by_head(query(rows)), by_head(key(rows)), transpose_b=True)
        mixed = tf.matmul(tf.nn.softmax(scores), by_head(value(rows)))
        tokens += as_tokens(combine(tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), (-1, width))))
        hidden = tf.nn.gelu(widen(normalized(block.layer_norm2, tokens)), approximate=True)
        return tokens + as_tokens(narrow(hidden))

    return forward


def _dense(layer: keras.Layer, inputs: int, dtype: tf.DType, factor: float = 1.0) -> Block:
    """On rows [M, inputs], TensorFlow fuses the product with the bias and any GELU after it."""
    kernel = tf.cast(factor * layer.kernel.numpy().reshape(inputs, -1), dtype)
    bias = tf.cast(factor * layer.bias.numpy().reshape(-1), dtype)
    return lambda rows: tf.nn.bias_add(rows @ kernel, bias)
