"""Writes a TFLite file that needs only LiteRT's built-in operators."""

import io
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from shortcut_core.base.rows import Rows
from shortcut_core.models.portable import rounding
from shortcut_core.models.portable.metadata import CLASS_INDEX, INPUT, KEY, PROBABILITIES, Metadata

_WEIGHTED = (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.FULLY_CONNECTED)
_PER_CHANNEL_DEQUANTIZE_VERSION = 5


def tflite_bytes(graph: Any, metadata: Metadata, calibration: Rows | None) -> bytes:
    """Converts a `frozen_graph`. With calibration images, its weights are stored in int8."""
    converted = tf.lite.TFLiteConverter.from_concrete_functions([graph]).convert()
    model = flatbuffer_utils.convert_bytearray_to_object(converted)
    _add_signature(model)
    if calibration is not None:
        _store_in_int8(model, calibration)
    # TFLite's convention for labels: a zip archive after the model, which any zip reader opens.
    file = io.BytesIO(_serialized(model))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(KEY), metadata.to_json())
    return file.getvalue()


def _serialized(model: Any) -> bytes:
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _add_signature(model: Any) -> None:
    """Names the input and the outputs, which the converter does only for a SavedModel."""
    graph = model.subgraphs[0]

    def named(names: Sequence[str], tensors: Sequence[int]) -> list[Any]:
        for name, index in zip(names, tensors, strict=True):
            graph.tensors[index].name = name
        return [schema.TensorMapT(name, index) for name, index in zip(names, tensors, strict=True)]

    inputs = named([INPUT], graph.inputs)
    outputs = named([PROBABILITIES, CLASS_INDEX], graph.outputs)
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "serving_default", 0)]


def _store_in_int8(model: Any, calibration: Rows) -> None:
    """Puts int8 weights and a DEQUANTIZE in place of each large kernel.

    LiteRT's CPU backend, XNNPACK, expands such weights once, when it loads the model.
    """
    graph = model.subgraphs[0]
    layers = list(_large_layers(model))
    if not layers:
        return
    tensors = [graph.tensors[layer.inputs[1]] for layer in layers]
    kernels = [
        np.frombuffer(model.buffers[tensor.buffer].data, np.float32).reshape(tensor.shape)
        for tensor in tensors
    ]
    inputs = _tensor_values(model, [layer.inputs[0] for layer in layers], calibration)
    dequantize = schema.BuiltinOperator.DEQUANTIZE
    code = schema.OperatorCodeT(dequantize, None, _PER_CHANNEL_DEQUANTIZE_VERSION, dequantize)
    all_rounded = rounding.round_layers(kernels, inputs)
    model.operatorCodes.append(code)
    for layer, tensor, rounded in zip(layers, tensors, all_rounded, strict=True):
        model.buffers[tensor.buffer].data = rounded.values.reshape(-1).view(np.uint8)
        scales = schema.QuantizationParametersT(
            scale=rounded.scales, zeroPoint=np.zeros(len(rounded.scales), np.int64)
        )
        graph.tensors.append(
            schema.TensorT(tensor.shape, schema.TensorType.INT8, tensor.buffer, None, scales)
        )
        tensor.buffer = 0  # The empty buffer, of tensors that are computed.
        expansion = schema.OperatorT(
            len(model.operatorCodes) - 1, [len(graph.tensors) - 1], [layer.inputs[1]]
        )
        graph.operators.insert(0, expansion)


def _large_layers(model: Any) -> Iterator[Any]:
    """The dense layers and ungrouped convolutions whose kernels are large, constant, unshared."""
    graph = model.subgraphs[0]
    uses = Counter(
        part.tensors[index].buffer
        for part in model.subgraphs
        for operator in part.operators
        for index in operator.inputs
    )
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        if flatbuffer_utils.get_builtin_code_from_operator_code(code) not in _WEIGHTED:
            continue
        given, kernel = (graph.tensors[index] for index in operator.inputs[:2])
        is_constant = model.buffers[kernel.buffer].data is not None
        is_grouped = len(kernel.shape) == 4 and kernel.shape[3] != given.shape[3]
        is_large = np.prod(kernel.shape) >= rounding.FEWEST_WEIGHTS
        is_float = kernel.type == schema.TensorType.FLOAT32
        if is_constant and is_large and is_float and not is_grouped and uses[kernel.buffer] == 1:
            yield operator


def _tensor_values(model: Any, tensors: list[int], images: Rows) -> Iterator[list[np.ndarray]]:
    """The values of the tensors with these indices, for one image after another."""
    graph = model.subgraphs[0]
    outputs, graph.outputs = graph.outputs, sorted({*graph.outputs, *tensors})
    interpreter = Interpreter(model_content=_serialized(model))
    graph.outputs = outputs
    interpreter.allocate_tensors()
    for index in range(images.shape[0]):
        interpreter.set_tensor(graph.inputs[0], images[index : index + 1])
        interpreter.invoke()
        yield [interpreter.get_tensor(tensor) for tensor in tensors]
