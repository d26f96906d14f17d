"""One small trained classifier, in each form that users have."""

from dataclasses import dataclass

import keras
import numpy as np
import pytest


@dataclass(frozen=True)
class Linear:
    """Least squares on pixels in [0, 1]."""

    shape: tuple
    kernel: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(cls, images, labels):
        flat = images.reshape(len(images), -1) / 255
        centred = flat - flat.mean(0)
        targets = 10 * np.eye(labels.max() + 1)[labels]
        kernel = np.linalg.solve(centred.T @ centred + np.eye(flat.shape[1]), centred.T @ targets)
        return cls(images.shape[1:], np.float32(kernel), np.float32(-flat.mean(0) @ kernel))

    def __call__(self, images):
        return images.reshape(len(images), -1) / 255 @ self.kernel + self.bias

    def graph(self, activation=None):
        """A Keras input in [0, 1], and the scores."""
        images, dense = keras.Input(self.shape), keras.layers.Dense(len(self.bias), activation)
        scores = dense(keras.layers.Flatten()(images))
        dense.set_weights([self.kernel, self.bias])
        return images, scores

    def as_keras(self, activation=None):
        return keras.Model(*self.graph(activation))

    def save_onnx(self, path, channels_first=False, batch="N", mean=0.0, deviation=1.0):
        """It takes (pixels in [0, 1] - mean) / deviation, and gives probabilities."""
        onnx = pytest.importorskip("onnx", reason="needs the onnx extra")
        helper, floats = onnx.helper, onnx.TensorProto.FLOAT
        kernel = self.kernel.reshape(*self.shape, -1)
        bias = self.bias + np.einsum("hwcl,c->l", kernel, np.ones(self.shape[2]) * mean)
        kernel = kernel * np.reshape(deviation, (-1, 1))
        if channels_first:
            kernel = kernel.transpose(2, 0, 1, 3)
        weights = {"kernel": kernel.reshape(self.kernel.shape), "bias": bias}
        graph = helper.make_graph(
            [
                helper.make_node("Flatten", ["images"], ["flat"]),
                helper.make_node("Gemm", ["flat", "kernel", "bias"], ["logits"]),
                helper.make_node("Softmax", ["logits"], ["scores"]),
            ],
            "linear",
            [helper.make_tensor_value_info("images", floats, [batch, *kernel.shape[:3]])],
            [helper.make_tensor_value_info("scores", floats, [batch, len(bias)])],
            [onnx.numpy_helper.from_array(np.float32(v), name) for name, v in weights.items()],
        )
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
        return path


def dots(count, classes, channels=1, seed=0):
    """Noisy 8x8 images whose class is the place of a bright dot."""
    labels = np.arange(count) % classes
    images = np.random.default_rng(seed).integers(90, size=(count, 8, 8, channels), dtype=np.uint8)
    images[np.arange(count), 1 + labels // 6, 1 + labels % 6] += 160
    return images, labels
