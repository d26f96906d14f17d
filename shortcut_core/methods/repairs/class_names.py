"""`class_names`: a head that is restricted to the directions in which the class names differ.

Where every image of a class has the cue, the data cannot separate the cue from the class. The text
embeddings of the class names can.
"""

import numpy as np

from shortcut_core.methods.estimator.case import FeatureCase
from shortcut_core.methods.grouping import balancing_weights
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.method import NEEDS
from shortcut_core.methods.repair import Candidate

_SHRINKAGE = 100.0  # Added to the within-class covariance that whitens the directions.
_OTHER_RIDGE = 30.0  # On all other directions. With a weak penalty, the shortcut is learned again.
_NAME_RIDGE = 0.003
_MOST_DIRECTIONS = 0.25  # A share of the dimensions. More would leave room for any shortcut.


def name_directions(vectors: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the differences between the names, [D, k]."""
    _, sizes, rows = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    return rows[sizes > 1e-3 * sizes[0]][: max(1, int(_MOST_DIRECTIONS * rows.shape[1]))].T


def whitened(
    directions: np.ndarray, features: np.ndarray, labels: np.ndarray, shrinkage: float
) -> np.ndarray:
    """Whitens the directions by the within-class covariance, as linear discriminants do."""
    centred = features.copy()
    for label in np.unique(labels):
        centred[labels == label] -= features[labels == label].mean(0)
    covariance = centred.T @ centred / len(labels) + shrinkage * np.eye(features.shape[1])
    return np.linalg.qr(np.linalg.solve(covariance, directions))[0].astype(features.dtype)


def restricted_head(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    axes: np.ndarray,
    ridge: float,
    classes: int,
) -> Head:
    """Logistic regression with almost no penalty on orthonormal `axes`, and `ridge` elsewhere."""
    along = features @ axes
    scales, count = along.std(0) + 1e-9, axes.shape[1]
    inputs = np.hstack([along / scales, features - along @ axes.T])
    penalties = np.repeat([_NAME_RIDGE, ridge], [count, features.shape[1]])
    head = fit_head(inputs, labels, weights, penalties, classes)
    own, rest = head.weights[:count], head.weights[count:]
    return Head(axes / scales @ own + rest - axes @ (axes.T @ rest), head.bias)


def obstacle(case: FeatureCase) -> str | None:
    """It needs class names that mean something to the encoder."""
    if case.name_directions is None:
        return (
            f"It needs {NEEDS['text']}, and class names that describe the images (--class_names)."
        )
    return None


def propose(case: FeatureCase) -> list[Candidate]:
    """One head."""
    assert case.name_directions is not None
    directions = name_directions(case.name_directions)

    def fit(known: np.ndarray) -> Head:
        features, labels = case.features[known], case.labels[known]
        axes = whitened(directions, features, labels, _SHRINKAGE)
        return restricted_head(
            features, labels, balancing_weights(labels), axes, _OTHER_RIDGE, case.classes
        )

    return [Candidate({}, fit, is_blind=True)]
