"""A linear head on features, and weighted logistic regression to fit one."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import optimize

from shortcut_core.base.rows import Rows, slices

_TYPICAL_CURVATURE = 0.02
_STEPS = 100
_TOLERANCE = 1e-6
_STREAMED_ROWS = 2048


@dataclass(frozen=True)
class Head:
    """A linear map from features [N, D] to logits [N, classes]."""

    weights: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Maps features [N, D] to logits [N, classes]."""
        return features @ self.weights + self.bias

    def after(self, first: "Head") -> "Head":
        """The composition: one head that applies `first`, and then this head."""
        return Head(first.weights @ self.weights, self.logits(first.bias))

    def spread(self, features: np.ndarray) -> float:
        """The standard deviation of its logits over these images, as a mean over the classes."""
        return float(self.logits(features).std(0).mean()) + 1e-9


def fit_head(
    features: Rows,
    labels: np.ndarray,
    weights: np.ndarray,
    penalties: np.ndarray | float,
    classes: int,
) -> Head:
    """Minimises the weighted mean cross-entropy + the sum of `penalties` times squared weights.

    `penalties` is one positive number, or one for each feature, which scikit-learn does not offer.
    Features that are not an array in memory are read a part at a time, at every step.
    """
    count, width, dtype = *features.shape, features[:1].dtype
    parts = slices(count, count if isinstance(features, np.ndarray) else _STREAMED_ROWS)
    shares = (weights / weights.sum()).astype(dtype)
    mean = sum(shares[part] @ features[part] for part in parts)
    variance = sum(shares[part] @ np.square(features[part] - mean) for part in parts)
    # In these units the loss curves about equally in every direction, so L-BFGS converges fast.
    units = 1 / np.sqrt(penalties + _TYPICAL_CURVATURE * variance)
    costs = np.append(penalties * units**2, 0)[:, None]

    @lru_cache(maxsize=1)
    def inputs_of(index: int) -> np.ndarray:
        scaled = (features[parts[index]] - mean) * units.astype(dtype)
        return np.pad(scaled, [(0, 0), (0, 1)], constant_values=1)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        matrix = flat.reshape(-1, classes)
        loss, gradient = np.sum(costs * matrix**2), 2 * costs * matrix
        for index, part in enumerate(parts):
            inputs = inputs_of(index)
            own = labels[part], np.arange(len(inputs))
            # With a row for each class, these sums are far quicker than SciPy's log_softmax.
            logits = matrix.T.astype(dtype) @ inputs.T
            logits -= logits.max(0)
            logs = logits - np.log(np.exp(logits).sum(0))
            errors = np.exp(logs)
            errors[own] -= 1
            loss -= shares[part].astype(float) @ logs[own]
            gradient += (shares[part] * errors @ inputs).T
        return loss, gradient.ravel()

    start, options = np.zeros((width + 1) * classes), {"maxiter": _STEPS, "ftol": _TOLERANCE}
    found = optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    )
    matrix = found.x.reshape(-1, classes)
    head_weights = units[:, None] * matrix[:-1]
    return Head(head_weights, matrix[-1] - mean @ head_weights)
