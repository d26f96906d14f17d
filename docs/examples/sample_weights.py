"""Uses the audit's weights in a plain Keras `model.fit`.

The task is to tell handwritten digits below 5 from the others. In training, 90% of the low digits
are red and 90% of the high ones are blue. In the test images the colours are the other way round.

usage: python sample_weights.py
"""

import keras
import numpy as np
from sklearn.datasets import load_digits

import shortcut_tools

RED, BLUE = (1.0, 0.3, 0.3), (0.3, 0.3, 1.0)

digits = load_digits()
labels = (digits.target >= 5).astype(int)
is_test = np.arange(len(labels)) >= 1400
is_exception = is_test | (np.random.default_rng(0).random(len(labels)) < 0.1)
colours = np.where((labels == is_exception)[:, None], RED, BLUE)
images = digits.images[..., None] / 16 * colours[:, None, None]
x_train, y_train = images[~is_test], labels[~is_test]
x_test, y_test = images[is_test], labels[is_test]

audit = shortcut_tools.audit((x_train, y_train), class_names=["low", "high"], out=False)
print(audit.findings[0].sentence)


def test_accuracy(sample_weight: np.ndarray | None) -> float:
    """Your own model and training loop, which know nothing of this project."""
    keras.utils.set_random_seed(0)
    hidden = keras.layers.Dense(64, activation="relu")
    model = keras.Sequential([keras.layers.Flatten(), hidden, keras.layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(x_train, y_train, sample_weight=sample_weight, epochs=5, batch_size=128, verbose=0)
    return float(np.mean(np.argmax(model(x_test), 1) == y_test))


plain, weighted = test_accuracy(None), test_accuracy(audit.images["weight"])
print(f"Accuracy with the colours swapped: {plain:.0%} without weights, {weighted:.0%} with them.")
