"""Inspects an ONNX graph without running it: its external files, first operations and layout."""

from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import Message

_WEIGHTED = ("Conv", "Gemm", "MatMul", "QuantizeLinear", "DynamicQuantizeLinear")


def external_files(part: Any) -> Iterator[str]:
    """The files that hold the tensors of a model, or of any part of one."""
    if isinstance(part, onnx.TensorProto):
        yield from (entry.value for entry in part.external_data if entry.key == "location")
        return
    for field, value in part.ListFields():
        if field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                yield from external_files(inner)


def front_model(model: onnx.ModelProto, source: str) -> onnx.ModelProto | None:
    """The model, cut before its first convolution or dense layer. None if it has neither."""
    steps, end = _first_steps(model.graph, source)
    if end is None:
        return None
    needed, nodes = {end}, [onnx.helper.make_node("Identity", [end], ["front"])]
    for node in reversed(model.graph.node[: list(model.graph.node).index(steps[-1])]):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.insert(0, node)
    graph = onnx.helper.make_graph(
        nodes,
        "front",
        [given for given in model.graph.input if given.name == source],
        [onnx.helper.make_empty_tensor_value_info("front")],
        [tensor for tensor in model.graph.initializer if tensor.name in needed],
    )
    return onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4)
    )


def open_layout(graph: onnx.GraphProto, source: str, axes: list[Any]) -> tuple[bool, int | None]:
    """For an input whose axes have names but no sizes: whether channels come first, and how many.

    ONNX convolves and pools with the channels first, so other layouts begin with a Transpose.
    """
    steps, _ = _first_steps(graph, source)
    kinds = [node.op_type for node in steps]
    untransposed = kinds[: kinds.index("Transpose")] if "Transpose" in kinds else kinds
    is_first = "chan" in str(axes[1]).lower() or any(
        kind == "Conv" or kind.endswith("Pool") for kind in untransposed
    )
    channels = None
    if kinds[-1:] == ["Conv"] and not {"Concat", "Tile", "Reshape"} & set(kinds):
        groups = next((item.i for item in steps[-1].attribute if item.name == "group"), 1)
        kernels = (tensor for tensor in graph.initializer if tensor.name == steps[-1].input[1])
        channels = next((groups * kernel.dims[1] for kernel in kernels), None)
    return is_first, channels if channels in (1, 3) else None


def _first_steps(graph: onnx.GraphProto, source: str) -> tuple[list[Any], str | None]:
    """The nodes from the images to the first convolution or dense layer, and that layer's input."""
    reached, steps = {source}, []
    for node in graph.node:  # ONNX stores nodes in topological order.
        given = [name for name in node.input if name in reached]
        if given and node.op_type != "Shape":
            steps.append(node)
            if node.op_type in _WEIGHTED:
                return steps, given[0]
            reached.update(node.output)
    return steps, None
