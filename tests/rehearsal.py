"""Trains on logical CPUs with the settings that recent GPUs would get, and records what happened.

usage: python rehearsal.py GPUS:NAME,NAME... ...

Each argument is one rehearsal, on 1 or 2 GPUS. Each NAME is a method, `ood` or a backbone. It
prints a line of JSON for each rehearsal. Run it in an empty folder.
"""

import collections
import dataclasses
import functools
import json
import os
import sys
from pathlib import Path

# XLA writes a file for each program that it compiles. Their speed does not matter here.
os.environ["XLA_FLAGS"] = (
    "--xla_dump_to=compiled --xla_dump_hlo_as_text --xla_backend_optimization_level=0 "
    "--xla_llvm_disable_expensive_passes=true"
)

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from matplotlib.figure import Figure
from tensorflow.python.framework import kernels, op_def_registry

import diffdiv_tf
import shortcut_tools
from diffdiv_tf.counterfactuals import Sampler
from diffdiv_tf.ensemble import EnsembleLearner
from helpers import bars, shallow_denoiser, skip_graph_optimization
from shortcut_core import from_arrays
from shortcut_core.config.runtime import RuntimeConfig
from shortcut_core.encoders.backbone_names import BACKBONES
from shortcut_core.runs import experiment, folder, lifecycle
from shortcut_core.runtime.devices import choose_compilation, open_devices
from shortcut_core.training.step import ModelLearner
from shortcut_tools.registry import all_methods

SMALL = {"preset": "smoke", "epochs": 3, "min_steps": 0, "batch_size": 8, "members": 2}
SMALL |= {"fidelity": 3, "counterfactuals": 8, "ddim_steps": 2, "min_group_size": 1}


@functools.cache
def gpu_kernels(op):
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in registered if kernel.device_type in ("GPU", "DEFAULT")]


def has_gpu_kernel(node):
    for kernel in gpu_kernels(node.op):
        fits = all(
            set(node.attr[c.name].list.type or [node.attr[c.name].type])
            <= set(c.allowed_values.list.type)
            for c in kernel.constraint
            if c.name in node.attr
        )
        if fits:
            return True
    return False


def without_gpu_kernel(graph):
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    found = set()
    for node in nodes:
        if (op := op_def_registry.get(node.op)) is None:
            continue  # A call of one of the graph's own functions.
        for attribute in op.attr:
            if attribute.name not in node.attr and attribute.HasField("default_value"):
                node.attr[attribute.name].CopyFrom(attribute.default_value)
        if not has_gpu_kernel(node):
            types = [node.attr[key].type for key in ("T", "dtype") if key in node.attr]
            found.add(" ".join([node.op, *(tf.as_dtype(t).name for t in types if t)]))
    return found


def watch(notes):
    """Notes each traced graph's operations, and what each training step traces and compiles."""
    function = type(tf.function(lambda: None))
    trace, shapes = function.get_concrete_function, collections.defaultdict(set)

    def traced(*arguments, **keywords):
        concrete = trace(*arguments, **keywords)
        notes["graphs"] += 1
        notes["without_kernel"] |= without_gpu_kernel(concrete.graph)
        return concrete

    def programs():
        return len(list(Path("compiled").glob("*before_optimizations.txt")))

    def watched(step):
        def counted(learner, batch):
            before, rows = (notes["graphs"], programs()), len(next(iter(batch.values())))
            values = step(learner, batch)
            notes["compiled_steps"] += programs() > before[1]
            if rows in shapes[learner]:
                notes["later_steps"] += 1
                notes["recompiled"] += (notes["graphs"], programs()) != before
            shapes[learner].add(rows)
            return values

        return counted

    function.get_concrete_function = traced
    for learner in (ModelLearner, EnsembleLearner):
        learner.step = watched(learner.step)


def network(shape, classes):
    """Each kind of layer that the named networks have, once."""
    body = [layers.Conv2D(4, 3), layers.MaxPooling2D(), layers.BatchNormalization(), layers.ReLU()]
    return keras.Sequential([keras.Input(shape), *body, layers.Flatten(), layers.Dense(classes)])


def rehearse(gpus, names, notes):
    choices = choose_compilation(RuntimeConfig(), [(9, 0)] * gpus, gpus)
    devices = open_devices(
        RuntimeConfig(devices="cpu:2", strategy=("single", "mirrored")[gpus - 1])
    )
    assert devices.replicas == gpus
    devices = dataclasses.replace(devices, **choices | {"xla_is_optional": False})
    lifecycle.open_devices = lambda settings: devices
    folder.RUNS = Path(f"runs_on_{gpus}")  # Otherwise the second rehearsal could resume the first.
    notes.clear()
    notes["without_kernel"] = set()
    images, labels = bars(160, classes=2, size=8, channels=3)
    data = from_arrays(images, labels, {"side": np.arange(160) // 2 % 2})
    few = SMALL | {"max_train_images": 32, "max_test_images": 16, "cache_dir": "cache"}
    methods = [name for name in names if name in all_methods()]
    own = {"groups": "side", "rounds": 1, "ensemble_size": 2, "jtt_upweights": [5]}
    models = [*shortcut_tools.train(data, network, methods=methods, **few | own).models]
    own = {"cues": "label,side", "conditions": "ood", "oracle_steps": 0, "max_test_images": 40}
    if "ood" in names:
        models += diffdiv_tf.train(data, network, **few | own).models
    for backbone in (name for name in names if name in BACKBONES):
        own = {"backbone": backbone, "finetune": backbone == "resnet18" and gpus == 1}
        own |= {"epochs": 1, "max_test_images": 8}
        shortcut_tools.train(data, image_size=28, **few | own)
        models.append(backbone)
    missing = sorted(notes.pop("without_kernel"))
    print(json.dumps({**notes, **choices, "without_kernel": missing, "models": models}))


def main(rehearsals):
    skip_graph_optimization()
    experiment.export_classifier = Sampler.export = lambda *arguments: None  # Done on the CPU.
    Figure.savefig = lambda *arguments, **keywords: None
    watch(notes := collections.Counter())
    for gpus, names in (rehearsal.split(":") for rehearsal in rehearsals):
        rehearse(int(gpus), names.split(","), notes)


if __name__ == "__main__":
    with shallow_denoiser():
        main(sys.argv[1:])
