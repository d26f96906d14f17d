"""Ridge regression with its exact leave-one-out scores, which cost no more than one fit."""

import numpy as np
from scipy import linalg


def standardized(features: np.ndarray) -> np.ndarray:
    """Centres features and gives them a mean variance of 1, as every penalty here assumes."""
    centred = features - features.mean(0)
    return (centred / np.sqrt(centred.var(0).mean() + 1e-12)).astype(np.float32)


class Ridge:
    """Regresses any targets on fixed features, together with covariates that are not penalised.

    Args:
      features: [N, D].
      penalty: The factor of the squared weights, which are added to the mean squared error.
      sources: [N], equal for images that must be left out together, such as one patient's.
      covariates: [N, C]. Default: a constant. Scores leave out the covariates' part.
    """

    def __init__(
        self,
        features: np.ndarray,
        penalty: float,
        sources: np.ndarray,
        covariates: np.ndarray | None = None,
    ) -> None:
        count, width = features.shape
        self._features = features
        given = np.ones((count, 1)) if covariates is None else covariates.astype(float)
        self._basis = linalg.orth(given).astype(features.dtype)
        self._rest = rest = self._without_covariates(features)
        # The dual and the primal form give the same weights. The smaller system is solved.
        if count < width:
            self._solver = rest.T @ _inverse(rest @ rest.T, penalty * count)
        else:
            self._solver = _inverse(rest.T @ rest, penalty * count) @ rest.T
        _, source_of, sizes = np.unique(sources, return_inverse=True, return_counts=True)
        members = np.split(np.argsort(source_of, kind="stable"), np.cumsum(sizes)[:-1])
        self._shared = [rows for rows in members if len(rows) > 1]

    def _without_covariates(self, values: np.ndarray) -> np.ndarray:
        return values - self._basis @ (self._basis.T @ values)

    def weights(self, targets: np.ndarray) -> np.ndarray:
        """The fitted weights [D, T] for `targets` [N, T]."""
        return self._solver @ self._without_covariates(targets.astype(self._solver.dtype))

    def held_out_scores(self, targets: np.ndarray) -> np.ndarray:
        """Each image's features times the weights fitted without its source, [N, T]."""
        features, solver, basis, rest = self._features, self._solver, self._basis, self._rest
        weights = self.weights(targets)
        errors = self._without_covariates(targets) - rest @ weights
        fitted = features @ weights
        # Leaving rows out moves the weights by solver[:, rows] times their held-out errors.
        leverages = np.square(basis).sum(1) + np.einsum("nd,dn->n", rest, solver)
        own_effects = np.einsum("nd,dn->n", features, solver)
        scores = fitted - (own_effects / np.maximum(1 - leverages, 1e-4))[:, None] * errors
        for rows in self._shared:
            hat = basis[rows] @ basis[rows].T + rest[rows] @ solver[:, rows]
            held_errors = np.linalg.solve((1 + 1e-4) * np.eye(len(rows)) - hat, errors[rows])
            scores[rows] = fitted[rows] - features[rows] @ (solver[:, rows] @ held_errors)
        return scores


def _inverse(gram: np.ndarray, penalty: float) -> np.ndarray:
    return linalg.inv(gram + np.eye(len(gram), dtype=gram.dtype) * gram.dtype.type(penalty))
