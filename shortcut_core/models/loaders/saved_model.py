"""Loads a TensorFlow SavedModel. As it is a program, its operations are checked first."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from shortcut_core.base.errors import UserError, first_line
from shortcut_core.models.loaders.inner_scaling import graph_front
from shortcut_core.models.loaders.runner import Runner, image_runner

# Of the operations with side effects, only these are allowed. They touch nothing but memory, or
# read the model's own checkpoint.
_HARMLESS_STATE = re.compile(
    r"Assert|Assign.*|Case|DisableCopyOnRead|If|While|StatefulPartitionedCall|RestoreV2"
    r"|VarHandleOp|Variable.*|VarIsInitializedOp|IsVariableInitialized|ReadVariableOp"
    r"|Resource(Apply|Gather|Scatter|Strided).*|Random(Standard|Uniform|Shuffle).*|TruncatedNormal"
    r"|Rng.*|Stateful(Standard|Truncated|Uniform).*|Multinomial|TensorArray.*|Stack.*"
    r"|(Mutable)?HashTable.*|LookupTable.*|CheckNumerics.*"
)
# These reach files or Python although TensorFlow does not count them as stateful.
_REACHES_OUT = re.compile(r".*(File|PyFunc|Dataset|Debug|Print|Save|Checkpoint|ImmutableConst).*")


def open_saved_model(folder: Path) -> Runner:
    """Runs the signature serving_default, or the only one that there is."""
    try:
        content = (folder / "saved_model.pb").read_bytes()
        stored = saved_model_pb2.SavedModel.FromString(content)
        unsafe = sorted({op for graph in stored.meta_graphs for op in _unsafe_operations(graph)})
        loaded = None if unsafe else _load(folder, stored)
    except Exception as error:  # A damaged model raises errors of every type.
        raise UserError(
            f"{folder} cannot be loaded as a SavedModel: {first_line(error)}\nExport it again."
        ) from None
    if loaded is None:
        raise UserError(
            f"{folder} cannot be loaded safely: it holds the operation {unsafe[0]}, which can "
            "reach outside the model.\nIf you trust it, load it yourself and pass the Python API "
            "a function."
        )
    names = [name for name in loaded.signatures if name == "serving_default"]
    names = names or list(loaded.signatures)
    if len(names) != 1:
        raise UserError(
            f"{folder} has no signature serving_default. Export it with model.export(FOLDER)."
        )
    inputs = loaded.signatures[names[0]].structured_input_signature[1]
    dtypes = [spec.dtype for spec in inputs.values()]
    if len(dtypes) != 1 or not (dtypes[0].is_floating or dtypes[0] == tf.uint8):
        takes = ", ".join(f"{name} {spec.dtype.name}" for name, spec in inputs.items())
        raise UserError(f"{folder} takes {takes}. It must take only images, as floats or uint8.")
    [(keyword, spec)] = inputs.items()

    def call(images: np.ndarray) -> dict[str, Any]:
        # The signature does not keep `loaded` alive, and its variables would go with it.
        outputs = loaded.signatures[names[0]](**{keyword: tf.constant(images)})
        return {name: outputs[name].numpy() for name in sorted(outputs)}

    @cache
    def front() -> Any:
        """Freezing also inlines the graph's nested functions, so that it can be cut."""
        return graph_front(convert_variables_to_constants_v2(loaded.signatures[names[0]]))

    def call_front(images: np.ndarray) -> Any:
        return front()(tf.constant(images))

    index = folder / "variables" / "variables.index"  # It holds a checksum of every variable.
    identity = hashlib.sha256(content + (index.read_bytes() if index.exists() else b"")).hexdigest()
    shape = None if spec.shape.rank is None else spec.shape.as_list()
    return image_runner(call, call_front, shape, np.dtype(spec.dtype.as_numpy_dtype), identity)


def _load(folder: Path, stored: Any) -> Any:
    """Loads the model with any optimiser as a plain object, whose state serving does not need.

    TensorFlow restores that state through the optimiser's class, which Keras 3 does not have.
    """
    nodes = [node for graph in stored.meta_graphs for node in graph.object_graph_def.nodes]
    optimizers = [n for n in nodes if n.slot_variables or n.user_object.identifier == "optimizer"]
    if not optimizers:
        return tf.saved_model.load(str(folder))
    for node in optimizers:
        node.ClearField("slot_variables")
        node.user_object.identifier = "_generic_user_object"
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder / "variables", Path(copy) / "variables")
        (Path(copy) / "saved_model.pb").write_bytes(stored.SerializeToString())
        return tf.saved_model.load(copy)


def _unsafe_operations(graph: Any) -> Iterator[str]:
    """The graph's operations that could reach files, the network or Python.

    Every SavedModel has a function that saves it, which is allowed if nothing else calls it.
    """
    functions = {f.signature.name: f.node_def for f in graph.graph_def.library.function}
    saver = graph.saver_def.save_tensor_name.partition(":")[0]
    main = {node.name: node for node in graph.graph_def.node}
    # What loading or serving can run: the signatures, the objects' functions, and initialisers.
    wanted = [
        output.name
        for signature in graph.signature_def.values()
        for output in signature.outputs.values()
    ]
    wanted += [name for group in graph.collection_def.values() for name in group.node_list.value]
    wanted.append(graph.saver_def.restore_op_name)
    running = _feeding(main, wanted)
    for_saving = _feeding(main, [saver]) - running
    nodes = [node for name, node in main.items() if name not in for_saving]
    only_saving = _called(functions, (main[name] for name in for_saving))
    others = (functions.keys() - only_saving) | set(graph.object_graph_def.concrete_functions)
    inner = [node for name in others for node in functions.get(name, ())]
    for name in _called(functions, [*nodes, *inner]) | (others & functions.keys()):
        nodes += functions[name]
    registry = tf.Graph()
    for op in {node.op for node in nodes} - functions.keys():
        has_effects = registry.op_def_for_type(op).is_stateful
        if _REACHES_OUT.fullmatch(op) or (has_effects and not _HARMLESS_STATE.fullmatch(op)):
            yield op


def _feeding(nodes: dict[str, Any], wanted: Iterable[str]) -> set[str]:
    """The nodes that the `wanted` ones depend on, including those themselves."""
    found: set[str] = set()
    pending = list(wanted)
    while pending:
        name = pending.pop().removeprefix("^").partition(":")[0]
        if name in nodes and name not in found:
            found.add(name)
            pending += nodes[name].input
    return found


def _called(functions: dict[str, Any], nodes: Iterable[Any]) -> set[str]:
    """The functions that `nodes` call, at any depth."""
    found: set[str] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        named = (f.name for value in node.attr.values() for f in (value.func, *value.list.func))
        for name in {node.op, *named} & functions.keys() - found:
            found.add(name)
            pending += functions[name]
    return found
