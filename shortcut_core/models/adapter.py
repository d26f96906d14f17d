"""Makes a user's Keras classifier follow the project's rule: images in [0, 1] in, logits out."""

import zipfile
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from scipy.special import log_softmax

from shortcut_core.data.dataset import Split
from shortcut_core.data.splits import sample
from shortcut_core.errors import UserError
from shortcut_core.models.logits import class_logits
from shortcut_core.randomness import generator
from shortcut_core.rows import slices

_PROBE_IMAGES = 256


def load_model(path: Path) -> keras.Model:
    """Loads in Keras's safe mode, which refuses files that carry code."""
    if not path.is_file() or path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a .keras file. Make one with model.save('model.keras').")
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except (KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        reason = str(error).strip().splitlines()[0][:160]
        raise UserError(
            f"{path} cannot be loaded safely: {reason}\n"
            "For custom or Lambda layers, load it yourself and pass it to the Python API."
        ) from None
    return model


def input_shape(model: keras.Model) -> tuple[int, ...] | None:
    """The (H, W, C) that the model takes, or None if it leaves that open."""
    shape = getattr(model, "input_shape", None)
    if shape is None:
        return None
    if not isinstance(shape, tuple) or len(shape) not in (3, 4) or (*shape, 1)[3] not in (1, 3):
        raise UserError(
            f"The model takes {shape}. It must take one batch of [H, W, 1 or 3] images."
        )
    return None if None in shape[1:] else (*shape[1:], 1)[:3]


def _scaled(images: keras.KerasTensor, input_range: str, data: np.ndarray) -> keras.KerasTensor:
    if input_range == "caffe":  # BGR, less ImageNet's means.
        return layers.Rescaling(255.0, [-103.939, -116.779, -123.68])(ops.flip(images, -1))
    mean, deviation = {
        "unit": (0.0, 1.0),
        "byte": (0.0, 1 / 255),
        "signed": (0.5, 0.5),
        "standardized": (data.mean((0, 1, 2)), data.std((0, 1, 2)) + 1e-7),
        "imagenet": (np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])),
    }[input_range]
    scale, offset = 1 / np.asarray(deviation), -np.asarray(mean) / deviation
    return layers.Rescaling(scale.tolist(), offset.tolist())(images)


def _last_layer(model: keras.Layer) -> keras.Layer:
    return _last_layer(model.layers[-1]) if getattr(model, "layers", None) else model


def _without_softmax(model: keras.Model) -> keras.Model:
    """Takes off a final softmax or sigmoid, through which sure images' gradients underflow."""
    last = _last_layer(model)
    if isinstance(last, layers.Softmax) and last is model.layers[-1] and input_shape(model):
        return keras.Model(model.inputs[0], last.input)
    if getattr(last, "activation", None) in (keras.activations.softmax, keras.activations.sigmoid):
        last.activation = keras.activations.linear
    return model


def adapt(
    model: keras.Model, shape: tuple[int, ...], input_range: str, data: np.ndarray
) -> keras.Model:
    """Wraps `model`, and may change its last activation. `data` is some images in [0, 1]."""
    if input_range in ("imagenet", "caffe") and shape[2] != 3:
        raise UserError(f"--input_range={input_range} needs colour images. Choose another range.")
    images = keras.Input(shape)
    scaled = _scaled(images, input_range, data)
    if len(getattr(model, "input_shape", ())) == 3:
        scaled = layers.Reshape(shape[:2])(scaled)
    try:
        model(scaled)
        outputs = _without_softmax(model)(scaled)
    except ValueError as error:
        reason = str(error).strip().splitlines()[0][:200]
        raise UserError(f"The model does not take images of shape {shape}: {reason}") from None
    if len(getattr(outputs, "shape", ())) not in (2, 3):  # An exported ensemble has three axes.
        raise UserError("The model must give one output, of shape [batch, classes].")
    noise = generator("probe").random((8, *shape), np.float32)
    probe = np.asarray(keras.Model(images, outputs)(np.concatenate([data[:8], noise])), np.float32)
    if probe.shape[1:] == (1,):  # A binary model's one logit.
        outputs = layers.Concatenate()([layers.Rescaling(0.0)(outputs), outputs])
    elif probe.min() >= 0 and np.allclose(probe.sum(-1), 1, atol=1e-2):
        outputs = ops.log(ops.maximum(outputs, 1e-30))
    return keras.Model(images, outputs)


def probe_images(split: Split) -> np.ndarray:
    return sample(split, _PROBE_IMAGES, "probe").images[:] / np.float32(255)


def detect_input_range(model: keras.Model, split: Split) -> str:
    """The range under which a trained model fits the labelled images best.

    Errors rank first. The mean log-loss, capped so that no one image decides, settles near ties.
    """
    data, labels = probe_images(split), sample(split, _PROBE_IMAGES, "probe").labels
    candidates = ["unit", "byte", "signed", "standardized"] + ["imagenet", "caffe"] * (
        data.shape[3] == 3
    )

    def misfit(input_range: str) -> float:
        adapted = adapt(model, data.shape[1:], input_range, data)
        logits = np.concatenate(
            [class_logits(adapted, data[part]) for part in slices(len(data), 32)]
        )
        losses = -log_softmax(logits.astype(float), 1)[np.arange(len(labels)), labels]
        plainness = 0.01 * (input_range != "unit")
        return float(
            np.mean(logits.argmax(1) != labels) + 0.05 * np.minimum(losses, 3).mean() + plainness
        )

    return min(candidates, key=misfit)


def gives_classes(model: keras.Model, classes: int) -> bool:
    return len(model.output_shape) == 2 and max(2, model.output_shape[1]) == classes


def with_new_head(model: keras.Model, classes: int) -> keras.Model:
    """Puts a fresh dense layer in place of a classifier's last one, or on top of a backbone."""
    features = model.outputs[0]
    if len(model.output_shape) == 4:
        features = layers.GlobalAveragePooling2D(name="new_pooling")(features)
    elif heads := [layer for layer in model.layers if isinstance(layer, layers.Dense)]:
        features = heads[-1].input
    return keras.Model(model.inputs[0], layers.Dense(classes, name="new_head")(features))
