"""Rewrites patterns that tf2onnx writes, in forms that onnxruntime runs faster."""

import copy
from collections import Counter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_ELEMENTWISE = ("Add", "Sub", "Mul", "Div")
_TO_CHANNELS_FIRST = [0, 3, 1, 2]


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """A node's attributes, by name."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def speed_up(model: onnx.ModelProto) -> None:
    """Rewrites the model in place. Its outputs stay the same."""
    _skip_idle_reshapes(model)
    _fuse_hard_sigmoids(model.graph)
    _transpose_before_scaling(model.graph)
    _remove_unused(model.graph)


def _skip_idle_reshapes(model: onnx.ModelProto) -> None:
    """Around a Reshape, even one to the same shape, onnxruntime changes its memory layout."""
    shapes = {
        value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim[1:]]
        for value in onnx.shape_inference.infer_shapes(model).graph.value_info
    }
    same: dict[str, str] = {}
    for node in model.graph.node:
        node.input[:] = [same.get(name, name) for name in node.input]
        shape = shapes.get(node.input[0]) if node.op_type == "Reshape" else None
        if shape and all(shape) and shape == shapes.get(node.output[0]):
            same[node.output[0]] = node.input[0]


def _transpose_before_scaling(graph: onnx.GraphProto) -> None:
    """Scaling each channel is many times slower while the channels are the last axis."""
    constants = {constant.name: constant for constant in graph.initializer}
    uses = Counter(name for node in graph.node for name in _inputs(node))
    readers = {node.input[0]: node for node in graph.node if node.input}
    steps, name = [], graph.input[0].name
    while uses[name] == 1 and name in readers:
        steps.append(node := readers[name])
        is_scaling = node.op_type in _ELEMENTWISE and node.input[1] in constants
        if not (is_scaling or node.op_type == "Cast"):
            break
        name = node.output[0]
    if len(steps) < 3 or attributes(steps[-1]).get("perm") != _TO_CHANNELS_FIRST:
        return
    # The pixels pass the same tensor names in the same order, and the operators change places.
    *scaling, transpose = steps
    moved = [copy.deepcopy(node) for node in (transpose, *scaling)]
    for place, node in zip(steps, moved, strict=True):
        node.input[0], node.output[0] = place.input[0], place.output[0]
        if node.op_type in _ELEMENTWISE:
            values = np.array(numpy_helper.to_array(constants[node.input[1]]), ndmin=4)
            node.input[1] = f"{node.output[0]}/operand"
            values = values.transpose(_TO_CHANNELS_FIRST)
            graph.initializer.append(numpy_helper.from_array(values, node.input[1]))
        place.CopyFrom(node)


def _fuse_hard_sigmoids(graph: onnx.GraphProto) -> None:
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
