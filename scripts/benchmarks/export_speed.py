"""The size, speed and accuracy of MobileNetV3's exports, beside PyTorch's and other kinds of int8.

usage: python scripts/benchmarks/export_speed.py OUT.json DATA [PEERS_PYTHON]

DATA holds the ELPV solar cells, whose small defects give a classifier narrow margins. The model is
a logistic head on the frozen network. The peer needs torch, timm, onnx and onnxscript, in this
Python or in PEERS_PYTHON. It takes about 3 minutes.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import workloads as w
from ai_edge_litert.interpreter import Interpreter
from onnxruntime.quantization import quantize_static
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from shortcut_core.base.rows import slices
from shortcut_core.data.dataset import Split
from shortcut_core.data.splits.carving import sample
from shortcut_core.encoders.backbones import open_backbone
from shortcut_core.evaluation.groups import find_groups
from shortcut_core.models.portable.conversion import CALIBRATION_IMAGES, convert
from shortcut_core.models.portable.graph import frozen_graph
from shortcut_core.models.portable.metadata import INPUT, PROBABILITIES, Metadata
from shortcut_core.models.portable.runtimes import FORMATS, onnx_session
from shortcut_tools.benchmarking.expert_sources import SOLAR
from shortcut_tools.benchmarking.experts import read_groups
from shortcut_tools.exporting.fidelity import compare, margins

SIDE, TRAINING_IMAGES = 224, 350
TURN = 10  # The files take turns after so many images, so that all meet the same load.


def outputs_of(model: keras.Model, split: Split) -> np.ndarray:
    call = tf.function(lambda images: model(images, training=False))
    parts = slices(len(split), TURN)
    return np.concatenate([call(split.images[part] / np.float32(255)) for part in parts])


def classifier(train: Split) -> keras.Model:
    backbone = open_backbone("mobilenet", (SIDE, SIDE, 3)).build().pooled
    features = outputs_of(backbone, train)
    scaler = StandardScaler().fit(features)
    fitted = LogisticRegression(C=0.03, max_iter=500).fit(scaler.transform(features), train.labels)
    kernel = fitted.coef_[0] / scaler.scale_
    bias = fitted.intercept_[0] - scaler.mean_ @ kernel
    images, head = keras.Input((SIDE, SIDE, 3)), keras.layers.Dense(2)
    model = keras.Model(images, head(backbone(images)))
    head.set_weights([np.outer(kernel, [-0.5, 0.5]), bias * np.array([-0.5, 0.5])])
    return model


def our_files(model: keras.Model, calibration: np.ndarray) -> dict[str, bytes]:
    return {
        f"ours, {format}, {'int8' if int8 else 'float32'}": convert(
            model, SOLAR.classes, format=format, int8=int8, calibration=calibration
        )
        for format in FORMATS
        for int8 in (False, True)
    }


def litert_files(model: keras.Model, calibration: np.ndarray) -> dict[str, bytes]:
    """The converter's own two kinds of int8, both of which also round the activations."""
    graph, found = frozen_graph(model, Metadata(SOLAR.classes)), {}
    for name in ("dynamic-range", "full-integer"):
        converter = tf.lite.TFLiteConverter.from_concrete_functions([graph])
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if name == "full-integer":
            converter.representative_dataset = lambda: ([image[None]] for image in calibration)
        found[f"TensorFlow, tflite, {name} int8"] = converter.convert()
    return found


def pytorch_files(
    model: keras.Model, calibration: np.ndarray, python: str
) -> tuple[dict[str, bytes], str]:
    """The same weights through each of PyTorch's exporters, and PyTorch's version."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, (kernel, bias) = Path(scratch), model.layers[-1].get_weights()
        np.savez(folder / "head.npz", kernel=kernel, bias=bias)
        subprocess.run([python, Path(__file__).with_name("export_peer.py"), folder], check=True)
        batches = ({INPUT: image[None]} for image in calibration)
        reader = SimpleNamespace(get_next=lambda: next(batches, None))
        quantize_static(folder / "torchscript.onnx", folder / "int8.onnx", reader, per_channel=True)
        names = {
            "dynamo": "float32",
            "torchscript": "float32 by TorchScript",
            "int8": "onnxruntime's static int8",
        }
        found = {
            f"PyTorch, onnx, {name}": (folder / f"{stem}.onnx").read_bytes()
            for stem, name in names.items()
        }
        return found, (folder / "version.txt").read_text()


def runner(content: bytes) -> Callable[[np.ndarray], np.ndarray]:
    """The probabilities for a batch of one image, from the file's runtime on one thread."""
    if content[4:8] != b"TFL3":
        session = onnx_session(content, threads=1)
        return lambda images: session.run([PROBABILITIES], {INPUT: images})[0]
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    given, output = interpreter.get_input_details()[0], interpreter.get_output_details()[0]

    def run(images: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(given["index"], images)
        interpreter.invoke()
        return interpreter.get_tensor(output["index"])

    return run


def measure(contents: Mapping[str, bytes], source: np.ndarray, test: Split) -> dict[str, Any]:
    """Each file's size, median CPU time, and differences from the `source` probabilities."""
    runners = {name: runner(content) for name, content in contents.items()}
    answers: dict[str, list[np.ndarray]] = {name: [] for name in contents}
    times: dict[str, list[float]] = {name: [] for name in contents}
    for part in slices(len(test), TURN):
        for name, run in runners.items():
            for image in test.images[part]:
                start = time.thread_time()
                answers[name].append(run(image[None])[0])
                times[name].append(time.thread_time() - start)
    groups = {g.name: g.members for g in find_groups(test, [SOLAR.attribute], SOLAR.classes)}
    found = {}
    for name, content in contents.items():
        own = np.stack(answers[name])
        scores = compare(source, (own, own.argmax(1)), test.labels, SOLAR.classes, None, groups)
        before, after = (margins(p, test.labels, SOLAR.classes, None) for p in (source, own))
        found[name] = {
            "bytes": len(content),
            "seconds": float(np.median(times[name])),
            "log_odds_error": float(np.median(np.abs(after - before))),
            "changed": scores[0].changed,
            "largest_counted_loss": max(s.source_accuracy - s.file_accuracy for s in scores),
            "largest_estimated_loss": max(score.loss for score in scores),
            "refused": any(score.fails for score in scores),
        }
    return found


def main(out: str, data: str, python: str = sys.executable) -> None:
    pool, test = read_groups(SOLAR, Path(data), SIDE)
    train = sample(pool, TRAINING_IMAGES, "export")
    calibration = sample(train, CALIBRATION_IMAGES, "calibration").images[:]
    model = classifier(train)
    source = tf.nn.softmax(outputs_of(model, test)).numpy()
    peers, torch_version = pytorch_files(model, calibration, python)
    contents = our_files(model, calibration) | peers | litert_files(model, calibration)
    packages = ("tensorflow", "ai-edge-litert", "tf2onnx", "onnxruntime")
    results = {
        "processor": w.processor(),
        "versions": {name: metadata.version(name) for name in packages} | {"torch": torch_version},
        "images": len(test),
        "accuracy": float(np.mean(source.argmax(1) == test.labels)),
        "files": measure(contents, source, test),
    }
    Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
