"""`class_names`: a head that is held to the directions in which the class names differ.

Where every image of a class has the cue, nothing in the data tells the two apart. The names do.
"""

import itertools
from functools import partial

import numpy as np

from shortcut_core.evaluation.judge import FEWEST_IN_GROUP
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.head import Head, fit_head
from shortcut_core.methods.method import NEEDS
from shortcut_core.methods.repair import Candidate

SHRINKAGES = (10.0, 100.0)
"""Of the covariance within classes, by which the directions are whitened, in mean variances."""
EXPONENTS = (0.0, 1.0)
RIDGES = (30.0, 3.0, 0.3)
"""On all other directions. Under the last, a head can learn the shortcut again."""
_NAME_RIDGE = 0.003
_MOST_DIRECTIONS = 0.25  # Of the features. More would leave room for any shortcut.


def name_directions(vectors: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the differences between the names, [D, k]."""
    _, sizes, rows = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    return rows[sizes > 1e-3 * sizes[0]][: max(1, int(_MOST_DIRECTIONS * rows.shape[1]))].T


def whitened(
    directions: np.ndarray, features: np.ndarray, labels: np.ndarray, shrinkage: float
) -> np.ndarray:
    """Turns the directions away from what varies within a class, as a discriminant would."""
    centred = features.copy()
    for label in np.unique(labels):
        centred[labels == label] -= features[labels == label].mean(0)
    covariance = centred.T @ centred / len(labels) + shrinkage * np.eye(features.shape[1])
    return np.linalg.qr(np.linalg.solve(covariance, directions))[0].astype(features.dtype)


def held_head(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    axes: np.ndarray,
    ridge: float,
    classes: int,
) -> Head:
    """Logistic regression that is nearly free along orthonormal `axes`, with `ridge` elsewhere."""
    along = features @ axes
    scales, count = along.std(0) + 1e-9, axes.shape[1]
    inputs = np.hstack([along / scales, features - along @ axes.T])
    penalties = np.repeat([_NAME_RIDGE, ridge], [count, features.shape[1]])
    head = fit_head(inputs, labels, weights, penalties, classes)
    own, rest = head.weights[:count], head.weights[count:]
    return Head(axes / scales @ own + rest - axes @ (axes.T @ rest), head.bias)


def obstacle(case: Case) -> str | None:
    """It switches itself off where the names mean nothing to the encoder."""
    encoder = case.trial.network.encoder
    if encoder is None or not encoder.backbone.has_text:
        return f"It needs {NEEDS['text']}."
    if case.names is None:
        return "The class names do not describe these images to the encoder; see --class_names."
    return None


def propose(case: Case) -> list[Candidate]:
    """A head for each whitening, each strength of the weights and each ridge."""
    assert case.names is not None
    directions = name_directions(case.on_features(case.names.vectors.T).T)
    turned: dict[tuple[float, bytes], np.ndarray] = {}

    def fit(shrinkage: float, exponent: float, ridge: float, known: np.ndarray) -> Head:
        features, labels, key = (
            case.features[known],
            case.labels[known],
            (shrinkage, known.tobytes()),
        )
        if key not in turned:
            turned[key] = whitened(directions, features, labels, shrinkage)
        weights = case.data.cue_weights[known] ** exponent
        return held_head(features, labels, weights, turned[key], ridge, case.classes)

    # A few conflicting images keep a head off the shortcut under the middle ridge.
    least_blind = RIDGES[1] if case.conflicting >= FEWEST_IN_GROUP else RIDGES[0]
    return [
        Candidate(
            dict(zip(("shrinkage", "exponent", "ridge"), entry, strict=True)),
            partial(fit, *entry),
            is_blind=entry[2] >= least_blind,
        )
        for entry in itertools.product(SHRINKAGES, EXPONENTS, RIDGES)
    ]
