"""Runs a frozen transformer on a CPU with 8-bit matrix products, in LiteRT.

The model is converted from Keras. Weights have one scale per output channel and activations have
one per token, so an image's features do not depend on the other images in its batch.

The converter needs about 17 times the memory of the weights that it is given. So a large network
is converted one block at a time, and runs as a chain of LiteRT models.
"""

import gc
import queue
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from shortcut_core.base.progress import silenced
from shortcut_core.base.resources import release_memory, usable_cores
from shortcut_core.encoders.backbone_types import Step

_MOST_WORKERS = 4  # Each holds a copy of the weights. Extra cores are used as threads.
_PRODUCT = (196, 768, 3072)  # The largest matrix product in a ViT-B.
# LiteRT is also faster at the other operations. Where the two products take equally long, as with
# AVX2 alone, the whole network is still about 1.7 times as fast.
_SLOWER_PRODUCT = 1.4


def converted(steps: Sequence[Step], shape: tuple[int, ...]) -> list[bytes]:
    """A LiteRT model of each step. The first step takes one image of `shape`."""
    models, spec = [], tf.TensorSpec((1, *shape))
    for step in steps:
        traced = tf.function(step, autograph=False).get_concrete_function(spec)
        spec = tf.TensorSpec(tf.nest.flatten(traced.structured_outputs)[0].shape)
        with silenced():
            converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            models.append(bytes(converter.convert()))
        gc.collect()  # The converter's graphs hold the weights, and refer to one another.
        release_memory()
    return models


def save(path: Path, models: Sequence[bytes]) -> None:
    """Writes a chain of LiteRT models as one .npz file."""
    np.savez(path, *(np.frombuffer(model, np.uint8) for model in models))


def load(path: Path) -> list[bytes]:
    """Reads what `save` wrote."""
    with np.load(path, allow_pickle=False) as archive:
        return [archive[name].tobytes() for name in archive.files]


def interpreted(models: Sequence[bytes]) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Returns a function that runs the chain on a float32 batch. Outputs are sorted by rank.

    Images of another size than the chain's are resized, and grey is repeated to RGB.
    """
    from ai_edge_litert.interpreter import Interpreter

    cores = usable_cores()
    workers = min(cores, _MOST_WORKERS)
    idle: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
    with silenced():
        for _ in range(workers):
            chain = [Interpreter(model_content=m, num_threads=cores // workers) for m in models]
            for interpreter in chain:
                interpreter.allocate_tensors()
            idle.put(chain)
    shape = tuple(chain[0].get_input_details()[0]["shape"][1:].tolist())

    def run_one(row: np.ndarray) -> list[np.ndarray]:
        own, outputs = idle.get(), [row[None]]
        try:
            for step in own:
                step.set_tensor(step.get_input_details()[0]["index"], outputs[0])
                step.invoke()
                outputs = [step.get_tensor(output["index"]) for output in step.get_output_details()]
        finally:
            idle.put(own)
        return sorted(outputs, key=np.ndim)

    def run(rows: np.ndarray) -> list[np.ndarray]:
        if rows.shape[1:3] != shape[:2]:
            rows = tf.image.resize(rows, shape[:2], antialias=max(rows.shape[1:3]) > shape[0])
        fitted = np.broadcast_to(rows, (len(rows), *shape))
        with ThreadPoolExecutor(workers) as pool:
            return [np.concatenate(parts) for parts in zip(*pool.map(run_one, fitted), strict=True)]

    return run


def is_quicker() -> bool:
    """Returns whether a transformer would be faster in int8 on this CPU, from one large product."""
    tokens, width, hidden = _PRODUCT
    kernel = tf.constant(np.random.default_rng(0).normal(size=(width, hidden)), tf.float32)
    rows = np.ones((8, tokens, width), np.float32)
    quantized = interpreted(converted([lambda x: tf.reduce_max(x[0] @ kernel, 1)], rows.shape[1:]))
    flat = tf.constant(rows.reshape(-1, width))
    int8, usual = (
        min(timeit.repeat(work, number=1, repeat=5))
        for work in (lambda: quantized(rows), lambda: tf.reduce_max(flat @ kernel, 1).numpy())
    )
    return int8 < _SLOWER_PRODUCT * usual
