"""Rebuilds a model that Keras 2 saved as .h5 or .keras, as a Keras 3 model.

Keras 3's own loader refuses most of them. It fails on augmentation layers, depthwise convolutions,
names with a slash and TensorFlow operations. Here the stored graph is walked, and only Keras's own
layers and a fixed list of operations are built from it, so nothing in the file is run as code.
"""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import h5py
import keras
import numpy as np
from keras import layers, ops

Config = Mapping[str, Any]  # A layer or a model, as {"class_name": ..., "config": ...}.

_MODELS = ("Sequential", "Functional", "Model")
_OPERATION_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_RUNS_CODE = ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
# These do nothing at inference.
_AUGMENTATIONS = re.compile(
    "Random(Flip|Rotation|Zoom|Contrast|Translation|Brightness|Height|Width)"
)
# These options do not change what a trained layer computes.
_TRAINING_OPTIONS = re.compile(
    r"name|trainable|dtype|batch_input_shape|rng_type|seed|synchronized|noise_shape"
    r"|.*_(initializer|regularizer|constraint)"
)
_OPERATIONS: Mapping[str, Callable[..., Any]] = {
    "__operators__.add": lambda x, y: ops.add(x, y),
    "__operators__.getitem": lambda x, slice_spec: x[_index(slice_spec)],
    "cast": lambda x, dtype: ops.cast(x, dtype),
    "concat": lambda values, axis: ops.concatenate(values, axis),
    "math.add": lambda x, y: ops.add(x, y),
    "math.multiply": lambda x, y: ops.multiply(x, y),
    "math.reduce_mean": lambda x, axis, keepdims=False: ops.mean(x, axis, keepdims),
    "math.sigmoid": lambda x: ops.sigmoid(x),
    "math.subtract": lambda x, y: ops.subtract(x, y),
    "math.truediv": lambda x, y: ops.divide(x, y),
    "nn.bias_add": lambda x, bias, data_format=None: ops.add(x, np.float32(bias)),
    "nn.relu": lambda x: ops.relu(x),
    "nn.relu6": lambda x: ops.relu6(x),
    "nn.softmax": lambda x, axis=-1: ops.softmax(x, axis),
}


class UnsupportedLayer(Exception):
    """The message names a layer that is not one of Keras's own, or that carries code."""


class _NotYetBuilt(Exception):
    """A shared layer's later call can come, in the file, before the layer that feeds it."""


def from_h5(config: Config, file: h5py.File) -> keras.Model:
    """The model of an .h5 file, which holds one flat list of weights for each top-level layer."""
    builder = _Builder()
    model = builder.model(config)
    for entry in _children(config):
        trainable, frozen = builder.variables(entry)
        if trainable or frozen:
            group = file["model_weights"][entry["config"]["name"]]
            _assign([*trainable, *frozen], [group[name] for name in _weight_names(group)])
    builder.finish()
    return model


def from_keras_file(config: Config, file: h5py.File) -> keras.Model:
    """The model of a .keras file, whose weights are stored under each layer's class name."""
    builder = _Builder()
    model = builder.model(config)

    def load(parent: Config, folder: str) -> None:
        seen: Counter[str] = Counter()
        for entry in _children(parent):
            kind = _snake_case(entry["class_name"])
            name = f"{kind}_{seen[kind]}" if seen[kind] else kind
            seen[kind] += 1
            if entry["class_name"] in _MODELS:
                load(entry, f"{folder}layers/{name}/")
            elif variables := [v for part in builder.variables(entry) for v in part]:
                group = file[f"{folder}layers/{name}/vars"]
                _assign(variables, [group[str(index)] for index in range(len(group))])

    load(config, "")
    builder.finish()
    return model


