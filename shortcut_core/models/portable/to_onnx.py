"""Writes an ONNX file that needs only the standard operators."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import tf2onnx
from onnx import helper, numpy_helper

from shortcut_core.base.rows import Rows
from shortcut_core.models.portable import onnx_rewrites, rounding
from shortcut_core.models.portable.metadata import CLASS_INDEX, INPUT, KEY, PROBABILITIES, Metadata
from shortcut_core.models.portable.runtimes import onnx_session

_OPSET = 17


def onnx_bytes(graph: Any, metadata: Metadata, calibration: Rows | None) -> bytes:
    """Converts a `frozen_graph`. With calibration images, its weights are stored in int8."""
    inputs, outputs = ([tensor.name for tensor in ends] for ends in (graph.inputs, graph.outputs))
    names = dict(zip(inputs + outputs, (INPUT, PROBABILITIES, CLASS_INDEX), strict=True))
    model, _ = tf2onnx.convert.from_graph_def(
        graph.graph.as_graph_def(),
        input_names=inputs,
        output_names=outputs,
        opset=_OPSET,
        tensors_to_rename=names,
    )
    _replace_erfc(model.graph)
    # tf2onnx keeps an operation that it cannot convert, under TensorFlow's name for it.
    if unknown := {node.op_type for node in model.graph.node if not _is_standard(node)}:
        raise ValueError(f"ONNX has no operator for {', '.join(sorted(unknown))}.")
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx_rewrites.speed_up(model)
    if calibration is not None:
        _store_in_int8(model, calibration)
    helper.set_model_props(model, {KEY: metadata.to_json()})
    return bytes(model.SerializeToString())


def _replace_erfc(graph: onnx.GraphProto) -> None:
    """TensorFlow's exact GELU uses Erfc, which ONNX lacks. It is 1 - Erf."""
    for index in reversed(range(len(graph.node))):
        if (node := graph.node[index]).op_type == "Erfc":
            one, erf = f"{node.output[0]}/one", f"{node.output[0]}/erf"
            graph.initializer.append(numpy_helper.from_array(np.ones((), np.float32), one))
            first = helper.make_node("Erf", node.input, [erf])
            node.CopyFrom(helper.make_node("Sub", [one, erf], node.output))
            graph.node.insert(index, first)


def _is_standard(node: onnx.NodeProto) -> bool:
    return onnx.defs.has(node.op_type, _OPSET, node.domain)


def _store_in_int8(model: onnx.ModelProto, calibration: Rows) -> None:
    """Puts int8 weights, a Cast and a Mul in place of each large kernel.

    onnxruntime folds these two once, when it loads the model. It would run a DequantizeLinear for
    every image.
    """
    graph = model.graph
    constants = {constant.name: constant for constant in graph.initializer}
    layers = list(_large_layers(graph))
    if not layers:
        return
    orders = [_kernel_axes(layer) for layer in layers]
    kernels = [
        numpy_helper.to_array(constants[layer.input[1]]).transpose(order)
        for layer, order in zip(layers, orders, strict=True)
    ]
    all_rounded = rounding.round_layers(kernels, _layer_inputs(model, layers, calibration))
    for layer, order, rounded in zip(layers, orders, all_rounded, strict=True):
        name, back = layer.input[1], np.argsort(order)
        values, widened, scales = (f"{name}/{part}" for part in ("int8", "float32", "scales"))
        per_output = rounded.scales.reshape(-1, *[1] * (len(order) - 1))
        constants[name].CopyFrom(numpy_helper.from_array(rounded.values.transpose(back), values))
        graph.initializer.append(numpy_helper.from_array(per_output.transpose(back), scales))
        graph.node.insert(0, helper.make_node("Mul", [widened, scales], [name]))
        graph.node.insert(
            0, helper.make_node("Cast", [values], [widened], to=onnx.TensorProto.FLOAT)
        )


def _large_layers(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The dense layers and ungrouped convolutions whose kernels are large, constant, unshared."""
    constants = {constant.name: constant for constant in graph.initializer}
    uses = Counter(name for node in graph.node for name in node.input)
    for node in graph.node:
        if node.op_type not in ("Conv", "Gemm", "MatMul") or node.input[1] not in constants:
            continue
        kernel, options = constants[node.input[1]], onnx_rewrites.attributes(node)
        is_plain = options.get("group", 1) == 1 and not options.get("transA")
        is_plain &= len(kernel.dims) == len(_kernel_axes(node))
        is_large = np.prod(kernel.dims) >= rounding.FEWEST_WEIGHTS
        is_float = kernel.data_type == onnx.TensorProto.FLOAT
        if is_plain and is_large and is_float and uses[kernel.name] == 1:
            yield node


def _kernel_axes(layer: onnx.NodeProto) -> tuple[int, ...]:
    """The transposition that puts a kernel's outputs first and its inputs last."""
    if layer.op_type == "Conv":
        return 0, 2, 3, 1
    return (0, 1) if onnx_rewrites.attributes(layer).get("transB") else (1, 0)


def _layer_inputs(
    model: onnx.ModelProto, layers: list[onnx.NodeProto], images: Rows
) -> Iterator[list[np.ndarray]]:
    """What each layer is given, with the channels last, for one image after another."""
    names = sorted({layer.input[0] for layer in layers})
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = onnx_session(exposed.SerializeToString())
    for index in range(images.shape[0]):
        found = session.run(names, {INPUT: images[index : index + 1]})
        values = dict(zip(names, found, strict=True))
        yield [
            np.moveaxis(values[layer.input[0]], 1 if layer.op_type == "Conv" else -1, -1)
            for layer in layers
        ]
