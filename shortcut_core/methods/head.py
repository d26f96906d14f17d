"""A linear head on features, and weighted logistic regression to fit one."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

_TYPICAL_CURVATURE = 0.02
_STEPS = 100
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Head:
    """A linear map from features [N, D] to logits [N, classes]."""

    weights: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        """[N, classes]"""
        return features @ self.weights + self.bias

    def after(self, first: "Head") -> "Head":
        """One head that gives this one's logits for `first`'s."""
        return Head(first.weights @ self.weights, self.logits(first.bias))

    def spread(self, features: np.ndarray) -> float:
        """The deviation of its logits over these images."""
        return float(self.logits(features).std(0).mean()) + 1e-9


def fit_head(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    penalties: np.ndarray | float,
    classes: int,
) -> Head:
    """Minimises the weighted mean cross-entropy + the sum of `penalties` times squared weights.

    `penalties` is one positive number, or one for each feature, which scikit-learn does not offer.
    """
    shares = (weights / weights.sum()).astype(features.dtype)
    mean, targets = shares @ features, labels == np.arange(classes)[:, None]
    centred = features - mean
    # In these units the loss curves about equally in every direction, and L-BFGS ends soon.
    units = 1 / np.sqrt(penalties + _TYPICAL_CURVATURE * (shares @ np.square(centred)))
    inputs = np.column_stack([centred * units, np.ones(len(features))]).astype(features.dtype)
    costs = np.append(penalties * units**2, 0)[:, None]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        matrix = flat.reshape(-1, classes)
        # With a row for each class, these sums take a fraction of the time of SciPy's log_softmax.
        logits = matrix.T.astype(inputs.dtype) @ inputs.T
        logits -= logits.max(0)
        logs = logits - np.log(np.exp(logits).sum(0))
        loss = (
            np.sum(costs * matrix**2) - shares.astype(float) @ logs[labels, np.arange(len(labels))]
        )
        gradient = (shares * (np.exp(logs) - targets) @ inputs).T + 2 * costs * matrix
        return loss, gradient.ravel()

    start, options = np.zeros(inputs.shape[1] * classes), {"maxiter": _STEPS, "ftol": _TOLERANCE}
    found = optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    )
    matrix = found.x.reshape(-1, classes)
    head_weights = units[:, None] * matrix[:-1]
    return Head(head_weights, matrix[-1] - mean @ head_weights)
