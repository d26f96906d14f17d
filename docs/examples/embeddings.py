"""Fits RepairedClassifier on embeddings from another library. It does not import TensorFlow.

The task is to tell handwritten digits below 5 from the others. One of two scanners leaves a stripe
down the left edge, and in training it scanned 95% of the high digits and 5% of the low ones. In the
test images the scanners are the other way round.

The embeddings here are scikit-learn's random Fourier features. Any array [images, features] can
take their place, such as the output of a PyTorch or an ONNX encoder.

usage: python embeddings.py
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression

from shortcut_tools import RepairedClassifier

digits = load_digits()
is_high = digits.target >= 5
is_test = np.arange(len(is_high)) >= 1400
is_exception = is_test | (np.random.default_rng(0).random(len(is_high)) < 0.05)
scanners = np.where(is_high != is_exception, "striped", "clean")
images = digits.images / 16
images[scanners == "striped", :, 0] = 0.5
labels = np.where(is_high, "high", "low")

encoder = RBFSampler(gamma=0.05, n_components=200, random_state=0)
embeddings = encoder.fit_transform(images.reshape(len(images), -1))
x_train, y_train = embeddings[~is_test], labels[~is_test]
x_test, y_test = embeddings[is_test], labels[is_test]

plain = LogisticRegression(C=10, max_iter=1000).fit(x_train, y_train).score(x_test, y_test)
head = RepairedClassifier().fit(x_train, y_train, conditions=scanners[~is_test])
repaired = head.score(x_test, y_test)
print(f"Accuracy with the scanners swapped: {plain:.0%} plain, {repaired:.0%} with {head.method_}.")