class _Builder:
    """Applies stored layers to tensors. Nested models are flattened."""

    def __init__(self) -> None:
        self._layers: dict[int, keras.Layer] = {}  # By the identity of the layer's config.

    def model(self, config: Config) -> keras.Model:
        """The whole model, with fresh weights."""
        if config["class_name"] not in _MODELS:
            raise UnsupportedLayer(config["class_name"])
        images = keras.Input(_input_shape(config)[1:])
        return keras.Model(images, self._apply(config, images, {}))

    def variables(self, entry: Config) -> tuple[list[keras.Variable], list[keras.Variable]]:
        """A layer's trainable variables and its other variables, each in Keras 2's order."""
        trainable, frozen = [], []
        if entry["class_name"] in _MODELS:
            for child in _children(entry):
                own = self.variables(child)
                trainable += own[0]
                frozen += own[1]
        elif layer := self._layers.get(id(entry)):
            trainable, frozen = layer.trainable_weights, layer.non_trainable_weights
        if entry["config"].get("trainable", True):
            return trainable, frozen
        return [], [*trainable, *frozen]

    def finish(self) -> None:
        """Makes the Normalization layers use the statistics that were loaded."""
        for layer in self._layers.values():
            if isinstance(layer, layers.Normalization):
                layer.finalize_state()

    def _apply(self, entry: Config, inputs: Any, keywords: dict[str, Any]) -> Any:
        kind = entry["class_name"]
        keywords = {k: v for k, v in keywords.items() if k not in ("name", "training", "mask")}
        if kind == "Sequential":
            for child in _children(entry):
                inputs = self._apply(child, inputs, {})
            return inputs
        if kind in _MODELS:
            return self._apply_graph(entry["config"], inputs)
        if kind == "InputLayer" or _AUGMENTATIONS.fullmatch(kind):
            return inputs
        if kind in _OPERATION_LAYERS:
            if (function := entry["config"]["function"]) not in _OPERATIONS:
                raise UnsupportedLayer(f"tf.{function}")
            return _OPERATIONS[function](inputs, **keywords)
        if id(entry) not in self._layers:
            self._layers[id(entry)] = _make_layer(kind, entry["config"])
        outputs = self._layers[id(entry)](inputs, **keywords)
        activation = entry["config"].get("activation")
        return self._apply(activation, outputs, {}) if isinstance(activation, dict) else outputs

    def _apply_graph(self, config: Config, inputs: Any) -> Any:
        given = keras.tree.flatten(inputs)
        names = [reference[0] for reference in _references(config["input_layers"])]
        if len(names) != len(given):
            raise ValueError(f"it takes {len(names)} inputs, and must take only images")
        results = {(name, 0): tensor for name, tensor in zip(names, given, strict=True)}
        entries = {entry["config"]["name"]: entry for entry in config["layers"]}
        everywhere = [config["output_layers"], [e["inbound_nodes"] for e in entries.values()]]
        # A nested model's calls are numbered from 1 or from 0, according to how it was built.
        first_call: dict[str, int] = {}
        for name, call, *_ in _references(everywhere):
            first_call[name] = min(call, first_call.get(name, 1))

        def resolve(value: Any) -> Any:
            if _is_reference(value):
                name, call, position = value[:3]
                if name == "_CONSTANT_VALUE":
                    return position
                if entries[name]["class_name"] in _MODELS:
                    call -= first_call[name]
                if (name, call) not in results:
                    raise _NotYetBuilt
                return keras.tree.flatten(results[name, call])[position]
            if isinstance(value, dict):
                return {key: resolve(item) for key, item in value.items()}
            return [resolve(item) for item in value] if isinstance(value, list) else value

        waiting = [
            (name, call, node)
            for name, entry in entries.items()
            for call, node in enumerate(entry["inbound_nodes"])
        ]
        while waiting:
            postponed = []
            for name, call, node in waiting:
                last = list(_references(node, nested=False))[-1]
                try:
                    arguments, keywords = resolve(node), resolve(last[3] if last[3:] else {})
                except _NotYetBuilt:
                    postponed.append((name, call, node))
                    continue
                results[name, call] = self._apply(entries[name], _unwrapped(arguments), keywords)
            if len(postponed) == len(waiting):
                raise ValueError("its layers are not connected")
            waiting = postponed
        return _unwrapped(resolve(config["output_layers"]))


