"""Writes models with Keras 2, and their answers. It runs in a process of its own."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers


def augmentation():
    random = [layers.RandomFlip(), layers.RandomRotation(0.1), layers.RandomZoom(0.1)]
    return keras.Sequential([*random, layers.RandomContrast(0.1)])


def sequential():
    """As in TensorFlow's tutorial on augmentation."""
    model = keras.Sequential(
        [
            keras.Sequential([layers.Resizing(12, 14), layers.Rescaling(1 / 255)]),
            augmentation(),
            layers.RandomCrop(10, 10),
            layers.Conv2D(4, 3, activation=layers.LeakyReLU(0.1)),
            layers.BatchNormalization(),
            layers.DepthwiseConv2D(3, name="block/depthwise"),
            layers.SeparableConv2D(4, 3, activation="swish"),
            layers.SpatialDropout2D(0.5),
            layers.Flatten(),
            layers.Dense(3, "softmax", kernel_regularizer="l2"),
        ]
    )
    model.build((None, 16, 16, 3))
    return model


def transfer():
    """A partly frozen backbone inside the model, a shared layer, and bare operations."""
    features = inner = keras.Input((16, 16, 3))
    for trainable in (False, True, True):
        features = layers.Conv2D(3, 1, trainable=trainable)(features)
        features = layers.BatchNormalization(trainable=trainable)(features)
    backbone, shared = keras.Model(inner, features), layers.Conv2D(3, 1, activation="tanh")
    images = keras.Input((16, 16, 3))
    scaled = keras.applications.mobilenet_v2.preprocess_input(augmentation()(images))
    features = shared(backbone(layers.Normalization()(scaled), training=False))
    features = layers.Concatenate()([features + shared(2 * features), features])
    return keras.Model(images, tf.nn.softmax(layers.Dense(3)(tf.reduce_mean(features, [1, 2]))))


def caffe():
    images = keras.Input((16, 16, 3))
    scaled = keras.applications.resnet50.preprocess_input(images) / 100
    return keras.Model(images, layers.Dense(3, "softmax")(layers.Flatten()(scaled)))


def trained(images, labels):
    model = keras.Sequential(
        [
            layers.Resizing(8, 8, input_shape=(16, 16, 3)),
            layers.Rescaling(1 / 255),
            keras.Sequential([layers.RandomContrast(0.1), layers.RandomTranslation(0.01, 0.01)]),
            layers.Flatten(),
            layers.Dense(3, "softmax"),
        ]
    )
    model.compile(keras.optimizers.legacy.Adam(0.03), "sparse_categorical_crossentropy")
    model.fit(images, labels, epochs=15, verbose=0)
    return model


if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    data = np.load(folder / "data.npz")
    models = {make.__name__: make() for make in (sequential, transfer, caffe)}
    for model in models.values():
        for weight in model.weights:  # Untrained statistics are all alike, and could be mixed up.
            if weight.dtype.is_floating and weight.shape.rank == 1:
                weight.assign_add(rng.uniform(0, 0.5, weight.shape))
        for layer in model.layers:
            layer.finalize_state()
    models["trained"] = trained(data["images"], data["labels"])
    for name, model in models.items():
        np.save(folder / f"{name}.npy", model(np.float32(data["images"]), training=False))
        model.save(folder / f"{name}.h5")
    models["transfer"].save(folder / "transfer.keras")
    models["trained"].save(folder / "trained")
