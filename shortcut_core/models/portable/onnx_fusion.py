"""Replaces patterns that tf2onnx writes with single operators that onnxruntime runs faster."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """A node's attributes, by name."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def fuse(graph: onnx.GraphProto) -> None:
    """Rewrites the graph in place. Its outputs stay the same."""
    producers = {name: node for node in graph.node for name in node.output}
    numbers = {
        constant.name: float(numpy_helper.to_array(constant).item())
        for constant in graph.initializer
        if np.prod(constant.dims) == 1
    }

    def before(name: str, operator: str, *operands: float) -> str | None:
        """The x for which the tensor `name` is operator(x, *operands), if there is one."""
        node = producers.get(name)
        if node is None or node.op_type != operator or len(node.input) != 1 + len(operands):
            return None
        found = [numbers.get(operand, np.nan) for operand in node.input[1:]]
        return str(node.input[0]) if np.allclose(found, operands) else None

    for node in graph.node:
        # Keras's hard sigmoid, which is also part of hard swish: clip(x + 3, 0, 6) / 6.
        clipped = before(node.output[0], "Mul", 1 / 6)
        shifted = clipped and before(clipped, "Clip", 0, 6)
        if source := shifted and before(shifted, "Add", 3):
            fused = helper.make_node("HardSigmoid", [source], node.output, alpha=1 / 6, beta=0.5)
            node.CopyFrom(fused)
    _remove_unused(graph)


def _remove_unused(graph: onnx.GraphProto) -> None:
    used = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            used.update(_inputs(graph.node[index]))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


def _inputs(node: onnx.NodeProto) -> list[str]:
    """Also those of the nodes inside it, as the body of an If or a Loop may read any tensor."""
    inner = (inside for attribute in node.attribute for inside in attribute.g.node)
    return [*node.input, *(name for inside in inner for name in _inputs(inside))]
