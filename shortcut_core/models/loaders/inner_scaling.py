"""Finds the input range of a model that scales its own pixels, as with Rescaling(1 / 255)."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from shortcut_core.models.input_ranges import scaling_for

Front = Callable[[np.ndarray], np.ndarray]
"""Maps images [N, H, W, C] to the input of a model's first convolution or dense layer."""

_WEIGHTED = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2", "Einsum")
_BYTE_SLOPES = (1 / 300, 1 / 20)  # From dividing 0..255 by 255, 127.5 or a standard deviation.
_BYTE_MEANS = (30, 225)


def inner_range(front: Front, shape: tuple[int, ...]) -> str | None:
    """`byte` or `unit` if the model's own scaling suits only that range, and otherwise None."""
    try:
        at_0, at_1, at_255 = (
            np.asarray(front(np.full((1, *shape), level, np.float32)), np.float64)
            for level in (0, 1, 255)
        )
    except Exception:  # The graph cannot be cut, so the range is unknown.
        return None
    slope, offset = np.median(at_255 - at_0) / 255, np.median(at_0)  # Medians ignore any padding.
    if not np.isclose(np.median(at_1 - at_0), slope, rtol=0.25, atol=0):
        return None
    subtracts_a_mean = np.isclose(slope, 1, rtol=0.02) and _BYTE_MEANS[0] < -offset < _BYTE_MEANS[1]
    if _BYTE_SLOPES[0] < slope < _BYTE_SLOPES[1] or subtracts_a_mean:
        return "byte"
    for name in ("signed", "imagenet", "byte"):
        usual = scaling_for(name, np.zeros((1, 1, 1, 3)))
        if np.allclose([slope, offset], [np.median(usual.scale), np.median(usual.offset)], 0.01):
            return "unit"
    return None


def graph_front(function: Any) -> Callable[[Any], Any]:
    """Cuts a wrapped TensorFlow function of one input before its first weighted operation."""
    source = function.inputs[0]
    pending, seen = deque([source]), set()
    while pending:
        tensor = pending.popleft()
        for operation in tensor.consumers():
            if operation.type in _WEIGHTED:
                return function.prune(source, tensor)
            if operation.name not in seen and operation.type != "Shape":
                seen.add(operation.name)
                pending += operation.outputs
    raise ValueError("the graph has no weighted operation")
