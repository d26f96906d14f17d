"""SigLIP's frozen transformer blocks, in the operations that are quickest on a CPU.

Keras's attention uses einsum, which on a CPU takes five times as long as batched matrix products.
"""

import math
from collections.abc import Callable

import keras
import tensorflow as tf

Block = Callable[[tf.Tensor], tf.Tensor]


def quick_block(block: keras.Layer) -> Block:
    """Freezes a SigLIPEncoderLayer into a function of float32 tokens [B, N, D]."""
    width, heads, attention = block.hidden_dim, block.num_heads, block.self_attn
    query = _dense(attention.query_dense, width, 1 / math.sqrt(width // heads))
    key = _dense(attention.key_dense, width)
    value = _dense(attention.value_dense, width)
    combine = _dense(attention.output_dense, width)
    widen = _dense(block.mlp.fc1, width)
    narrow = _dense(block.mlp.fc2, block.intermediate_dim)

    def forward(tokens: tf.Tensor) -> tf.Tensor:
        count = tf.shape(tokens)[1]

        def by_head(rows: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(rows, (-1, count, heads, width // heads)), (0, 2, 1, 3))

        def normalized(norm: keras.Layer, tokens: tf.Tensor) -> tf.Tensor:
            return tf.reshape(norm(tokens), (-1, width))

        def as_tokens(rows: tf.Tensor) -> tf.Tensor:
            return tf.reshape(rows, (-1, count, width))

        rows = normalized(block.layer_norm1, tokens)
        scores = tf.matmul(by_head(query(rows)), by_head(key(rows)), transpose_b=True)
        mixed = tf.matmul(tf.nn.softmax(scores), by_head(value(rows)))
        tokens += as_tokens(combine(tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), (-1, width))))
        hidden = tf.nn.gelu(widen(normalized(block.layer_norm2, tokens)), approximate=True)
        return tokens + as_tokens(narrow(hidden))

    return forward


def _dense(layer: keras.Layer, inputs: int, factor: float = 1.0) -> Block:
    """Returns a dense layer on 2-D rows, where TensorFlow can fuse the bias and a GELU into it."""
    # Reshaping copies nothing, so these share the memory of the layer's own weights.
    kernel, bias = tf.reshape(layer.kernel, (inputs, -1)), tf.reshape(layer.bias, [-1])
    if factor != 1:
        kernel, bias = factor * kernel, factor * bias
    return lambda rows: tf.nn.bias_add(rows @ kernel, bias)
