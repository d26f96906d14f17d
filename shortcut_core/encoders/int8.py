"""Runs a frozen transformer on a CPU with 8-bit matrix products, in LiteRT.

The model is converted from Keras. Weights have one scale per output channel and activations have
one per token, so an image's features do not depend on the other images in its batch.
"""

import os
import queue
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from shortcut_core.base.progress import silenced
from shortcut_core.encoders.backbone_types import Forward

_MOST_INTERPRETERS = 4  # Each holds a copy of the weights. Extra cores are used as threads.
_PRODUCT = (196, 768, 3072)  # The largest matrix product in a ViT-B.


def converted(forward: Forward, shape: tuple[int, ...]) -> bytes:
    """Converts a function with constant weights, and one input of `shape`, to a LiteRT model."""
    traced = tf.function(forward, autograph=False).get_concrete_function(tf.TensorSpec((1, *shape)))
    with silenced():
        converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        return bytes(converter.convert())


def interpreted(model: bytes) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Returns a function that runs the model on a float32 batch. Outputs are sorted by rank."""
    from ai_edge_litert.interpreter import Interpreter

    cores = os.cpu_count() or 1
    count = min(cores, _MOST_INTERPRETERS)
    idle: queue.SimpleQueue[Interpreter] = queue.SimpleQueue()
    with silenced():
        for _ in range(count):
            interpreter = Interpreter(model_content=model, num_threads=cores // count)
            interpreter.allocate_tensors()
            idle.put(interpreter)

    def run_one(row: np.ndarray) -> list[np.ndarray]:
        own = idle.get()
        try:
            own.set_tensor(own.get_input_details()[0]["index"], row[None])
            own.invoke()
            outputs = [own.get_tensor(output["index"]) for output in own.get_output_details()]
        finally:
            idle.put(own)
        return sorted(outputs, key=np.ndim)

    def run(rows: np.ndarray) -> list[np.ndarray]:
        with ThreadPoolExecutor(count) as pool:
            return [np.concatenate(parts) for parts in zip(*pool.map(run_one, rows), strict=True)]

    return run


def is_quicker() -> bool:
    """Returns whether one large matrix product is faster in int8 than in float32 on this CPU.

    Any gain is enough, since LiteRT is also faster at the other operations.
    """
    tokens, width, hidden = _PRODUCT
    kernel = tf.constant(np.random.default_rng(0).normal(size=(width, hidden)), tf.float32)
    rows = np.ones((8, tokens, width), np.float32)
    quantized = interpreted(converted(lambda x: [tf.reduce_max(x[0] @ kernel, 1)], rows.shape[1:]))
    flat = tf.constant(rows.reshape(-1, width))
    int8, usual = (
        min(timeit.repeat(work, number=1, repeat=5))
        for work in (lambda: quantized(rows), lambda: tf.reduce_max(flat @ kernel, 1).numpy())
    )
    return usual > int8
