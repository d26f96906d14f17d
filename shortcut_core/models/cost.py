"""Counts a network's memory and FLOPs from its traced graph."""

import math
from dataclasses import dataclass

import keras
import tensorflow as tf

SMALL_FLOPS = 3e8
"""A network that needs fewer for one image trains in minutes on a CPU."""
LARGE_BACKBONE_RATE = 0.02
"""A larger one is taken to be pretrained. Its backbone learns at this share of its head's rate."""
_PROBE_BATCH = 101  # No weight has this length, so it identifies the tensors with a batch axis.
_VIEWS = ("Identity", "Reshape", "BiasAdd", "Cast")


@dataclass(frozen=True)
class Cost:
    """A network's memory and arithmetic."""

    weight_bytes: int
    activation_bytes: int  # What a backward pass may have to keep, for one image.
    flops: int  # For one image's forward pass.


def network_cost(model: keras.Model) -> Cost:
    """Counts the cost from the graph of one forward pass, without running it."""
    specs = [tf.TensorSpec((_PROBE_BATCH, *given.shape[1:])) for given in model.inputs]
    forward = tf.function(lambda inputs: model(inputs, training=False), autograph=False)
    values = flops = 0
    for op in forward.get_concrete_function(
        specs if specs[1:] else specs[0]
    ).graph.get_operations():
        shape = op.outputs[0].shape if op.outputs else tf.TensorShape(None)
        if op.type in _VIEWS or not shape.is_fully_defined() or shape[:1] != [_PROBE_BATCH]:
            continue
        values += (size := math.prod(shape[1:]))
        if op.type in ("Conv2D", "MatMul"):
            flops += 2 * size * math.prod(op.inputs[1].shape[:-1])
        elif op.type == "DepthwiseConv2dNative":
            flops += 2 * size * math.prod(op.inputs[1].shape[:2])
    return Cost(4 * model.count_params(), 4 * values, flops)