def _children(model: Config) -> list[Config]:
    config = model["config"]
    return config if isinstance(config, list) else config["layers"]


def _input_shape(entry: Config) -> list[int | None]:
    while entry["class_name"] in _MODELS:
        outer, entry = entry, _children(entry)[0]
        if isinstance(outer["config"], dict) and "build_input_shape" in outer["config"]:
            return _plain(outer["config"]["build_input_shape"])
    return _plain(entry["config"]["batch_input_shape"])


def _plain(value: Any) -> Any:
    """Undoes the wrappers in which Keras 2 stored tuples and shapes."""
    if isinstance(value, dict) and value.get("class_name") in ("__tuple__", "TensorShape"):
        return _plain(value.get("items", value.get("config")))
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _is_reference(value: Any) -> bool:
    """A tensor is stored as [layer, call, position], perhaps followed by the call's keywords."""
    is_long_enough = isinstance(value, list) and len(value) in (3, 4)
    return is_long_enough and isinstance(value[0], str) and isinstance(value[1], int)


def _references(value: Any, nested: bool = True) -> Iterator[list[Any]]:
    if _is_reference(value):
        yield value
        if nested:
            yield from _references(value[3:])
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item, nested)


def _unwrapped(tensors: Any) -> Any:
    return tensors[0] if isinstance(tensors, list) and len(tensors) == 1 else tensors


def _index(stored: Any) -> Any:
    stored = _plain(stored)
    if isinstance(stored, list):
        return tuple(map(_index, stored))
    if isinstance(stored, dict) and "start" in stored:
        return slice(stored["start"], stored["stop"], stored["step"])
    return Ellipsis if isinstance(stored, dict) else stored


def _make_layer(kind: str, stored: Mapping[str, Any]) -> keras.Layer:
    options = {k: _plain(v) for k, v in stored.items() if not _TRAINING_OPTIONS.fullmatch(k)}
    if kind == "RandomCrop":  # At inference, Keras 2's RandomCrop resizes.
        kind, options = "Resizing", options | {"crop_to_aspect_ratio": True}
    layer = getattr(layers, kind, None)
    if kind in _RUNS_CODE or not (inspect.isclass(layer) and issubclass(layer, keras.Layer)):
        raise UnsupportedLayer(kind)
    if kind == "LeakyReLU":
        options["negative_slope"] = options.pop("alpha")
    if kind == "BatchNormalization" and isinstance(options["axis"], list):
        [options["axis"]] = options["axis"]
    if options.get("groups") == 1:
        del options["groups"]
    if isinstance(options.get("activation"), dict):  # A layer, which is applied after this one.
        options["activation"] = None
    if options.get("activation") == "hard_sigmoid":  # It has another slope in Keras 3.
        raise UnsupportedLayer("hard_sigmoid")
    if any(isinstance(value, dict) for value in options.values()):
        raise UnsupportedLayer(kind)
    return layer(**options)


def _snake_case(name: str) -> str:
    name = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", name)
    return re.sub("([a-z])([A-Z])", r"\1_\2", name).lower()


def _weight_names(group: h5py.Group) -> list[str]:
    """A long list is stored in pieces: weight_names0, weight_names1 and so on."""
    keys = sorted(
        (k for k in group.attrs if k.startswith("weight_names")), key=lambda k: (len(k), k)
    )
    return [name for key in keys for name in group.attrs[key]]


def _assign(variables: list[keras.Variable], stored: list[h5py.Dataset]) -> None:
    if [tuple(variable.shape) for variable in variables] != [values.shape for values in stored]:
        raise ValueError("its weights do not fit its layers")
    for variable, values in zip(variables, stored, strict=True):
        variable.assign(values[()])
